"""The whole board: a division for each setting, with its tasks and its overall score."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import get_args

import numpy as np

from knowprobe.catalog.lookup import definitions
from knowprobe.errors import KnowprobeError, unknown
from knowprobe.report.board.config import Config
from knowprobe.report.board.contest import BASELINES, Contest, Estimate, hold
from knowprobe.report.board.entries import Entry
from knowprobe.report.board.lineup import Contrast, Lineup, Overlap, contrast, overlap
from knowprobe.results.record import TaskRecord
from knowprobe.results.run import Run, load
from knowprobe.results.wording import single_seed

SETTINGS: tuple[str, ...] = get_args(TaskRecord.model_fields["setting"].annotation)


@dataclass(frozen=True)
class Row:
    entry: Entry
    score: Estimate | None = None
    rank: int | None = None
    reason: str | None = None
    """Why there is no overall score."""


@dataclass(frozen=True)
class Division:
    """The results of one setting. They are never set against those of another."""

    setting: str
    contests: Sequence[Contest]
    weights: Mapping[Contest, float]
    """The tasks that count toward the overall score."""
    rows: Sequence[Row]
    baselines: Mapping[str, float]
    contrast: Contrast | None
    overlaps: Mapping[tuple[Contest, Contest], Overlap]
    item_weights: Mapping[Contest, float]

    @property
    def ranked(self) -> dict[Entry, Estimate]:
        return {row.entry: row.score for row in self.rows if row.score}

    @property
    def outside(self) -> list[str]:
        """The tasks that do not count, or their family where none of its tasks does."""
        counted = {contest.family for contest in self.weights}
        left = (contest for contest in self.contests if contest not in self.weights)
        return list(dict.fromkeys(each.task if each.family in counted else each.family for each in left))

    def ranks(self, row: Row) -> bool:
        """Whether a run has an overall rank or, where there is no overall score, a rank in some task."""
        if self.weights:
            return row.rank is not None
        return any(row.entry in contest.ranked for contest in self.contests)

    def overall_notes(self, row: Row) -> list[str]:
        if row.reason:
            return [f"not ranked: {row.reason}"]
        narrowed = [contest.task for contest in self.weights if contest.size < contest.standard.total]
        alone = [it.task for it in self.weights if single_seed(it.cells[row.entry].result)]
        notes = {"on part of the items of": narrowed, "a single seed in": alone}
        return [f"{note} {', '.join(tasks)}" for note, tasks in notes.items() if tasks]

    def notes(self, entry: Entry) -> dict[str, list[str]]:
        """What there is to say of a run, for each task where there is something."""
        notes = {
            contest.task: contest.cells[entry].notes for contest in self.contests if entry in contest.cells
        }
        absent = entry.run.record.unavailable
        notes |= {c.task: [f"unavailable: {absent[c.task]}"] for c in self.contests if c.task in absent}
        return {task: lines for task, lines in notes.items() if lines}


@dataclass(frozen=True)
class Board:
    config: Config
    entries: Sequence[Entry]
    tasks: Sequence[str]
    divisions: Sequence[Division]

    @property
    def contests(self) -> list[Contest]:
        return [contest for division in self.divisions for contest in division.contests]

    @property
    def latest(self) -> str:
        """When the newest result was finished. Pages carry no other date, so equal runs give equal pages."""
        return max(cell.result.finished for contest in self.contests for cell in contest.cells.values())


def standings(entries: Sequence[Entry], config: Config) -> Board:
    references = [load(path) for path in config.reference]
    tasks = _suite(config, entries, references)
    divisions: list[Division] = []
    for setting in SETTINGS:
        fields = {
            task: field
            for task in tasks
            if (field := [entry for entry in entries if _setting(entry.run, task) == setting])
        }
        if fields:
            # A run with none of the suite's tasks is still listed, in the first table.
            idle = [entry for entry in entries if not divisions and entry.run.tasks.keys().isdisjoint(tasks)]
            divisions.append(_division(setting, fields, idle, references, config))
    return Board(config, entries, tasks, divisions)


def named_tasks(names: Iterable[str], known: Collection[str], *, where: str) -> list[str]:
    """The tasks among `known` that the names stand for. A family stands for its default variants."""
    catalog, found = definitions(), []
    families = {
        task: task.partition(".")[0] for task in known if task not in catalog or catalog[task].default
    }
    for name in names:
        if not (matches := [task for task in known if name in (task, families.get(task))]):
            raise KnowprobeError(
                f"{where}: {unknown('result for the task', name, [*known, *families.values()])}"
            )
        found += matches
    return list(dict.fromkeys(found))


def _suite(config: Config, entries: Sequence[Entry], references: Sequence[Run]) -> list[str]:
    run_by_some = {task for entry in entries for task in entry.run.tasks}
    fixed = {task for run in references for task in run.tasks}
    order = {task: place for place, task in enumerate(definitions())}
    known = sorted(fixed or run_by_some, key=lambda task: (order.get(task, len(order)), task))
    tasks = (
        named_tasks(config.suite, known, where="suite, in the reference runs" if fixed else "suite") or known
    )
    for task in config.tasks.keys() - tasks:
        raise KnowprobeError(f"tasks: {unknown('task on the board', task, tasks)}")
    if absent := [task for task in tasks if task not in run_by_some]:
        raise KnowprobeError(f"Only the reference has {absent[0]}. Enter it as a run too, or change `suite`.")
    return tasks


def _setting(run: Run, task: str) -> str | None:
    return run.tasks[task].setting if task in run.tasks else None


def _division(
    setting: str,
    fields: Mapping[str, Sequence[Entry]],
    idle: Sequence[Entry],
    references: Sequence[Run],
    config: Config,
) -> Division:
    contests, counted, lineups = [], [], {}
    for task, field in fields.items():
        contest, lineup = hold(task, field, [run for run in references if task in run.tasks], config)
        contests.append(contest)
        metric = contest.metric
        # Unless the board demands it, a task with nobody ranked does not cost everybody the overall score.
        demanded = bool(config.suite or references) and contest.standard.setting == setting
        if metric and metric.share and metric.better == "higher" and (lineup or demanded):
            counted.append(contest)
            if lineup:
                lineups[contest] = lineup
    families = Counter(contest.family for contest in counted)
    weights = {contest: 1 / (len(families) * families[contest.family]) for contest in counted}
    first_seen = list(dict.fromkeys(contest.family for contest in (*counted, *contests)))
    contests.sort(key=lambda contest: first_seen.index(contest.family))

    overlaps = {
        (one, other): found
        for one, other in combinations_with_replacement(lineups, 2)
        if (found := overlap(lineups[one], lineups[other]))
    }
    entries = list(dict.fromkeys(entry for contest in contests for entry in contest.cells))
    rows, tests = _overall([*entries, *idle], weights, lineups, overlaps)
    baselines = {
        name: sum(weight * contest.baselines[name] for contest, weight in weights.items())
        for name in BASELINES
        if weights and all(name in contest.baselines for contest in weights)
    }
    item_weights = {contest: lineup.item_weight for contest, lineup in lineups.items()}
    return Division(setting, contests, weights, rows, baselines, tests, overlaps, item_weights)


def _overall(
    entries: Sequence[Entry],
    weights: Mapping[Contest, float],
    lineups: Mapping[Contest, Lineup],
    overlaps: Mapping[tuple[Contest, Contest], Overlap],
) -> tuple[list[Row], Contrast | None]:
    if not weights:
        return [Row(entry) for entry in entries], None
    ranked = {contest: contest.ranked for contest in weights}
    gaps = {entry: [contest for contest in weights if entry not in ranked[contest]] for entry in entries}
    unranked = [
        Row(entry, reason=_reason(entry, gaps[entry]))
        for entry in sorted(entries, key=lambda entry: len(gaps[entry]))
        if gaps[entry]
    ]
    scores = {
        entry: _mean(entry, {contest: ranked[contest][entry] for contest in weights}, weights, overlaps)
        for entry in entries
        if not gaps[entry]
    }
    if not scores:
        return unranked, None
    parts = [(weight, lineups[contest]) for contest, weight in weights.items()]
    alone = next(iter(weights)).contrast if len(weights) == 1 else None
    tests = alone or contrast(parts, {entry: score.value for entry, score in scores.items()})
    order = sorted(scores, key=lambda entry: (tests.rank(entry), -scores[entry].value))
    return [*(Row(entry, scores[entry], tests.rank(entry)) for entry in order), *unranked], tests


def _mean(
    entry: Entry,
    scores: Mapping[Contest, Estimate],
    weights: Mapping[Contest, float],
    overlaps: Mapping[tuple[Contest, Contest], Overlap],
) -> Estimate:
    """The weighted mean. Each side of its interval is put together from that side of the tasks' intervals."""
    value = sum(weights[contest] * score.value for contest, score in scores.items())
    sides = {
        contest: weights[contest] * np.array([score.value - score.low, score.high - score.value])
        for contest, score in scores.items()
    }
    squares = np.zeros(2)
    for (one, other), shared in overlaps.items():
        squares += (1 if one is other else 2) * shared.correlations[entry] * sides[one] * sides[other]
    below, above = np.sqrt(squares.clip(min=0)).tolist()
    return Estimate(value, value - below, value + above)


def _reason(entry: Entry, gaps: Sequence[Contest]) -> str:
    tasks: dict[str, list[str]] = {}
    for contest in gaps:
        cell = contest.cells.get(entry)
        tasks.setdefault(cell.reason if cell and cell.reason else "no result", []).append(contest.task)
    brief = {
        why: names if len(names) <= 3 else [*names[:2], f"{len(names) - 2} more"]
        for why, names in tasks.items()
    }
    return "; ".join(f"{why} ({', '.join(names)})" for why, names in brief.items())
