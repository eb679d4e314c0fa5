"""Which results of a task are ranked, and on which items."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from knowprobe.errors import KnowprobeError
from knowprobe.metrics.metric import Metric
from knowprobe.metrics.sample import Sample, as_numbers
from knowprobe.metrics.subset import seeded_subset
from knowprobe.report.board.config import Config, TaskRules
from knowprobe.report.board.entries import Entry
from knowprobe.report.samples import checked_sample, damaged, sample_rows
from knowprobe.results.record import TaskRecord
from knowprobe.results.run import Run


@dataclass(frozen=True)
class Admission:
    standard: TaskRecord
    """A result whose protocol, data and metric the ranked ones have."""
    source: Run | None
    """A run that has scored every one of the board's items."""
    asked: int
    """How many items a run should have: the reference's, the subset's or the task's."""
    covered: Mapping[Entry, int]
    """How many of those each comparable run scored."""
    samples: Mapping[Entry, Sample]
    """The ranked runs, on the board's items."""
    refused: Mapping[Entry, str]


def main_metric(result: TaskRecord) -> Metric | None:
    return result.metrics[result.main].metric if result.main in result.metrics else None


def admit(task: str, entries: Sequence[Entry], references: Sequence[Run], config: Config) -> Admission:
    rules = config.rules(task)
    results = {entry: entry.run.tasks[task] for entry in entries}
    standard = references[0].tasks[task] if references else _commonest(list(results.values()), rules)
    refused = {entry: why for entry, result in results.items() if (why := _fault(result, standard, rules))}
    asked = min(rules.limit or standard.total, standard.total)
    for run in references:
        if why := _fault(run.tasks[task], standard, rules):
            raise KnowprobeError(
                f"{run.path} cannot be the reference for {task} ({why}). Name another run under `reference`."
            )
    metric = main_metric(standard)
    if metric is None:
        return Admission(standard, None, asked, {}, {}, refused)

    fixed = None
    if references:
        parts = [read_sample(run, task, metric, rules.limit) for run in references]
        fixed = _on(parts[0], _shared(parts))
        if not (asked := len(fixed)):
            raise KnowprobeError(f"The runs under `reference` share no item of {task}. Name fewer of them.")
    # Only for a share is it plain what a miss is worth.
    least = config.least_coverage(task) if fixed is None or (metric.formula == "mean" and metric.share) else 1
    samples, covered = {}, {}
    for entry in (entry for entry in entries if entry not in refused):
        sample = read_sample(entry.run, task, metric, rules.limit if fixed is None else None)
        count = covered[entry] = len(sample) if fixed is None else len(_shared([sample, fixed]))
        if not count or count / asked < least:
            needed = f"{100 * least:g}%" if count else "some"
            refused[entry] = f"scored {count:,} of the board's {asked:,} items, where {needed} are needed"
        else:
            samples[entry] = sample if fixed is None else _filled(sample, fixed, metric)
    if fixed is None and samples:
        first = _on(next(iter(samples.values())), _shared(list(samples.values())))
        if not len(first):
            refused |= dict.fromkeys(samples, "no item was scored by all of the runs")
            samples = {}
        samples = {entry: _filled(sample, first, metric) for entry, sample in samples.items()}
    source = references[0] if references else next((entry.run for entry in samples), None)
    return Admission(standard, source, asked, covered, samples, refused)


def read_sample(run: Run, task: str, metric: Metric, limit: int | None = None) -> Sample:
    """The items that a run scored, of those that `--limit` takes."""
    rows = sample_rows(run, task, metric)
    sample = checked_sample(run, task, rows, metric)
    if not limit:
        return sample
    # The subset is drawn before a model skips anything.
    try:
        items, first = np.unique(as_numbers(rows["item"]), return_index=True)
        groups = np.from_dlpack(rows["group"].combine_chunks().dictionary_encode().indices)[first]
    except (IndexError, TypeError, ValueError) as error:
        raise damaged(run, task, "a row has no item or group") from error
    return _on(sample, items[seeded_subset(items, groups.astype(np.intp), limit)])


def _commonest(results: Sequence[TaskRecord], rules: TaskRules) -> TaskRecord:
    """A result with the signature that lets most runs be ranked; at a tie, with the task's own options."""
    votes = Counter(result.signature for result in results if not _fault(result, result, rules))
    return max(
        results, key=lambda result: (votes[result.signature], not result.options, bool(result.metrics))
    )


def _fault(result: TaskRecord, standard: TaskRecord, rules: TaskRules) -> str | None:
    """Why a result cannot be ranked, as far as its record tells."""
    if main_metric(result) is None:
        return "no item could be scored"
    if result.partial and not _has_subset(result, rules.limit):
        return "a partial run" + (f"; the board needs all of --limit {rules.limit}" if rules.limit else "")
    if result.setting != standard.setting:
        return f"{result.setting}, where the board's reference is {standard.setting}"
    if result.signature != (rules.signature or standard.signature):
        differs = "another protocol" if result.protocol != standard.protocol else "other data"
        return f"run with {'another signature' if rules.signature else differs} than the board's"
    if main_metric(result) != main_metric(standard):
        return "scored by another metric than the board's"
    return None


def _has_subset(result: TaskRecord, limit: int | None) -> bool:
    """Whether a partial result is complete on the board's subset, which lies within every larger one."""
    asked = result.subset
    whole_data = not any(reason.startswith("the data") for reason in result.partial)
    return bool(limit and asked.limit and asked.limit >= limit and whole_data and not asked.groups)


def _shared(samples: Sequence[Sample]) -> NDArray[np.uint64]:
    return reduce(lambda a, b: np.intersect1d(a, b, assume_unique=True), (each.items for each in samples))


def _on(sample: Sample, items: NDArray[np.uint64]) -> Sample:
    return sample.take(np.isin(sample.items, items, assume_unique=True))


def _filled(sample: Sample, frame: Sample, metric: Metric) -> Sample:
    """The sample on the items and groups of `frame`. An item that it lacks gets the worst outcome."""
    places = np.searchsorted(sample.items, frame.items).clip(max=len(sample) - 1)
    values = sample.values[places]
    lacking = sample.items[places] != frame.items
    values[lacking] = frame.values[lacking, -1:]
    if metric.better == "higher":
        values[lacking, :-1] = 0
    each = (
        None
        if sample.seed_values is None
        else np.where(lacking[:, None], values, sample.seed_values[:, places])
    )
    return replace(frame, values=values, seeds=sample.seeds, seed_values=each)
