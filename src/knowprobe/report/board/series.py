"""The checkpoints of a training run, with their scores against the step."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from knowprobe.report.board.charts import Axis, score_axis
from knowprobe.report.board.contest import Contest, Estimate
from knowprobe.report.board.entries import Entry
from knowprobe.report.board.phrases import basis

# As many as the style has colours that are told apart with ease.
LINES = 3


@dataclass(frozen=True)
class Checkpoint:
    step: int
    entry: Entry
    score: Estimate


@dataclass(frozen=True)
class Curves:
    """One chart. All its scores are on the same items."""

    lines: Mapping[str, Sequence[Checkpoint]]
    steps: Axis
    scores: Axis
    note: str


def curves(scores: Mapping[Entry, Estimate], note: str = "") -> list[Curves]:
    """Charts of the series that have scores at two steps or more."""
    series: dict[str, list[Checkpoint]] = defaultdict(list)
    for entry, score in scores.items():
        model = entry.run.model
        if model.series is not None and model.step is not None:
            series[" ".join([model.series, *model.flags])].append(Checkpoint(model.step, entry, score))
    lines = [
        (name, sorted(points, key=lambda point: (point.step, point.entry.label)))
        for name, points in sorted(series.items())
        if len({point.step for point in points}) > 1
    ]
    return [_chart(dict(lines[start : start + LINES]), note) for start in range(0, len(lines), LINES)]


def curves_of(contest: Contest) -> list[Curves]:
    """The ranked checkpoints, and then those that were run on one and the same part of the task."""
    alike: dict[object, dict[Entry, Estimate]] = defaultdict(dict)
    for entry, cell in contest.cells.items():
        if cell.score and not cell.rank:
            result = cell.result
            alike[result.signature, result.main, result.subset, result.scored][entry] = cell.score
    charts = curves(contest.ranked, basis(contest))
    for scores in alike.values():
        cell = contest.cells[next(iter(scores))]
        charts += curves(
            scores, f"Their own scores, on {cell.result.scored:,} items. Not ranked: {cell.reason}."
        )
    return charts


def _chart(lines: Mapping[str, Sequence[Checkpoint]], note: str) -> Curves:
    points = [point for line in lines.values() for point in line]
    steps = Axis.over([point.step for point in points], share=False)
    whole = {step: text for step, text in steps.ticks.items() if abs(step - round(step)) < 1e-6}
    scores = score_axis({point.entry: point.score for point in points}, {})
    return Curves(lines, replace(steps, ticks=whole), scores, note)
