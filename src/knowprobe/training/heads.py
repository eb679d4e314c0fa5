"""What is put on a model for a task: how facts become examples, their loss, and their answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from knowprobe import ties
from knowprobe.data.facts import Fact
from knowprobe.models.encoder import map_passages
from knowprobe.models.families.prompting import TOO_LONG
from knowprobe.models.model import Model
from knowprobe.models.passages import Passage, paired, with_mentions
from knowprobe.requests import Answer, Labelled, Scored, Skipped

Advance = Callable[[float], None]
Logits = Callable[[Sequence[Passage]], Tensor]
_UNPLACED = Skipped("a mention is empty, or the mentions do not fit into the model's context")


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
