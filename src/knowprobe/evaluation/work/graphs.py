"""Runs graph completion: says what it will cost, and keeps each finished block of a ranking."""

import os
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import torch

from knowprobe.data.facts import Fact
from knowprobe.engine.batches import token_budget
from knowprobe.errors import KnowprobeError, Unavailable
from knowprobe.evaluation.progress import duration
from knowprobe.evaluation.work.finetuning import FineTuner
from knowprobe.evaluation.work.tuners import InOnePass, Tuner
from knowprobe.kinds.completion import Completion, Verdict, graph_of
from knowprobe.models.encoder import map_passages
from knowprobe.models.model import Model
from knowprobe.requests import Answer
from knowprobe.results.folder import replacing
from knowprobe.results.record import Tuning
from knowprobe.training.graph_encoders import GraphLearner, LinkPredictor, learner_for
from knowprobe.training.graph_heads import take_own_head
from knowprobe.training.heads import Advance
from knowprobe.training.learners import Learner
from knowprobe.training.loop import Trial
from knowprobe.training.ranks import Journal

# A task that needs more passes for its answers starts only if the variable allows them. That is no option of
# the task, since it has no bearing on the score.
MOST_PASSES, VARIABLE = 10_000_000, "KNOWPROBE_MOST_PASSES"
# A pass with its gradient and its share of the optimiser's step, in passes without.
_LEARNING = 4


class _OnGraph(Tuner):
    def learner(self, model: Model) -> GraphLearner:
        kind = self.task.kind
        assert isinstance(kind, Completion | Verdict)
        return learner_for(model, graph_of(self.task.dataset), kind, self.options.max_length)

    @cached_property
    def untrained(self) -> GraphLearner:
        """Around the loaded model itself."""
        with self.model.own_random_state():
            return self.learner(self.model).eval()

    @property
    def workspace(self) -> Path:
        return self.folder.workspace(self.task.name, self.ledger.stamp)

    def facts(self, items: Sequence[str]) -> list[Fact]:
        return [self.task.items[item] for item in items]

    def announce(self, answering: int, learning: int = 0) -> None:
        """Say what the passes will cost, and refuse too many."""
        seconds = self._seconds_per_pass() * (answering + _LEARNING * learning)
        cost = f"up to {answering:,} passes of the model to answer"
        cost += (
            f" and {learning:,} to train" * bool(learning)
            + f", roughly {duration(max(1, seconds))} on this device"
        )
        if answering > _most_passes():
            bi = "the bi-encoder (bi_finetuned), " * isinstance(self.untrained, LinkPredictor)
            raise Unavailable(
                f"it takes {cost}. Ask for less, with {bi}--limit or fewer seeds, "
                f"or allow it with {VARIABLE}={answering}"
            )
        self.reporter.note(f"{self.task.name}: {cost}.")

    def _seconds_per_pass(self) -> float:
        """Timed on full batches, of a passage whose length is the mean of the task's."""
        passages = self.untrained.sample(self.task.dataset.facts)
        mean = sum(len(it.ids) for it in passages) / len(passages)
        typical = min(passages, key=lambda it: abs(len(it.ids) - mean))
        batch = [typical] * max(1, int(token_budget(self.model.device) // len(typical.ids)))
        times = []
        for _ in range(2):  # The first warms the device up.
            started = time.perf_counter()
            map_passages(self.model, lambda _: self.untrained.encoder(batch)[:1], [typical])
            times.append(time.perf_counter() - started)
        return min(times) / len(batch)


class _Unchanged(_OnGraph, InOnePass):
    def check(self) -> None:
        if self.ledger.missing:
            self.announce(self.untrained.passes(self.facts(self.ledger.missing)))

    def answers(self, facts: list[Fact], advance: Advance) -> list[Answer]:
        self.untrained.journal = Journal(self.workspace / "blocks")
        return self.untrained.answers(facts, advance, torch.float32)


class GraphUntrained(_Unchanged):
    def check(self) -> None:
        super().check()
        self.reporter.note(
            f"{self.task.name}: without training, the given entity is its own nearest candidate, "
            "so hits@1 is near 0 for every model."
        )


class GraphAsIs(_Unchanged):
    def check(self) -> None:
        take_own_head(self.untrained)
        super().check()


class GraphFineTuner(_OnGraph, FineTuner):
    def check(self) -> None:
        super().check()
        if not self.ledger.missing:
            return
        learner, options, (training, held_out) = self.untrained, self.options, self._data
        items = sorted(self.ledger.done | set(self.ledger.wanted))
        choosing = options.epochs * learner.passes(held_out) if held_out else 0
        trials = len(options.lr) + options.seeds - 1
        self.announce(
            trials * (learner.passes(self.facts(items)) + choosing),
            trials * options.epochs * len(training) * learner.passes_to_learn,
        )

    def _train(self, trial: Trial, name: str, state_file: Path) -> tuple[Learner, Tuning]:
        """Ranking may outlast training. The weights are kept, so that all its blocks are one model's."""
        folder = state_file.with_suffix(".trained")
        if (file := folder / "weights.pt").exists():
            self.reporter.note(f"{name}: trained already, resuming its answers")
            kept, learner = (
                torch.load(file, "cpu", weights_only=True),
                self.learner(self.model.trainable_copy()),
            )
            learner.load_state_dict(kept["weights"])
            tuning = Tuning.model_validate_json(kept["tuning"])
        else:
            trained, tuning = super()._train(trial, name, state_file)
            assert isinstance(trained, GraphLearner)
            learner = trained
            with replacing(file) as stream:
                torch.save({"weights": learner.state_dict(), "tuning": tuning.model_dump_json()}, stream)
        learner.journal = Journal(folder)
        return learner.eval(), tuning


def _most_passes() -> float:
    given = os.environ.get(VARIABLE, "").strip()
    if given and not given.isdecimal():
        raise KnowprobeError(f"{VARIABLE} is '{given}'. Give a whole number.")
    return int(given or MOST_PASSES)
