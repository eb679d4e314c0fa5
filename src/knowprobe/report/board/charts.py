"""Where the marks of the charts go. Horizontal places are percentages, so text keeps its size on a phone."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

from knowprobe.report.board.contest import Contest, Estimate
from knowprobe.report.board.entries import Entry
from knowprobe.report.board.phrases import parameters, short_name

SHADES = 10
MOST_GROUPS = 100
PLOT_HEIGHT = 290
# Pixels: the plot's width on a phone and on a desktop, a label's height and the width of one of its letters.
_NARROW, _WIDE, _LINE, _LETTER = 270, 460, 12, 6.4

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Mapping[float, str]

    @classmethod
    def over(cls, values: Sequence[float], share: bool) -> Self:
        """An axis that ends at round numbers."""
        unit = 100 if share else 1
        low, high = unit * min(values), unit * max(values)
        rough = (high - low or abs(high) or 1) / 5
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        first = math.floor(low / step + 1e-9)
        last = max(math.ceil(high / step - 1e-9), first + 1)
        size, letter = (1e6, "M") if step >= 1e5 else (1e3, "K") if step >= 1e3 else (1, "")
        ticks = {n * step / unit: f"{n * step / size:g}{letter if n else ''}" for n in range(first, last + 1)}
        return cls(first * step / unit, last * step / unit, ticks)

    def at(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 1)

    def down(self, value: float) -> float:
        """Pixels from the top of the plot, if the axis is upright."""
        return round(PLOT_HEIGHT * (1 - self.at(value) / 100), 1)


@dataclass(frozen=True)
class Point:
    entry: Entry
    score: Estimate
    x: float
    y: float
    top: float
    bottom: float


@dataclass(frozen=True)
class Label:
    point: Point
    text: str
    leftward: bool
    shift: int
    """Pixels downward."""
    wide_only: bool


@dataclass(frozen=True)
class Scatter:
    sizes: Axis
    scores: Axis
    points: Sequence[Point]
    labels: Sequence[Label]


@dataclass(frozen=True)
class HeatMap:
    groups: Sequence[str]
    worst: float
    best: float

    def shade(self, value: float) -> int:
        """The better, the stronger."""
        return min(SHADES - 1, int(SHADES * (value - self.worst) / (self.best - self.worst or 1)))


def score_axis(scores: Mapping[Entry, Estimate], baselines: Mapping[str, float]) -> Axis:
    ends = [end for score in scores.values() for end in (score.low, score.high)]
    # A baseline far below all models would shrink their intervals to dots, so the legend alone gives it.
    reach = 2 * (max(ends) - min(ends)) if len(scores) > 1 else math.inf
    near = [value for value in baselines.values() if min(ends) - value <= reach]
    return Axis.over([*ends, *near], all(score.share for score in scores.values()))


def against_size(scores: Mapping[Entry, Estimate]) -> Scatter | None:
    """Score against the logarithm of size, for the models whose size is known, if there are two."""
    logs = {
        entry: math.log10(entry.run.model.parameters) for entry in scores if entry.run.model.parameters > 0
    }
    if len(logs) < 2:
        return None
    low, high = min(logs.values()) - 0.2, max(logs.values()) + 0.2
    factors = (1, 2, 5) if high - low < 1.6 else (1, 3) if high - low < 3 else (1,)
    counts = [factor * 10**power for power in range(math.ceil(high) + 1) for factor in factors]
    sizes = Axis(low, high, {math.log10(n): parameters(n) for n in counts if low <= math.log10(n) <= high})
    axis = score_axis({entry: scores[entry] for entry in logs}, {})
    points = [
        Point(entry, score, sizes.at(logs[entry]), *map(axis.down, (score.value, score.high, score.low)))
        for entry, score in scores.items()
        if entry in logs
    ]
    return Scatter(sizes, axis, points, _labels(points))


def heat_map(contest: Contest) -> HeatMap | None:
    """None for a task without several groups to tell apart."""
    if len(contest.sizes) < 2 or contest.metric is None:
        return None
    largest = sorted(contest.sizes, key=lambda group: -contest.sizes[group])[:MOST_GROUPS]
    values = {group: [contest.cells[entry].groups[group] for entry in contest.ranked] for group in largest}
    higher = contest.metric.better == "higher"
    low, high = min(0, *map(min, values.values())), max(map(max, values.values()))
    groups = sorted(largest, key=lambda group: sum(values[group]), reverse=higher)
    return HeatMap(groups, *((low, high) if higher else (high, low)))


def _labels(points: Sequence[Point]) -> list[Label]:
    """Names for as many points as have room for one, best first. Some have room only on a wide screen."""
    labels: dict[Entry, Label] = {}
    for width in (_NARROW, _WIDE):
        taken = [(width * p.x / 100 - 5, width * p.x / 100 + 5, p.y - 4, p.y + 4) for p in points]
        taken += [_box(label, width) for label in labels.values()]
        for point in points:
            for shift, leftward in product((0, -7, 7), (False, True)):
                label = Label(point, short_name(point.entry.label), leftward, shift, wide_only=width == _WIDE)
                box = _box(label, width)
                fits = box[0] >= 0 and box[1] <= width and not any(_touch(box, other) for other in taken)
                if fits and point.entry not in labels:
                    labels[point.entry] = label
                    taken.append(box)
    return list(labels.values())


def _box(label: Label, width: int) -> Box:
    x, length = width * label.point.x / 100, _LETTER * len(label.text)
    left = x - 9 - length if label.leftward else x + 9
    top = label.point.y + label.shift - _LINE / 2
    return left, left + length, top, top + _LINE


def _touch(a: Box, b: Box) -> bool:
    return a[0] < b[1] and b[0] < a[1] and a[2] < b[3] and b[2] < a[3]
