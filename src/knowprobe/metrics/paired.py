"""Two models on the same items: the difference of their scores, its interval and its test."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from knowprobe.metrics.intervals import Z
from knowprobe.metrics.metric import FORMULAS, Floats, Metric
from knowprobe.metrics.sample import Sample
from knowprobe.metrics.significance import flip_test


@dataclass(frozen=True)
class Pair:
    """Two samples of one metric, with the same items in the same order."""

    a: Sample
    b: Sample
    metric: Metric

    @classmethod
    def of(cls, a: Sample, b: Sample, metric: Metric) -> Self:
        """The items that both samples have. There may be none."""
        if not np.array_equal(a.items, b.items):
            _, in_a, in_b = np.intersect1d(a.items, b.items, assume_unique=True, return_indices=True)
            a, b = a.take(in_a), b.take(in_b)
        return cls(a, replace(a, values=b.values), metric)

    def __len__(self) -> int:
        return len(self.a)

    def by_group(self) -> Iterator[tuple[str, Self]]:
        ends = np.cumsum(np.bincount(self.a.groups))
        members = np.split(np.argsort(self.a.groups, kind="stable"), ends)
        for name, chosen in zip(self.a.names, members, strict=False):
            yield name, type(self)(self.a.take(chosen), self.b.take(chosen), self.metric)

    def scores(self) -> tuple[float, float]:
        return float(self.metric.score(self.a.sums())), float(self.metric.score(self.b.sums()))

    def steps(self) -> Floats:
        """How far each item moves the score from a to b.

        For a mean these add up to the difference. For a ratio such as F1 they are taken half-way between the
        models, which is the same point however their answers are swapped, so that flipping signs stays exact.
        Steps of several tasks, weighted and joined, test an average of tasks.
        """
        middle, half = (self.a.sums() + self.b.sums()) / 2, (self.b.values - self.a.values) / 2
        steps = self._score_after(middle, half) - self._score_after(middle, -half)
        return np.where(np.abs(steps) < 1e-14, 0, steps)

    def gains(self) -> Floats:
        """The steps, signed so that more is better."""
        return self.direction * self.steps()

    @property
    def direction(self) -> int:
        """1 if higher is better, else -1."""
        return 1 if self.metric.better == "higher" else -1

    def item_weight(self) -> float:
        """How far the score falls when a typical item is lost."""
        count = self.a.effective_size() if self.metric.average == "groups" else len(self)
        weight = (1 if self.metric.share else max(map(abs, self.scores()))) / count
        if self.metric.formula != "mean" and (steps := self.steps()).any():
            # In a ratio such as F1 only some items count, so each of them weighs more.
            return max(weight, float(np.sqrt(np.mean(steps[steps != 0] ** 2))))
        return weight

    def _score_after(self, sums: Floats, changes: Floats) -> Floats:
        """For each item, the score if its line of `changes` is added to `sums`, but for a constant."""
        formula = FORMULAS[self.metric.formula]
        if self.metric.average == "groups":
            return formula(sums[self.a.groups] + changes) / len(sums)
        return formula(sums.sum(axis=0) + changes)

    def variance(self) -> float:
        """The variance of the difference, by a jackknife of items within fixed groups."""
        groups = self.a.groups
        sizes = np.bincount(groups)[groups]
        without = []
        for sample in (self.a, self.b):
            sums = sample.sums()
            # The others of its group stand in for the item, so that the group keeps its weight.
            others = (sums[groups] - sample.values) / np.maximum(sizes - 1, 1)[:, None]
            without.append(self._score_after(sums, np.where(sizes[:, None] > 1, others - sample.values, 0)))
        differences = without[1] - without[0]
        deviations = differences - np.bincount(groups, differences)[groups] / sizes
        # A group of one item has no spread of its own, so all of its step counts as chance.
        lone = self.steps()[sizes == 1] if (sizes == 1).any() else np.zeros(0)
        return float((deviations**2 * (sizes - 1) / sizes).sum() + (lone**2).sum())


@dataclass(frozen=True)
class Difference:
    """Two scores on the same items. `change` is b minus a, with its 95% interval and two-sided p-value."""

    a: float
    b: float
    change: float
    low: float
    high: float
    p: float
    items: int


def paired_test(pair: Pair, margin: float = 0.0) -> float:
    """The two-sided p-value of the difference, or of its part beyond `margin`."""
    if not len(pair):
        return 1.0
    steps = pair.steps()
    a, b = pair.scores()
    # The steps of a ratio add up to its difference only nearly, so both have to clear the margin.
    return flip_test(steps, margin) if (b - a) * np.sign(steps.sum()) > margin else 1.0


def difference(pair: Pair) -> Difference:
    """The difference on a pair that has at least one item."""
    a, b = pair.scores()
    # As if half an item more were gained and lost (Agresti and Min), so that few changes claim no certainty.
    half = Z * (pair.variance() + pair.item_weight() ** 2) ** 0.5
    low, high = b - a - half, b - a + half
    if pair.metric.share:
        widest = 2.0 if min(pair.a.values.min(), pair.b.values.min()) < 0 else 1.0
        low, high = max(low, -widest), min(high, widest)
    return Difference(a, b, b - a, low, high, paired_test(pair), len(pair))


def smallest_drop(pair: Pair, level: float, margin: float = 0.0) -> float | None:
    """The smallest drop with a p-value within `level`, or None if a has not that much to lose.

    Items that changed both ways are kept as noise, and typical items are lost on top of them.
    """
    weight = pair.item_weight()
    if not weight:
        return None
    steps = pair.steps() / weight
    each_way = round(min((steps[steps < 0] ** 2).sum(), (steps[steps > 0] ** 2).sum()))
    most = len(pair)
    if pair.metric.share:
        a = pair.scores()[0]
        most = min(most, int((a if pair.direction > 0 else 1 - a) / weight + 1e-6))

    def seen(lost: int) -> bool:
        return flip_test(np.repeat([1.0, -1.0], [each_way + lost, each_way]), margin / weight) <= level

    lost = bisect_left(range(most + 1), True, key=seen)
    return lost * weight if lost <= most else None
