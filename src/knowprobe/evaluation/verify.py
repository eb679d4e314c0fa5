"""`knowprobe verify`: do a run's scores follow from its rows, and are those the benchmark's items?"""

from collections.abc import Iterator
from math import isclose
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from knowprobe.catalog.lookup import definitions
from knowprobe.errors import KnowprobeError
from knowprobe.evaluation.planning import data_folder, make_task
from knowprobe.evaluation.progress import Reporter
from knowprobe.evaluation.protocol import protocols
from knowprobe.evaluation.task import Task
from knowprobe.requests import Skipped
from knowprobe.results.record import TaskRecord
from knowprobe.results.run import TEXT_COLUMNS, Run, load
from knowprobe.results.summary import summarize

# Another numpy may draw other resamples. An interval's end may move by this share of its width.
_RESAMPLING_SLACK = 0.1


def verify(
    run: Run | str | PathLike[str], data_dir: str | PathLike[str] | None = None
) -> dict[str, list[str]]:
    """For each task, what is wrong with it. That the rows came from the model is beyond this check."""
    run = load(run)
    if not run.tasks:
        raise KnowprobeError(f"{run.path} has no results to verify.")
    return {name: list(_faults(run, name, data_folder(data_dir))) for name in run.tasks}


def _faults(run: Run, name: str, data_dir: Path | None) -> Iterator[str]:
    result, rows = run.tasks[name], run.rows(name)
    if name not in definitions():
        yield "no definition has this name, so its items cannot be checked"
        return
    (protocol,) = protocols([definitions()[name]], result.options)
    task = make_task(protocol, protocol.read(data_dir), Reporter())
    if result.protocol != task.protocol_hash:
        yield "it was scored under another protocol, or by another version of it"
    elif result.signature != task.signature:
        yield "it was scored on other data"
    elif faults := list(_row_faults(task, result, rows)):
        yield from faults
    else:
        yield from _record_faults(task, result, rows)


def _row_faults(task: Task, result: TaskRecord, rows: pa.Table) -> Iterator[str]:
    blank = task.with_baselines(task.rows(())).drop_columns(list(TEXT_COLUMNS))
    if [(field.name, field.type) for field in rows.schema] != [
        (field.name, field.type) for field in blank.schema
    ]:
        yield "its rows have other columns than the task gives"
        return
    present = set(rows["item"].to_pylist())
    named = result.subset.limit or result.subset.groups
    items = task.select(result.subset) if named else [item for item in task.items if item in present]
    expected = task.with_baselines(task.rows((item, [Skipped("-")]) for item in items))
    fixed = [
        column for column in ("id", "item", "group", "chance", "majority") if column in blank.column_names
    ]
    if not rows.select(fixed).equals(expected.select(fixed)):
        yield "its rows are not the items of the data"
        return

    kind, wrong = task.protocol.kind, 0
    needed = {"correct", *(column for metric in kind.metrics.values() for column in metric.columns)}
    needed |= {column for column in ("rank", "scores", "unknown") if column in kind.columns}
    for row in rows.filter(rows["skipped"].is_null()).to_pylist():
        fact = task.items[row["item"]]
        wrong += (
            bool(kind.unscorable(fact))
            or any(row[column] is None for column in needed)
            or not kind.consistent(fact, row)
        )
    if wrong:
        yield f"the outcome of {wrong:,} rows contradicts their own ranks or scores"


def _record_faults(task: Task, result: TaskRecord, rows: pa.Table) -> Iterator[str]:
    expected = task.description(result.subset, len(set(rows["item"].to_pylist()))) | summarize(
        rows, task.protocol.metrics
    )
    scores = expected.pop("metrics")
    for field, value in expected.items():
        if not _same(getattr(result, field), value):
            yield f"`{field}` in run.json does not follow from the rows and the data"
    if scores.keys() != result.metrics.keys():
        yield "run.json has other metrics than the task"
        return
    for name, score in scores.items():
        claimed, slack = result.metrics[name], _RESAMPLING_SLACK * (score.high - score.low) + 1e-9
        if claimed.metric != score.metric or not _same(claimed.value, score.value):
            yield f"run.json has {name} {claimed.value:.6g}, but the rows give {score.value:.6g}"
        elif max(abs(claimed.low - score.low), abs(claimed.high - score.high)) > slack:
            yield f"the interval of {name} does not follow from the rows"


def _same(claimed: Any, expected: Any) -> bool:
    if isinstance(expected, dict):
        return claimed.keys() == expected.keys() and all(
            _same(claimed[key], expected[key]) for key in expected
        )
    return (
        isclose(claimed, expected, abs_tol=1e-9) if isinstance(expected, float) else bool(claimed == expected)
    )
