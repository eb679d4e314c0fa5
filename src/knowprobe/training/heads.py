"""What is put on a model for a task: how facts become examples, their loss, and their answers."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

from knowprobe import ties
from knowprobe.data.facts import Fact
from knowprobe.engine.guard import Guard
from knowprobe.models.encoder import Encoder, inputs_of, map_passages, padded
from knowprobe.models.families.prompting import TOO_LONG
from knowprobe.models.libraries import quiet
from knowprobe.models.loading.checkpoint import HEAD_FILE
from knowprobe.models.loading.weights import body_weights
from knowprobe.models.model import Model
from knowprobe.models.passages import Passage, paired, with_mentions
from knowprobe.requests import Answer, Generate, Labelled, Scored, Skipped

Advance = Callable[[float], None]
Logits = Callable[[Sequence[Passage]], Tensor]
_UNPLACED = Skipped("a mention is empty, or the mentions do not fit into the model's context")
_IGNORED = -100


@dataclass(frozen=True, slots=True)
class Example:
    passages: tuple[Passage, ...]
    target: tuple[int, ...]
    """The gold classes, the gold option, or the tokens to be written."""

    @property
    def length(self) -> int:
        return max(len(passage.ids) for passage in self.passages)


@dataclass(frozen=True)
class Labels:
    """The head of a task that classifies mentions, or a whole text that has none."""

    classes: tuple[str, ...]
    several: bool
    at_least_one: bool
    markers: tuple[str, ...]
    max_length: int
    as_pair: bool = False
    """Whether the mention follows its text as a second segment, in place of being marked."""
    unfit = _UNPLACED

    def examples(self, model: Model, facts: Sequence[Fact]) -> list[Example | None]:
        texts = [model.informer.passage(fact, self.max_length) for fact in facts]
        if self.as_pair:
            passages = paired(model, [(text, text[it.start : it.end]) for text, (it,) in texts])
        else:
            passages = with_mentions(model, texts, self.markers, self.max_length)
        index = {label: place for place, label in enumerate(self.classes)}
        return [
            Example((passage,), tuple(index[label] for label in fact.labels)) if passage else None
            for fact, passage in zip(facts, passages, strict=True)
        ]

    def targets(self, examples: Sequence[Example]) -> Tensor:
        if not self.several:
            return torch.tensor([example.target[0] for example in examples])
        gold = torch.zeros(len(examples), len(self.classes))
        rows = [row for row, example in enumerate(examples) for _ in example.target]
        gold[rows, [label for example in examples for label in example.target]] = 1
        return gold

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        loss = functional.binary_cross_entropy_with_logits if self.several else functional.cross_entropy
        return loss(logits, targets.to(logits.device))

    def answer(self, logits: Tensor, fact: Fact) -> Answer:
        (values,) = logits.numpy()
        chosen = [self.classes[index] for index in np.flatnonzero(values > 0)] if self.several else []
        if not chosen and (self.at_least_one or not self.several):
            chosen = [self.classes[ties.best(values, fact.prompts[0], self.classes)]]
        return Labelled(tuple(chosen))


@dataclass(frozen=True)
class Choices:
    """The head of a task that picks among options: a score for the question paired with each."""

    classes = ("score",)
    markers = ()
    unfit = TOO_LONG

    def examples(self, model: Model, facts: Sequence[Fact]) -> list[Example | None]:
        pairs = [
            (question, option)
            for fact in facts
            for question in [model.informer.question(fact, model.context, max(fact.options, key=len))]
            for option in fact.options
        ]
        passages = iter(paired(model, pairs))
        examples: list[Example | None] = []
        for fact in facts:
            own = tuple(filter(None, list(islice(passages, len(fact.options)))))
            examples.append(Example(own, (fact.gold or 0,)) if len(own) == len(fact.options) else None)
        return examples

    def targets(self, examples: Sequence[Example]) -> Tensor:
        """[example, (number of options, gold)]."""
        return torch.tensor([(len(example.passages), *example.target) for example in examples])

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        options = list(logits[:, 0].split(targets[:, 0].tolist()))
        table = nn.utils.rnn.pad_sequence(options, batch_first=True, padding_value=-torch.inf)
        return functional.cross_entropy(table, targets[:, 1].to(logits.device))

    def answer(self, logits: Tensor, fact: Fact) -> Answer:
        scores = logits[:, 0].double().log_softmax(dim=0).numpy()
        return Scored(scores, (), ties.best(scores, fact.prompts[0], fact.options), None)


Head = Labels | Choices


def classify(
    model: Model,
    head: Head,
    logits_of: Logits,
    facts: Sequence[Fact],
    advance: Advance,
    dtype: torch.dtype = torch.float32,
) -> list[Answer]:
    examples = head.examples(model, facts)
    passages = [passage for example in filter(None, examples) for passage in example.passages]
    logits = map_passages(model, logits_of, passages, advance, dtype)
    own = iter(logits.split([len(example.passages) for example in filter(None, examples)]))
    return [
        head.answer(next(own), fact) if example else head.unfit
        for fact, example in zip(facts, examples, strict=True)
    ]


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
