"""Encodes passages as vectors, with gradients, for task heads and linear probes."""

import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from knowprobe.engine.batches import Batcher, token_budget
from knowprobe.engine.forward import Forward
from knowprobe.engine.positions import PAD, Ints
from knowprobe.models.families.prompting import check_finite
from knowprobe.models.model import Model
from knowprobe.models.passages import Passage, with_mentions
from knowprobe.requests import MENTIONS_DO_NOT_FIT, Answer, Encode, Encoded

# Pooling takes each mention's opening marker, the mean over each mention, or one vector for the whole text.
Pooling = Literal["markers", "mentions", "whole"]


def takes(module: Any, argument: str) -> bool:
    """True if the module's `forward` has a parameter of this name."""
    return argument in inspect.signature(module.forward).parameters


def padded(rows: Sequence[Sequence[int]], filler: int, device: torch.device) -> Tensor:
    width = max(map(len, rows))
    return torch.tensor([[*row, *[filler] * (width - len(row))] for row in rows], device=device)


def inputs_of(passages: Sequence[Passage], model: Model, module: Any) -> dict[str, Any]:
    """Returns the keyword arguments of `module`, the model's or a part of it, padded on the right."""
    ids = padded([passage.ids for passage in passages], PAD, torch.device("cpu"))
    inputs = {"attention_mask": (ids != PAD).long().to(model.device)} | model.build_inputs(ids.numpy())
    if any(passages[0].segments) and takes(module, "token_type_ids"):
        inputs["token_type_ids"] = padded([passage.segments for passage in passages], 0, model.device)
    if passages[0].spans and takes(module, "entity_position_ids"):
        inputs |= _with_masked_entities(passages, inputs, model)
    return inputs


def _with_masked_entities(
    passages: Sequence[Passage], inputs: Mapping[str, Tensor], model: Model
) -> dict[str, Tensor]:
    """Returns LUKE's entity inputs: a masked entity for each task mention, and then the linked entities."""
    count, device = len(passages[0].spans), model.device
    # [MASK] stands for a mention to be typed or for a head, and [MASK2] for a tail.
    known = getattr(model.tokenizer, "entity_vocab", {})
    masks = known.get("[MASK]", 2), known.get("[MASK2]", 3)
    ids = torch.tensor([masks[:count]] * len(passages), device=device)
    places = padded([range(*span) for passage in passages for span in passage.spans], -1, device)
    places, mask = places.view(len(passages), count, -1), torch.ones_like(ids)
    if "entity_ids" in inputs:
        both = places, inputs["entity_position_ids"]
        width = max(part.shape[2] for part in both)
        places = torch.cat(
            [functional.pad(part, (0, width - part.shape[2]), value=-1) for part in both], dim=1
        )
        ids = torch.cat([ids, inputs["entity_ids"]], dim=1)
        mask = torch.cat([mask, inputs["entity_attention_mask"].to(mask)], dim=1)
    return {"entity_ids": ids, "entity_position_ids": places, "entity_attention_mask": mask}


class Encoder(nn.Module):
    """Runs a model without its head, and pools the hidden states of each passage."""

    def __init__(self, model: Model, pooling: Pooling) -> None:
        super().__init__()
        self.body = model.module.get_encoder() if model.family == "seq2seq" else model.module.base_model
        self._model, self._family, self._pooling = model, model.family, pooling
        self._fixed = (
            {"use_cache": False} if model.family == "causal" and takes(self.body, "use_cache") else {}
        )

    def states(self, passages: Sequence[Passage]) -> Tensor:
        """Returns the last hidden states, [passage, token, feature]."""
        states: Tensor = self._output(passages)[0]
        return states

    def _output(self, passages: Sequence[Passage]) -> Any:
        return self.body(**inputs_of(passages, self._model, self.body), **self._fixed)

    def forward(self, passages: Sequence[Passage]) -> Tensor:
        """Returns the pooled states, [passage, feature]. Those of several mentions are concatenated."""
        if (count := len(passages[0].spans)) and takes(self.body, "entity_position_ids"):
            entities: Tensor = self._output(passages).entity_last_hidden_state
            return entities[:, :count].flatten(1)
        states = self.states(passages)
        rows = torch.arange(len(passages), device=states.device)
        if self._pooling == "whole" and self._family == "masked":
            return states[:, 0]
        # Only a causal model's last token has seen the whole text.
        if self._pooling == "whole" or (self._pooling == "markers" and self._family == "causal"):
            return states[rows, [len(passage.ids) - 1 for passage in passages]]
        spans = torch.tensor([passage.spans for passage in passages], device=states.device)
        if self._pooling == "markers":
            return states[rows[:, None], spans[..., 0]].flatten(1)
        columns = torch.arange(states.shape[1], device=states.device)
        inside = ((columns >= spans[..., :1]) & (columns < spans[..., 1:])).float()
        return (inside @ states.float() / inside.sum(dim=2, keepdim=True)).flatten(1)


@torch.no_grad()
def map_passages(
    model: Model,
    function: Callable[[Sequence[Passage]], Tensor],
    passages: Sequence[Passage],
    advance: Callable[[float], None] = lambda share: None,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """Applies `function` to unpadded batches of the distinct passages, without gradients.

    Returns [passage, feature] on the CPU. `advance` gets each batch's share of the work, and `dtype` is the
    type of the matmuls. In fp16 a vector may overflow, and the caller has to compute it again.
    """
    place: dict[Passage, int] = {}
    index = [place.setdefault(passage, len(place)) for passage in passages]
    distinct, lengths = list(place), np.array([len(passage.ids) for passage in place], dtype=np.int64)
    # This is made anew for each call, since it keeps copies of weights that training changes.
    forward = Forward(model.module, quantised=model.quantised)
    result = torch.empty(0)

    def work(rows: Ints) -> None:
        nonlocal result
        with forward.mixed_precision(dtype):
            vectors = function([distinct[row] for row in rows]).float().cpu()
        if dtype != torch.float16:
            check_finite(vectors.numpy())
        if not len(result):
            result = torch.empty(len(distinct), vectors.shape[1])
        result[rows] = vectors
        advance(lengths[rows].sum() / lengths.sum())

    Batcher.of(token_budget(model.device), model.batch_size).run(lengths, work)
    return result if len(distinct) == len(passages) else result[index]


def encode(model: Model, requests: Sequence[Encode], advance: Callable[[float], None]) -> list[Answer]:
    """Answers each request with the mean states of its mentions, or of its whole text, in fp32."""
    passages, encoder = with_mentions(model, requests), Encoder(model, "mentions")

    def vectors(batch: Sequence[Passage]) -> Tensor:
        # A batch has no padding, so the mean is over a text's own tokens.
        return encoder.forward(batch) if batch[0].spans else encoder.states(batch).float().mean(dim=1)

    found = iter(map_passages(model, vectors, list(filter(None, passages)), advance).numpy())
    return [Encoded(next(found)) if passage else MENTIONS_DO_NOT_FIT for passage in passages]


def seconds_per_pass(model: Model, passages: Sequence[Passage]) -> float:
    """Measures the seconds that one passage takes, on a full batch of the passage of mean length."""
    mean = sum(len(it.ids) for it in passages) / len(passages)
    typical, encoder = min(passages, key=lambda it: abs(len(it.ids) - mean)), Encoder(model, "whole")
    batch, times = [typical] * max(1, token_budget(model.device) // len(typical.ids)), []
    for _ in range(2):  # The first warms the device up.
        started = time.perf_counter()
        map_passages(model, lambda _: encoder(batch)[:1], [typical])
        times.append(time.perf_counter() - started)
    return min(times) / len(batch)
