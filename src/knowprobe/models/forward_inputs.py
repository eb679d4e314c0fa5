"""Turns a batch of annotated token ids into the keyword arguments of a module's forward pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from knowprobe.engine.positions import PAD, Ints
from knowprobe.engine.tree_masks import additive_mask
from knowprobe.knowledge.markup import Annotation
from knowprobe.models.annotated_ids import SECOND_SEGMENT, IdAnnotations, plain_ids
from knowprobe.models.entity_input import EntityInput, Link

Spans = Sequence[tuple[int, int, int, Annotation]]
# This maps the rows of entities to their vectors in the model's input space, [entity, feature].
Vectors = Callable[[Sequence[int]], NDArray[np.float32]]


@dataclass(frozen=True)
class InputBuilder:
    """Builds a module's arguments, with any entity inputs, K-BERT positions and masks, or E-BERT vectors."""

    module: Any
    annotations: IdAnnotations
    pad: int
    first_position: int
    dtype: torch.dtype
    """The module computes in this type, so masks and embeddings are made in it."""
    entity_input: EntityInput | None
    vectors: Vectors | None

    def __call__(self, ids: Ints) -> dict[str, Any]:
        """Takes ids, [input, token], padded with PAD. An attention mask is added only where it is needed."""
        real = ids != PAD
        tokens = self._tensor(np.where(real, plain_ids(ids), self.pad))
        inputs: dict[str, Any] = {"input_ids": tokens}
        if not real.all():
            inputs["attention_mask"] = self._tensor(real.astype(np.int64))
        if (second := real & (ids & SECOND_SEGMENT > 0)).any():
            inputs["token_type_ids"] = self._tensor(second.astype(np.int64))
        spans = list(self.annotations.spans(ids)) if self.annotations.markup else []
        if self.entity_input:
            links: list[list[Link]] = [[] for _ in ids]
            for row, start, stop, annotation in spans:
                if annotation.role == "link":
                    links[row].append(Link(start, stop, annotation.candidates, annotation.table))
            mask = inputs.get("attention_mask", torch.ones_like(tokens))
            inputs |= self.entity_input.arguments(tokens, mask, links)
        if any(annotation.role == "branch" for *_, annotation in spans):
            inputs |= self._tree(real, spans)
        if replaced := [span for span in spans if span[3].role == "vector"]:
            inputs["inputs_embeds"] = self._embedded(inputs.pop("input_ids"), replaced)
        return inputs

    def _tree(self, real: NDArray[np.bool_], spans: Spans) -> dict[str, Tensor]:
        """Returns K-BERT's soft positions and visible matrix, as position ids and a 4-D mask.

        A branch sees only itself and the mention that is its head, and its positions go on from the head's
        end.
        """
        trunk = real.copy()
        for row, start, stop, annotation in spans:
            trunk[row, start:stop] &= annotation.role != "branch"
        positions = np.maximum(trunk.cumsum(axis=1) - 1, 0)
        visible = trunk[:, :, None] & trunk[:, None, :] | np.eye(real.shape[1], dtype=np.bool_)
        heads: dict[int, slice] = {}
        for row, start, stop, annotation in spans:
            own = slice(start, stop)
            if annotation.role == "head":
                heads[row] = own
            elif annotation.role == "branch":
                visible[row, own, own] = True
                if head := heads.get(row):  # A window may have cut it off.
                    visible[row, own, head] = visible[row, head, own] = True
                    positions[row, own] = positions[row, head.stop - 1] + 1 + np.arange(stop - start)
        return {
            "position_ids": self._tensor(positions + self.first_position),
            "attention_mask": additive_mask(~self._tensor(visible), self.dtype),
        }

    def _embedded(self, tokens: Tensor, spans: Spans) -> Tensor:
        """Returns the input embeddings, [input, token, feature], with entity vectors at the placeholders."""
        assert self.vectors
        embedded: Tensor = self.module.get_input_embeddings()(tokens).to(self.dtype)
        vectors = torch.as_tensor(self.vectors([annotation.candidates[0][0] for *_, annotation in spans])).to(
            embedded
        )
        # A span's last token is the placeholder, after any token for the space before it.
        places = torch.tensor([(row, stop - 1) for row, _, stop, _ in spans], device=embedded.device)
        return embedded.index_put(tuple(places.T), vectors)

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        device = self.module.device
        return torch.as_tensor(array).to(device, non_blocking=device.type == "cuda")
