"""One task's standings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from knowprobe.metrics.intervals import interval
from knowprobe.metrics.metric import Metric
from knowprobe.metrics.sample import Sample
from knowprobe.report.board.admission import Admission, admit, main_metric, read_sample
from knowprobe.report.board.config import Config
from knowprobe.report.board.entries import Entry
from knowprobe.report.board.lineup import Contrast, Lineup, contrast
from knowprobe.results import wording
from knowprobe.results.record import TaskRecord
from knowprobe.results.run import Run

BASELINES = ("majority", "chance")


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    share: bool = True
    spread: float | None = None
    """The standard deviation over seeds."""


@dataclass(frozen=True)
class Cell:
    """One run's result in one task: on the board's items if it is ranked, else as the run reports it."""

    result: TaskRecord
    score: Estimate | None
    groups: Mapping[str, float]
    rank: int | None = None
    reason: str | None = None
    """Why there is no rank."""
    covered: int | None = None
    """How many of the items that the board asks for the run scored, where it is comparable."""
    filled: int = 0
    """How many of the reference's items count against it because it could not score them."""

    @property
    def remarks(self) -> list[str]:
        own = self.result.metrics.get(self.result.main)
        # On other items than the run's own, the spread over seeds is another too.
        own_spread = bool(own and self.score and abs((own.spread or 0) - (self.score.spread or 0)) < 1e-9)
        return [
            *([f"not ranked: {self.reason}"] if self.reason else []),
            *wording.caveats(self.result, with_spread=own_spread),
            *([f"{self.filled:,} of the reference's items count as misses"] if self.filled else []),
        ]

    @property
    def notes(self) -> list[str]:
        """The remarks, for a place that does not show coverage anyway."""
        whole = self.result.scored == self.result.total
        return self.remarks if whole else [f"{wording.coverage(self.result)} scored", *self.remarks]


@dataclass(frozen=True, eq=False)
class Contest:
    task: str
    standard: TaskRecord
    cells: Mapping[Entry, Cell]
    """Best first, and the unranked last."""
    asked: int
    limit: int | None
    """The size of the seeded subset, if the board ranks on one."""
    references: Sequence[Run]
    sizes: Mapping[str, int] = field(default_factory=dict)
    """For each group, the number of items that the ranks rest on."""
    baselines: Mapping[str, float] = field(default_factory=dict)
    contrast: Contrast | None = None

    @property
    def metric(self) -> Metric | None:
        return main_metric(self.standard)

    @property
    def metrics(self) -> dict[str, Metric]:
        """Those that any of the runs has."""
        return {name: it.metric for cell in self.cells.values() for name, it in cell.result.metrics.items()}

    @property
    def family(self) -> str:
        return self.task.partition(".")[0]

    @property
    def size(self) -> int:
        return sum(self.sizes.values())

    @property
    def filled(self) -> bool:
        return any(cell.filled for cell in self.cells.values())

    @property
    def ranked(self) -> dict[Entry, Estimate]:
        return {entry: cell.score for entry, cell in self.cells.items() if cell.rank and cell.score}


def hold(
    task: str, entries: Sequence[Entry], references: Sequence[Run], config: Config
) -> tuple[Contest, Lineup | None]:
    """The standings, and the per-item numbers behind them, which an overall score needs."""
    admission = admit(task, entries, references, config)
    standard, limit = admission.standard, config.rules(task).limit
    unranked = {
        entry: _unranked(entry.run.tasks[task], admission.refused[entry], admission.covered.get(entry))
        for entry in entries
        if entry in admission.refused
    }
    limit = limit if limit and limit < standard.total else None
    contest = Contest(task, standard, unranked, admission.asked, limit, references)
    metric = contest.metric
    if metric is None or not admission.samples:
        return contest, None

    lineup = Lineup.of(admission.samples, metric)
    scores = {
        entry: _estimate(sample, metric, entry.run.tasks[task], admission.covered[entry])
        for entry, sample in admission.samples.items()
    }
    tests = contrast([(1.0, lineup)], {entry: score.value for entry, score in scores.items()})
    sign = -1 if metric.better == "higher" else 1
    cells = {}
    for entry in sorted(scores, key=lambda entry: (tests.rank(entry), sign * scores[entry].value)):
        sample, covered = admission.samples[entry], admission.covered[entry]
        cells[entry] = Cell(
            entry.run.tasks[task],
            scores[entry],
            sample.group_scores(metric),
            rank=tests.rank(entry),
            covered=covered,
            filled=max(0, len(sample) - covered),
        )
    sizes = dict(zip(sample.names, np.bincount(sample.groups).tolist(), strict=True))
    baselines = _baselines(task, admission, metric, lineup)
    return replace(contest, cells=cells | unranked, sizes=sizes, baselines=baselines, contrast=tests), lineup


def _estimate(sample: Sample, metric: Metric, result: TaskRecord, covered: int) -> Estimate:
    """The score that the rows give. Where these are the run's own items, its interval is the run's too."""
    value, own = sample.score(metric), result.metrics[result.main]
    if len(sample) == covered == result.scored and abs(value - own.value) < 1e-9:
        return Estimate(value, own.low, own.high, metric.share, sample.spread(metric))
    return Estimate(value, *interval(sample, metric), metric.share, sample.spread(metric))


def _unranked(result: TaskRecord, reason: str, covered: int | None) -> Cell:
    own = result.metrics.get(result.main)
    groups = {name: values[result.main] for name, values in result.groups.items() if result.main in values}
    score = Estimate(own.value, own.low, own.high, own.share, own.spread) if own else None
    return Cell(result, score, groups, reason=reason, covered=covered)


def _baselines(task: str, admission: Admission, metric: Metric, lineup: Lineup) -> dict[str, float]:
    """What guessing scores on the board's items."""
    if admission.source is None or metric.formula != "mean" or metric.better == "lower" or not metric.share:
        return {}
    columns = admission.source.rows(task).column_names
    samples = {
        name: read_sample(admission.source, task, replace(metric, columns=(name,)))
        for name in BASELINES
        if name in columns
    }
    return {
        name: float(metric.score(sample.take(np.isin(sample.items, lineup.items)).sums()))
        for name, sample in samples.items()
    }
