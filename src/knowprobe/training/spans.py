"""The head that finds an answer in a context: a logit for each token as its start, and one as its end."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from knowprobe.data.facts import Fact, Reading
from knowprobe.models.encoder import Encoder, map_passages
from knowprobe.models.families.prompting import TOO_LONG
from knowprobe.models.model import Model
from knowprobe.models.passages import Passage
from knowprobe.models.windows import Window, windows
from knowprobe.requests import Answer, Generated
from knowprobe.training.heads import Advance, Example, Logits
from knowprobe.training.learners import Learner, new_linear, save_head


@dataclass(frozen=True)
class Spans:
    max_length: int
    overlap: int
    most_tokens: int
    classes = ("start", "end")

    def examples(self, model: Model, facts: Sequence[Fact]) -> list[Example | None]:
        """The target is two places for each window. One without the answer points at its first token."""
        examples: list[Example | None] = []
        for fact, own in zip(cast(Sequence[Reading], facts), self._windows(model, facts), strict=True):
            answer = fact.answer or ""
            start, end = fact.start + len(answer) - len(answer.lstrip()), fact.start + len(answer.rstrip())
            target = tuple(place for window in own for place in window.tokens_of(start, end) or (0, 0))
            examples.append(Example(tuple(window.passage for window in own), target) if own else None)
        return examples

    def answers(
        self,
        model: Model,
        logits_of: Logits,
        facts: Sequence[Fact],
        advance: Advance,
        dtype: torch.dtype = torch.float32,
    ) -> list[Answer]:
        """`logits_of` gives [passage, token, (start, end)]."""
        found = self._windows(model, facts)
        # A passage's span is its context here. The model does not see it.
        passages = [
            replace(it.passage, spans=((it.first, it.first + len(it.begins)),)) for own in found for it in own
        ]

        def best(batch: Sequence[Passage]) -> Tensor:
            logits = logits_of([replace(passage, spans=()) for passage in batch]).float()
            return best_spans(
                logits, torch.tensor([it.spans[0] for it in batch], device=logits.device), self.most_tokens
            )

        rows = iter(map_passages(model, best, passages, advance, dtype).tolist())

        def answer(fact: Reading, own: list[Window]) -> Answer:
            if not own:
                return TOO_LONG
            (_, first, last), window = max(
                zip(islice(rows, len(own)), own, strict=True), key=lambda it: it[0][0]
            )
            return Generated(fact.context[window.characters_of(int(first), int(last))].strip())

        return list(map(answer, cast(Sequence[Reading], facts), found))

    def _windows(self, model: Model, facts: Sequence[Fact]) -> list[list[Window]]:
        pairs = [
            (model.informer.question(fact, self.max_length // 2), fact.context)
            for fact in cast(Sequence[Reading], facts)
        ]
        return windows(model, pairs, self.max_length, self.overlap)


def best_spans(logits: Tensor, contexts: Tensor, most_tokens: int) -> Tensor:
    """[passage, (score, first, last)] of the best span within each [passage, (first, stop)]."""
    places, width = torch.arange(logits.shape[1], device=logits.device), min(most_tokens, logits.shape[1])
    outside = (places < contexts[:, :1]) | (places >= contexts[:, 1:])
    starts, ends = logits.masked_fill(outside[..., None], -torch.inf).unbind(dim=2)
    # [passage, first token, further tokens]
    sums = starts[..., None] + functional.pad(ends, (0, width - 1), value=-torch.inf).unfold(1, width, 1)
    scores, index = sums.flatten(1).max(dim=1)
    first = index // width
    return torch.stack([scores, first.float(), (first + index % width).float()], dim=1)


class SpanFinder(Learner):
    def __init__(self, model: Model, head: Spans) -> None:
        super().__init__(model)
        self.head, self.encoder = head, Encoder(model, "whole")
        self.linear = new_linear(model, self.encoder, 0, len(head.classes))

    def forward(self, passages: Sequence[Passage]) -> Tensor:
        logits: Tensor = self.linear(self.encoder.states(passages).to(self.linear.weight))
        return logits.float()

    def examples(self, facts: Sequence[Fact]) -> list[Example | None]:
        return self.head.examples(self.model, facts)

    def loss(self, examples: Sequence[Example]) -> Tensor:
        """Each question counts once, however many windows it has."""
        passages = [passage for example in examples for passage in example.passages]
        logits = self(passages)
        tensor = partial(torch.tensor, device=logits.device)
        padding = torch.arange(logits.shape[1], device=logits.device) >= tensor(
            [[len(it.ids)] for it in passages]
        )
        targets = tensor([place for example in examples for place in example.target]).view(-1, 2)
        losses = functional.cross_entropy(
            logits.masked_fill(padding[..., None], -torch.inf), targets, reduction="none"
        )
        shares = tensor([1 / len(example.passages) for example in examples for _ in example.passages])
        return (losses.mean(dim=1) * shares).sum() / len(examples)

    def answers(self, facts: Sequence[Fact], advance: Advance, dtype: torch.dtype) -> list[Answer]:
        return self.head.answers(self.model, self, facts, advance, dtype)

    def save(self, folder: Path) -> None:
        super().save(folder)
        save_head(self.linear, self.head.classes, (), folder)
