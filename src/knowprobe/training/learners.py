"""A model with a head, as the training loop takes it and `--save` writes it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from knowprobe.data.facts import Fact
from knowprobe.engine.guard import Guard
from knowprobe.models.accounting import body_weights
from knowprobe.models.encoder import Encoder, inputs_of, map_passages, padded
from knowprobe.models.libraries import quiet
from knowprobe.models.loading.checkpoint import HEAD_FILE
from knowprobe.models.model import Model
from knowprobe.models.passages import Passage
from knowprobe.requests import Answer, Generate
from knowprobe.training.heads import Advance, Example, Head, Labels, classify

_IGNORED = -100


class Learner(nn.Module, ABC):
    """A model with what it needs to learn one task."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    @abstractmethod
    def examples(self, facts: Sequence[Fact]) -> list[Example | None]:
        """None for a fact that does not fit the model."""

    @abstractmethod
    def loss(self, examples: Sequence[Example]) -> Tensor: ...

    @abstractmethod
    def answers(self, facts: Sequence[Fact], advance: Advance, dtype: torch.dtype) -> list[Answer]: ...

    def save(self, folder: Path) -> None:
        module, kept = self.model.module, {}
        # A head that the checkpoint lacked is random. Saved, it would pass for one that predicts words.
        if self.model.headless and module.get_output_embeddings() is not None:
            body = body_weights(module, self.model.family)
            kept["state_dict"] = {name: it for name, it in module.state_dict().items() if name in body}
        with quiet():
            module.save_pretrained(folder, **kept)
            self.model.tokens.tokenizer.save_pretrained(folder)


def encoder_for(model: Model, head: Head, mentions: int) -> Encoder:
    return Encoder(model, "markers" if isinstance(head, Labels) and mentions else "whole")


def new_linear(model: Model, encoder: Encoder, mentions: int, outputs: int) -> nn.Linear:
    sample = Passage(tuple(model.sample.tolist()), ((1, 2),) * mentions)
    linear = nn.Linear(map_passages(model, encoder, [sample]).shape[1], outputs)
    nn.init.normal_(linear.weight, std=0.02)
    nn.init.zeros_(linear.bias)
    return linear.to(model.device)


def save_head(linear: nn.Linear, classes: Sequence[str], markers: Sequence[str], folder: Path) -> None:
    described = {"classes": json.dumps(classes), "markers": json.dumps(markers)}
    save_file(linear.state_dict(), folder / HEAD_FILE, described)


def read_head(file: Path) -> tuple[tuple[str, ...], tuple[str, ...], Tensor, Tensor]:
    """The classes, markers, weight and bias that `save_head` wrote."""
    with safe_open(file, "pt") as stored:
        classes, markers = (tuple(json.loads(stored.metadata()[key])) for key in ("classes", "markers"))
        return classes, markers, stored.get_tensor("weight"), stored.get_tensor("bias")


class Classifier(Learner):
    def __init__(self, model: Model, head: Head, mentions: int) -> None:
        super().__init__(model)
        self.head, self.encoder, self.dropout = head, encoder_for(model, head, mentions), nn.Dropout(0.1)
        self.linear = new_linear(model, self.encoder, mentions, len(head.classes))

    def forward(self, passages: Sequence[Passage]) -> Tensor:
        logits: Tensor = self.linear(self.dropout(self.encoder(passages).to(self.linear.weight)))
        return logits.float()

    def examples(self, facts: Sequence[Fact]) -> list[Example | None]:
        return self.head.examples(self.model, facts)

    def loss(self, examples: Sequence[Example]) -> Tensor:
        logits = self([passage for example in examples for passage in example.passages])
        return self.head.loss(logits, self.head.targets(examples))

    def answers(self, facts: Sequence[Fact], advance: Advance, dtype: torch.dtype) -> list[Answer]:
        return classify(self.model, self.head, self, facts, advance, dtype)

    def save(self, folder: Path) -> None:
        super().save(folder)
        save_head(self.linear, self.head.classes, self.head.markers, folder)


class Author(Learner):
    """Learns to write a fact's reference in reply to its prompt. It needs no head but the model's own."""

    def __init__(self, model: Model, request_of: Callable[[Fact], Generate], max_length: int) -> None:
        super().__init__(model)
        self.module, self._request_of, self._max_length = (
            model.module,
            lambda fact: model.informer.request(request_of(fact), fact),
            min(max_length, model.context),
        )

    def examples(self, facts: Sequence[Fact]) -> list[Example | None]:
        tokens, writer, causal = self.model.tokens, self.model.writer, self.model.family == "causal"
        prompts = writer.prompts([self._request_of(fact) for fact in facts])
        written = tokens.encode([" " * causal + fact.references[0].strip() for fact in facts]).ids
        examples: list[Example | None] = []
        for prompt, row in zip(prompts, written, strict=True):
            reply = [*row[row >= 0].tolist(), *writer.ends[:1]]
            if causal:
                example = Example((Passage((*prompt, *reply)),), (*[_IGNORED] * len(prompt), *reply))
            else:
                example = Example((Passage(tuple(prompt)),), (*tokens.opening, *reply))
            examples.append(example if example.length <= self._max_length else None)
        return examples

    def loss(self, examples: Sequence[Example]) -> Tensor:
        inputs = inputs_of([example.passages[0] for example in examples], self.model, self.module)
        labels = padded([example.target for example in examples], _IGNORED, self.model.device)
        loss: Tensor = self.module(**inputs, labels=labels, use_cache=False).loss
        return loss

    def answers(self, facts: Sequence[Fact], advance: Advance, dtype: torch.dtype) -> list[Answer]:
        # A fresh model, since the engine keeps copies of weights that training changes.
        model = replace(self.model)
        model.network.on_batch = advance
        requests = [self._request_of(fact) for fact in facts]
        answers = model.prepare(requests)(Guard(model.network, dtype, checks=False))
        return [answers[request] for request in requests]
