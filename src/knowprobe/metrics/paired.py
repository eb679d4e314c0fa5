"""Two models on the same items: the difference of their scores, its interval and its test."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from knowprobe.metrics.metric import Floats, Metric
from knowprobe.metrics.sample import Sample
from knowprobe.metrics.seeds import Luck, Z
from knowprobe.metrics.significance import flip_test

# A smaller step is a rounding error.
_NO_STEP = 1e-14
# The share of a gate's level that goes to the test by the baseline's spread alone.
_BY_BASELINE = 0.2

_SeedTest = Callable[[float, float], float]
"""From a distance and the variance over items to a p-value."""


@dataclass(frozen=True)
class Pair:
    """Two samples of one metric, with the same items in the same order. Their seeds need not match."""

    a: Sample
    b: Sample
    metric: Metric

    @classmethod
    def of(cls, a: Sample, b: Sample, metric: Metric) -> Self:
        """The items that both samples have. There may be none."""
        if not np.array_equal(a.items, b.items):
            _, in_a, in_b = np.intersect1d(a.items, b.items, assume_unique=True, return_indices=True)
            a, b = a.take(in_a), b.take(in_b)
        return cls(a, replace(b, items=a.items, groups=a.groups, names=a.names), metric)

    def __len__(self) -> int:
        return len(self.a)

    def by_group(self) -> Iterator[tuple[str, Self]]:
        ends = np.cumsum(np.bincount(self.a.groups))
        members = np.split(np.argsort(self.a.groups, kind="stable"), ends)
        for name, chosen in zip(self.a.names, members, strict=False):
            yield name, type(self)(self.a.take(chosen), self.b.take(chosen), self.metric)

    def scores(self) -> tuple[float, float]:
        return self.a.score(self.metric), self.b.score(self.metric)

    @cached_property
    def luck(self) -> Luck:
        """Seeds are not paired: the same number brings two models different luck."""
        return Luck.of(self.a, self.metric).against(Luck.of(self.b, self.metric))

    def steps(self) -> Floats:
        """How far each item moves the score from a to b.

        For a mean these add up to the difference. For a ratio such as F1 they are taken half-way between the
        models, which is the same point however their answers are swapped, so that flipping signs stays exact.
        Steps of several tasks, weighted and joined, test an average of tasks.
        """
        middle, half = (self.a.sums() + self.b.sums()) / 2, (self.b.values - self.a.values) / 2
        steps = self.a.score_after(self.metric, middle, half) - self.a.score_after(self.metric, middle, -half)
        return np.where(np.abs(steps) < _NO_STEP, 0, steps)

    def gains(self) -> Floats:
        """The steps, signed so that more is better."""
        return self.direction * self.steps()

    def moves(self) -> NDArray[np.intp]:
        """1 for an item gained, -1 for one lost, else 0.

        With seeds, that has to hold in most of the ways to take a seed from each run.
        """
        if max(len(self.a.seeds), len(self.b.seeds)) < 2:
            return np.sign(self.gains()).astype(np.intp)
        middle, centre = (self.a.sums() + self.b.sums()) / 2, (self.a.values + self.b.values) / 2
        before, after = (
            self.direction
            * np.array([it.score_after(self.metric, middle, it.values - centre) for it in run.by_seed()])
            for run in (self.a, self.b)
        )
        better = np.sum([(after > each + _NO_STEP).sum(axis=0) for each in before], axis=0)
        worse = np.sum([(after < each - _NO_STEP).sum(axis=0) for each in before], axis=0)
        half = len(before) * len(after) / 2
        return np.where(better > half, 1, np.where(worse > half, -1, 0))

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

    def variance(self) -> float:
        """The variance of the difference over items, by a jackknife within fixed groups."""
        sizes = np.bincount(self.a.groups)[self.a.groups]
        within = self.a.jackknife(self.b.without_each(self.metric) - self.a.without_each(self.metric))
        # A group of one item has no spread of its own, so all of its step counts as chance.
        lone = self.steps()[sizes == 1] if (sizes == 1).any() else np.zeros(0)
        return within + float((lone**2).sum())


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
    return _test(pair, margin, pair.luck.p_value)


def regression_test(pair: Pair, margin: float = 0.0) -> float:
    """`paired_test`, but b cannot hide a drop behind its own spread, as when one seed collapses."""
    return _test(pair, margin, _against_baseline(pair))


def _test(pair: Pair, margin: float, by_seeds: _SeedTest) -> float:
    if not len(pair):
        return 1.0
    steps = pair.steps()
    a, b = pair.scores()
    # The steps of a ratio add up to its difference only nearly, so both have to clear the margin.
    if (b - a) * np.sign(steps.sum()) <= margin:
        return 1.0
    return max(flip_test(steps, margin), by_seeds(abs(b - a) - margin, float(steps @ steps)))


def _against_baseline(pair: Pair) -> _SeedTest:
    """Two tests that share the level: by both runs' spread, and by that of a alone."""
    if min(len(pair.a.seeds), len(pair.b.seeds)) < 2:
        return pair.luck.p_value
    alike = Luck.of(pair.a, pair.metric).against_alike(len(pair.b.seeds))
    shares = ((pair.luck, 1 - _BY_BASELINE), (alike, _BY_BASELINE))
    return lambda distance, variance: min(
        1.0, *(it.p_value(distance, variance) / share for it, share in shares)
    )


def difference(pair: Pair) -> Difference:
    """The difference on a pair that has at least one item."""
    a, b = pair.scores()
    # As if half an item more were gained and lost (Agresti and Min), so that few changes claim no certainty.
    half = pair.luck.widen(Z * (pair.variance() + pair.item_weight() ** 2) ** 0.5)
    low, high = b - a - half, b - a + half
    if pair.metric.share:
        widest = 2.0 if min(pair.a.values.min(), pair.b.values.min()) < 0 else 1.0
        low, high = max(low, -widest), min(high, widest)
    return Difference(a, b, b - a, low, high, paired_test(pair), len(pair))


def smallest_drop(pair: Pair, level: float, margin: float = 0.0) -> float | None:
    """The smallest drop with `regression_test` within `level`, or None if a has not that much to lose.

    The spread over seeds and items that changed both ways are kept as noise. Typical items are lost on top.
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

    seed_test = _against_baseline(pair)

    def seen(lost: int) -> bool:
        by_items = flip_test(np.repeat([1.0, -1.0], [each_way + lost, each_way]), margin / weight)
        by_seeds = seed_test(lost * weight - margin, (2 * each_way + lost) * weight**2)
        return max(by_items, by_seeds) <= level

    lost = bisect_left(range(most + 1), True, key=seen)
    return lost * weight if lost <= most else None
