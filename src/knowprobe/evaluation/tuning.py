"""Runs the tasks that are not prompted: picks what to learn from and to choose by."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import torch

from knowprobe.data.facts import Fact
from knowprobe.engine.devices import training_dtype
from knowprobe.errors import KnowprobeError, Unavailable
from knowprobe.evaluation.ledger import Ledger
from knowprobe.evaluation.progress import Forecast, Reporter
from knowprobe.evaluation.task import Task
from knowprobe.hashing import digest
from knowprobe.kinds.generation import Generation
from knowprobe.metrics.sample import Sample
from knowprobe.models.model import Model
from knowprobe.requests import Answer
from knowprobe.results.folder import Folder, write_table
from knowprobe.results.record import Tuning
from knowprobe.results.run import read_table
from knowprobe.training import frozen
from knowprobe.training.as_is import tuned_head
from knowprobe.training.heads import Advance, Author, Choices, Classifier, Head, Labels, Learner, classify
from knowprobe.training.loop import Trial, train
from knowprobe.training.methods import Encoding, Finetuned, Frozen, Marking


@dataclass(frozen=True)
class Tuner:
    """One task's work with one model."""

    model: Model
    ledger: Ledger
    folder: Folder
    reporter: Reporter
    save: Path | None

    @property
    def task(self) -> Task:
        return self.ledger.task

    def check(self) -> None:
        """Raise `Unavailable` if the model cannot do the task."""
        method, sample = self.task.protocol.method, self.task.items[self.ledger.wanted[0]]
        if isinstance(method, Marking) and len(method.markers) not in (0, len(sample.mentions)):
            raise KnowprobeError(
                f"{self.task.name} needs {len(sample.mentions)} markers, one for each mention."
            )
        if isinstance(method, Frozen) and len(self._training(method)) < 2:
            raise Unavailable("it needs at least two training items")
        if isinstance(method, Finetuned):
            if self.model.as_stored or self.model.is_spread:
                raise Unavailable("a model that is quantised or spread over devices cannot be fine-tuned")
            if isinstance(self.task.kind, Generation):
                self.model.check(self.task.requests(self.ledger.wanted[0])[0])
        elif isinstance(method, Marking):
            tuned_head(self.model, self._head(), len(sample.mentions))

    def run(self) -> None:
        method, items = self.task.protocol.method, self.ledger.missing
        facts, started = [self.task.items[item] for item in items], time.perf_counter()
        with self.model.own_random_state():
            if isinstance(method, Finetuned):
                self._finetune(method, items)
                return
            with self._progress(self.task.name) as advance:
                answers = self._without_training(facts, advance)
        self.ledger.add(self.folder, self._rows(items, answers), time.perf_counter() - started)

    def _without_training(self, facts: list[Fact], advance: Advance) -> list[Answer]:
        method, head = self.task.protocol.method, self._head()
        assert isinstance(method, Encoding)
        if isinstance(method, Marking):
            return classify(self.model, *tuned_head(self.model, head, len(facts[0].mentions)), facts, advance)
        if not isinstance(method, Frozen):
            return frozen.episodes(self.model, facts, method.max_length, advance)
        assert isinstance(head, Labels)
        rest, tenth = _split(self._training(method))
        held_out, score = self._judge(tenth)
        answers, penalty, best = frozen.probe(self.model, head, rest, held_out, score, facts, advance)
        self.ledger.tuning = (Tuning(seed=method.seed, chosen={"penalty": penalty}, held_out=best),)
        return answers

    def _finetune(self, options: Finetuned, items: list[str]) -> None:
        training = self._training(options)
        held_out = _shuffled(self.task.dataset.held_out, options.seed)[: options.train_limit]
        if len(options.lr) > 1 and not held_out:
            training, held_out = _split(training)
        seeds = range(options.seed, options.seed + options.seeds)
        # The first seed tries every rate, and the others take the best.
        tried: list[tuple[Tuning, pa.Table, float]] = []
        for lr in options.lr:
            rival = max((tuning.held_out or 0 for tuning, _, _ in tried), default=None)
            tried.append(self._trial(options, Trial(seeds[0], lr), training, held_out, items, rival))
        best = max(tried, key=lambda outcome: outcome[0].held_out or 0)
        others = [
            self._trial(options, Trial(seed, best[0].chosen["lr"]), training, held_out, items, None)
            for seed in seeds[1:]
        ]
        self.ledger.tuning = tuple(tuning for tuning, _, _ in (best, *others))
        rows = pa.concat_tables(rows for _, rows, _ in (best, *others))
        self.ledger.add(self.folder, rows, sum(seconds for _, _, seconds in (*tried, *others)))

    def _trial(
        self,
        options: Finetuned,
        trial: Trial,
        training: list[Fact],
        held_out: list[Fact],
        items: list[str],
        rival: float | None,
    ) -> tuple[Tuning, pa.Table, float]:
        """Train once, unless that was done before a kill. The model is saved if it beats `rival`."""
        workspace = self.folder.workspace(self.task.name, self.ledger.stamp)
        state_file = workspace / f"{trial.seed}-{trial.lr}.pt"
        outcome = workspace / f"{trial.seed}-{trial.lr}-{digest(items)}.rows"
        if not outcome.exists():
            started, name = time.perf_counter(), f"{self.task.name}, seed {trial.seed}, lr {trial.lr:g}"
            torch.manual_seed(trial.seed_of("head"))
            learner = self._learner(options, training)
            examples = list(filter(None, learner.examples(training)))
            if not examples:
                raise KnowprobeError(
                    f"No training item of {self.task.name} fits max_length={options.max_length}. Raise it."
                )
            verb = "resuming" if state_file.exists() else "training"
            left_out = (
                f" ({len(training) - len(examples):,} too long)" if len(examples) < len(training) else ""
            )
            self.reporter.note(f"{name}: {verb} on {len(examples):,} items{left_out}")
            half = None if self.ledger.precision == "fp32" else training_dtype(self.model.device)
            facts, score = self._judge(held_out)

            def validate() -> float:
                return score(learner.answers(facts, lambda share: None, half or torch.float32))

            with self._progress(name) as advance:
                epoch, found = train(
                    learner,
                    examples,
                    options,
                    trial,
                    half=half,
                    validate=validate if facts else None,
                    state_file=state_file,
                    advance=advance,
                )
            if self.save and (rival is None or (found or 0) > rival):
                learner.save(self.save / f"{self.task.name}-seed{trial.seed}")
            with self.reporter.bar(f"{name}: answering", 1) as advance:
                answers = learner.answers([self.task.items[item] for item in items], advance, torch.float32)
            tuning = Tuning(seed=trial.seed, chosen={"lr": trial.lr, "epoch": epoch}, held_out=found)
            notes = {
                b"tuning": tuning.model_dump_json().encode(),
                b"seconds": str(time.perf_counter() - started).encode(),
            }
            write_table(outcome, self._rows(items, answers, trial.seed), notes)
            state_file.unlink(missing_ok=True)
        rows = read_table(outcome)
        notes = rows.schema.metadata
        return (
            Tuning.model_validate_json(notes[b"tuning"]),
            rows.replace_schema_metadata(),
            float(notes[b"seconds"]),
        )

    def _learner(self, options: Finetuned, training: list[Fact]) -> Learner:
        copy, kind = self.model.trainable_copy(), self.task.kind
        if isinstance(kind, Generation):
            return Author(copy, lambda fact: kind.requests(fact, self.task.dataset)[0], options.max_length)
        return Classifier(copy, self._head(), len(training[0].mentions))

    def _head(self) -> Head:
        method, kind, classes = self.task.protocol.method, self.task.kind, self.task.dataset.classes
        if not classes or not isinstance(method, Encoding):
            return Choices()
        markers = tuple(method.markers) if isinstance(method, Marking) else ()
        return Labels(
            classes,
            getattr(kind, "multi_label", False),
            getattr(kind, "at_least_one", False),
            markers,
            method.max_length,
        )

    def _training(self, options: Frozen) -> list[Fact]:
        return _shuffled(self.task.dataset.train, options.seed)[: options.train_limit]

    def _judge(self, held_out: list[Fact]) -> tuple[list[Fact], Callable[[Sequence[Answer]], float]]:
        """The facts to choose by, and the main metric of answers to them."""
        task = Task.of(self.task.protocol, replace(self.task.dataset, facts=held_out))
        metric = task.protocol.metrics[task.protocol.definition.main]

        def score(answers: Sequence[Answer]) -> float:
            sample = Sample.of(
                task.rows(zip(task.items, ([answer] for answer in answers), strict=True), seed=0), metric
            )
            return float(metric.score(sample.sums())) if len(sample) else 0.0

        return list(task.items.values()), score

    def _rows(self, items: list[str], answers: list[Answer], seed: int | None = None) -> pa.Table:
        return self.task.rows(zip(items, ([answer] for answer in answers), strict=True), seed=seed)

    @contextmanager
    def _progress(self, name: str) -> Iterator[Advance]:
        forecast = Forecast(1, self.reporter)
        with self.reporter.bar(name, 1) as advance:

            def both(share: float) -> None:
                advance(share)
                forecast.add(share)

            yield both


def _shuffled(facts: Sequence[Fact], seed: int) -> list[Fact]:
    """By a hash of each, so that the file's order plays no part."""
    return sorted(
        facts,
        key=lambda fact: digest(
            seed, fact.prompts, fact.answer, [mention.start for mention in fact.mentions]
        ),
    )


def _split(shuffled: list[Fact]) -> tuple[list[Fact], list[Fact]]:
    """Nine tenths to learn from, and one to choose by."""
    cut = max(1, len(shuffled) // 10)
    return shuffled[cut:], shuffled[:cut]
