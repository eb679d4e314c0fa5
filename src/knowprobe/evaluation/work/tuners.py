"""Runs the tasks that are not prompted, and picks what they learn from and choose by."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from knowprobe.data.facts import Fact
from knowprobe.errors import KnowprobeError, Unavailable
from knowprobe.evaluation.ledger import Ledger
from knowprobe.evaluation.planning.task import Task
from knowprobe.evaluation.progress import Reporter
from knowprobe.evaluation.reach import with_reach
from knowprobe.hashing import digest
from knowprobe.kinds.answering import Extraction
from knowprobe.kinds.classification import Sentiment
from knowprobe.kinds.generation import Generation
from knowprobe.metrics.sample import Sample
from knowprobe.models.model import Model
from knowprobe.requests import Answer
from knowprobe.results.folder import Folder
from knowprobe.results.record import Tuning
from knowprobe.training import frozen
from knowprobe.training.as_is import tuned_head, tuned_spans
from knowprobe.training.heads import Advance, Choices, Head, Labels, classify
from knowprobe.training.learners import Author, Classifier, Learner
from knowprobe.training.spans import SpanFinder, Spans


@dataclass
class Tuner(ABC):
    """One task's work with one model."""

    model: Model
    ledger: Ledger
    folder: Folder
    reporter: Reporter
    save: Path | None

    @property
    def task(self) -> Task:
        return self.ledger.task

    @property
    def options(self) -> Any:
        """The method's."""
        return self.task.protocol.method

    @property
    def mentions(self) -> int:
        return len(self.task.items[self.ledger.wanted[0]].mentions)

    @cached_property
    def head(self) -> Head:
        kind, markers = self.task.kind, tuple(getattr(self.options, "markers", ()))
        if not self.task.dataset.classes:
            return Choices()
        if len(markers) not in (0, self.mentions):
            raise KnowprobeError(f"{self.task.name} needs {self.mentions} markers, one for each mention.")
        for marker in " ".join(markers).split():
            self.model.tokens.marker(marker)
        several, at_least_one = (getattr(kind, name, False) for name in ("multi_label", "at_least_one"))
        return Labels(self.task.dataset.classes, several, at_least_one, markers, self.options.max_length)

    def learner(self, model: Model) -> Learner:
        """The model, which may be changed, with what it needs to learn the task."""
        kind = self.task.kind
        if isinstance(kind, Generation):
            return Author(
                model, lambda fact: kind.requests(fact, self.task.dataset)[0], self.options.max_length
            )
        if isinstance(kind, Extraction):
            return SpanFinder(model, self.spans(kind))
        return Classifier(model, self.head, self.mentions)

    def spans(self, kind: Extraction) -> Spans:
        return Spans(self.options.max_length, kind.overlap, kind.most_tokens)

    def check(self) -> None:
        """Raise `Unavailable` if the model cannot do the task."""
        if (
            self.head
            and (limit := getattr(self.options, "train_limit", 0)) != 0
            and len(self.task.dataset.train[:limit]) < 2
        ):
            raise Unavailable("it needs at least two training items")

    @abstractmethod
    def run(self) -> None:
        """Add the missing rows to the ledger."""

    def rows(self, items: list[str], answers: Sequence[Answer], seed: int | None = None) -> pa.Table:
        return with_reach(_rows(self.task, items, answers, seed), self.task, self.model.informer)

    def judge(self, held_out: list[Fact]) -> tuple[list[Fact], Callable[[Sequence[Answer]], float]]:
        """The facts to choose by, and the main metric of answers to them."""
        task = Task.of(self.task.protocol, replace(self.task.dataset, facts=held_out))
        metric = task.protocol.metrics[task.protocol.definition.main]

        def score(answers: Sequence[Answer]) -> float:
            sample = Sample.of(_rows(task, list(task.items), answers, 0), metric)
            return sample.score(metric) if len(sample) else 0.0

        return list(task.items.values()), score


class InOnePass(Tuner):
    @abstractmethod
    def answers(self, facts: list[Fact], advance: Advance) -> list[Answer]: ...

    def run(self) -> None:
        items, started = self.ledger.missing, time.perf_counter()
        with self.reporter.timed_bar(self.task.name) as advance:
            answers = self.answers([self.task.items[item] for item in items], advance)
        self.ledger.add(self.folder, self.rows(items, answers), time.perf_counter() - started)


class Probe(InOnePass):
    def answers(self, facts: list[Fact], advance: Advance) -> list[Answer]:
        assert isinstance(self.head, Labels)
        rest, tenth = split(shuffled(self.task.dataset.train, self.options.seed)[: self.options.train_limit])
        answers, penalty, best = frozen.probe(self.model, self.head, rest, *self.judge(tenth), facts, advance)
        self.ledger.tuning = (Tuning(seed=self.options.seed, chosen={"penalty": penalty}, held_out=best),)
        return answers


class Episodes(InOnePass):
    def answers(self, facts: list[Fact], advance: Advance) -> list[Answer]:
        return frozen.episodes(self.model, facts, self.options.max_length, advance)


class AsIs(InOnePass):
    def check(self) -> None:
        self._own_head()

    def answers(self, facts: list[Fact], advance: Advance) -> list[Answer]:
        return self._own_head()(facts, advance)

    def _own_head(self) -> Callable[[list[Fact], Advance], list[Answer]]:
        kind, model = self.task.kind, self.model
        if isinstance(kind, Extraction):
            return partial(self.spans(kind).answers, model, tuned_spans(model))
        gold = {label for fact in self.task.items.values() for label in fact.labels}
        head, meanings = self.head, None
        if isinstance(kind, Sentiment) and isinstance(head, Labels):
            head, meanings = replace(head, as_pair=bool(self.mentions and not head.markers)), kind.head_labels
        return partial(classify, model, *tuned_head(model, head, self.mentions, gold, meanings))


def shuffled(facts: Sequence[Fact], seed: int = 0) -> list[Fact]:
    """By hashes, so that the file's order plays no part. Facts with one text stay together."""
    return sorted(
        facts,
        key=lambda fact: (
            digest(seed, fact.prompts),
            [it.start for it in fact.mentions],
            fact.answer or "",
            fact.references,
        ),
    )


def split(facts: list[Fact]) -> tuple[list[Fact], list[Fact]]:
    """Nine tenths of shuffled facts to learn from, and one to choose by."""
    cut = max(1, len(facts) // 10)
    return facts[cut:], facts[:cut]


def _rows(task: Task, items: list[str], answers: Sequence[Answer], seed: int | None) -> pa.Table:
    return task.rows(zip(items, ([answer] for answer in answers), strict=True), seed=seed)
