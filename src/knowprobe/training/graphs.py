"""Defines what the cross-encoder and the bi-encoder of a graph's triples have in common."""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from knowprobe.data.facts import Fact
from knowprobe.data.graph import TRUTH_LABELS, Ints, TripleFact
from knowprobe.errors import KnowprobeError, Unavailable
from knowprobe.kinds.graphs import graph_of
from knowprobe.models.encoder import seconds_per_pass
from knowprobe.models.keplm.networks.blp import Blp
from knowprobe.models.passages import Passage
from knowprobe.results.wording import duration
from knowprobe.runner.progress import Advance
from knowprobe.runner.runner import Runner
from knowprobe.training.task_model import LinearHeadModel, Workload
from knowprobe.training.triples import TripleTokenizer

# How many forward passes make a block, and how many scores are compared at once, on a CPU and elsewhere.
PASSES = {"cpu": 2**13, "other": 2**16}
SCORES = {"cpu": 2**21, "other": 2**26}
# A task that needs more passes for its answers starts only if the environment variable allows them.
MOST_PASSES, MOST_PASSES_VARIABLE = 10_000_000, "KNOWPROBE_MOST_PASSES"
# A pass with its gradient and its share of the optimiser's step costs as much as this many without.
_TRAINING_COST = 4


class GraphModel(LinearHeadModel):
    """Scores a graph's triples. Training draws `negatives` false triples for each true one.

    Only the training set decides what counts as false. Ranks are decided in fp32, whose last digit depends
    on the batch, so candidates that close to the gold may change sides.
    """

    input_options = ("descriptions", "max_length")
    passes_per_example = 1
    advice_on_cost = ""
    """This names a model that needs fewer passes, for the message that refuses a task as too costly."""

    def __init__(self, *common: Any, negatives: int) -> None:
        super().__init__(*common)
        self.graph, self.negatives = graph_of(self.dataset), negatives
        self.tokenizer, self.classes = (
            TripleTokenizer(self.model, self.graph, self.max_length),
            self.graph.relations,
        )
        size = "cpu" if self.model.device.type == "cpu" else "other"
        self._block_passes, self._scores_at_once = PASSES[size], SCORES[size]

    @abstractmethod
    def passages(self, triples: Ints) -> list[Passage]:
        """Return the model's inputs for triples[triple, (head, relation, tail)]."""

    def passes(self, facts: Sequence[Fact]) -> int:
        """Return the most forward passes that `predict` can take. Equal passages are run once."""
        return len(facts)

    def check(self, workload: Workload) -> list[str]:
        """Estimate the number of forward passes and their time, and refuse more than the limit."""
        if not workload.test:
            return []
        if isinstance(self.model, Blp):
            self.model.refuse_seen({fact.ids for fact in self.dataset.facts if isinstance(fact, TripleFact)})
        validating = workload.epochs * self.passes(workload.validation) if workload.validation else 0
        answering = max(1, workload.trials) * (self.passes(workload.test) + validating)
        training = workload.trials * workload.epochs * len(workload.training) * self.passes_per_example
        seconds = seconds_per_pass(self.model, self._sample(self.dataset.facts)) * (
            answering + _TRAINING_COST * training
        )
        cost = f"up to {answering:,} passes of the model to answer"
        if training:
            cost += f" and {training:,} to train"
        cost += f", roughly {duration(max(1, seconds))} on this device"
        if answering > _most_passes():
            raise Unavailable(
                f"it takes {cost}. Ask for less, with {self.advice_on_cost}--limit or fewer seeds, "
                f"or allow it with {MOST_PASSES_VARIABLE}={answering}"
            )
        return [f"{cost}."]

    def adopt_saved_head(self, classes: tuple[str, ...], markers: tuple[str, ...]) -> list[int]:
        """Return where a head with these labels has each of the task's classes."""
        place = {
            name.lower() if name.lower() in TRUTH_LABELS else name: index
            for index, name in enumerate(classes)
        }
        if lacking := [name for name in self.classes if name not in place]:
            raise Unavailable(
                f"the checkpoint's head lacks the label '{lacking[0]}', so it is for another task"
            )
        return [place[name] for name in self.classes]

    def _sample(self, facts: Sequence[Fact]) -> list[Passage]:
        return self.passages(triples_of(facts[:: 1 + len(facts) // 256]))

    def _blocks(
        self,
        runner: Runner,
        name: str,
        rows: Ints,
        compute: Callable[[Ints, Advance], Tensor],
        passes_each: int = 1,
    ) -> Iterator[Tensor]:
        """Yield the result of `compute` for each block of the rows. One row takes `passes_each` passes."""
        size = max(1, self._block_passes // passes_each)
        arrays = runner.map_blocks(
            name, np.ones(len(rows)), size, lambda it, advance: compute(rows[it], advance).numpy()
        )
        return map(torch.from_numpy, arrays)


def triples_of(facts: Sequence[Fact]) -> Ints:
    return np.array([fact.places for fact in facts if isinstance(fact, TripleFact)], np.int64)


def pool_of(facts: Sequence[Fact]) -> Ints:
    """The candidate entities, which the triples of a split share."""
    assert isinstance(facts[0], TripleFact)
    return facts[0].pool


def _most_passes() -> float:
    given = os.environ.get(MOST_PASSES_VARIABLE, "").strip()
    if given and not given.isdecimal():
        raise KnowprobeError(f"{MOST_PASSES_VARIABLE} is '{given}'. Give a whole number.")
    return int(given or MOST_PASSES)
