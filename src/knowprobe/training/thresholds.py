"""Classifies triples by thresholds on the cross-encoder's score, which are tuned on held-out triples."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from knowprobe.data.facts import Fact
from knowprobe.data.graph import Ints, TripleFact
from knowprobe.models.families.prompting import check_finite
from knowprobe.requests import Answer, Labelled
from knowprobe.runner.runner import Runner
from knowprobe.training.cross_encoder import TripleClassifier

Floats = NDArray[np.float64]

# The classes are in the order of their scores. A closed world lacks the middle one.
_ASCENDING = ("false", "unknown", "true")


class ThresholdClassifier(TripleClassifier):
    """Is trained as `TripleClassifier` is. A triple's score is its logit for true less that for false."""

    def passes(self, facts: Sequence[Fact]) -> int:
        return len(self._distinct_triples(facts)[0])

    def predict(
        self, facts: Sequence[Fact], runner: Runner, dtype: torch.dtype = torch.float32
    ) -> list[Answer]:
        held_out, classes = self.dataset.held_out, [it for it in _ASCENDING if it in self.dataset.classes]
        distinct, places = self._distinct_triples(facts)
        blocks = self._blocks(runner, "logits", distinct, partial(self._logits, dtype=dtype))
        logits = torch.cat(list(blocks)).double().numpy()
        check_finite(logits)
        tuning, scores = np.split((logits[:, 1] - logits[:, 0])[places], [len(held_out)])
        gold = np.array([classes.index(fact.labels[0]) for fact in held_out])
        limits = best_thresholds(tuning, gold, len(classes))
        return [Labelled((classes[place],)) for place in np.searchsorted(limits, scores)]

    def _distinct_triples(self, facts: Sequence[Fact]) -> tuple[Ints, Ints]:
        """Return the distinct triples of the held-out facts and these, and each fact's index among them."""
        triples = [it.places for it in (*self.dataset.held_out, *facts) if isinstance(it, TripleFact)]
        distinct, places = np.unique(np.array(triples, np.int64), axis=0, return_inverse=True)
        return distinct, places.ravel()


def best_thresholds(scores: Floats, gold: Ints, classes: int) -> Floats:
    """Return the `classes - 1` ascending thresholds that put the most scores in their gold class.

    Class 0 is below the first threshold. A threshold lies midway between two scores, or is infinite.
    """
    values, places = np.unique(scores, return_inverse=True)
    # below[c, i] counts the items of class c whose score is among the i lowest values.
    below = np.zeros((classes, len(values) + 1), np.int64)
    np.add.at(below, (gold, places + 1), 1)
    below = below.cumsum(axis=1)
    # gains[c][i] is the most hits below cut i if class c ends there, less the next class's items below it.
    gains, hits = [], below[0]
    for upper in below[1:]:
        gains.append(hits - upper)
        hits = np.maximum.accumulate(gains[-1]) + upper
    cuts = [len(values)]
    for gain in reversed(gains):
        cuts.insert(0, int(gain[: cuts[0] + 1].argmax()))
    return np.concatenate([[-np.inf], (values[:-1] + values[1:]) / 2, [np.inf]])[cuts[:-1]]
