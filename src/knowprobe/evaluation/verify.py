"""`knowprobe.verify`, which checks that a run's scores follow from its rows and its data."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import isclose
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from knowprobe.catalog.definition import Definition
from knowprobe.catalog.lookup import Names, choose, definitions
from knowprobe.config import RunConfig
from knowprobe.errors import KnowprobeError
from knowprobe.metrics.intervals import has_constant_bootstrap
from knowprobe.metrics.sample import Sample
from knowprobe.planning.plan import data_folder, make_task, with_baseline
from knowprobe.planning.protocol import protocols, with_defaults
from knowprobe.planning.scorers import add_scores
from knowprobe.planning.task import Task
from knowprobe.requests import Skipped
from knowprobe.results.record import SUBMITTED, LinkCoverageRecord, TaskRecord
from knowprobe.results.run import Run, load
from knowprobe.results.summary import COVERAGE_COLUMNS, WORDING_COLUMNS
from knowprobe.runner.progress import Reporter

# Another numpy may draw other resamples. An interval's end may move by this share of its width.
_RESAMPLING_SLACK = 0.1


def verify(
    run: Run | str | PathLike[str],
    data_dir: str | PathLike[str] | None = None,
    *,
    tasks: Names = (),
    facts: Names | None = None,
    columns: Mapping[str, str] | None = None,
    baseline: Run | str | PathLike[str] | None = None,
    trust_remote_code: bool = False,
) -> dict[str, list[str]]:
    """Check that a run's scores follow from its rows, and that those are the items of the data.

    That the rows came from the model is beyond this check. No file is opened because a run names it.

    Args:
        run: A run, or its folder.
        data_dir: As for `knowprobe.run`.
        tasks: The YAML files of the user's own tasks in the run.
        facts: The files of the user's own facts in the run.
        columns: As for `knowprobe.run`. By default, those that the run has recorded.
        baseline: The baseline that the run was given, if it was given one.
        trust_remote_code: Whether the Python code of a task's metrics may run.

    Returns:
        For each task, a sentence for each thing that is wrong with it. A sound task has an empty list.
    """
    run = load(run)
    if not run.tasks:
        raise KnowprobeError(f"{run.path} has no results to verify.")
    config = RunConfig(
        tasks=tasks, facts=facts, columns=columns, baseline=baseline, trust_remote_code=trust_remote_code
    )
    return {
        name: list(_faults(run, definition, data_folder(data_dir)))
        if (definition := definition_of(run, name, config))
        else [why_undefined(result)]
        for name, result in run.tasks.items()
    }


def definition_of(run: Run, name: str, config: RunConfig) -> Definition | None:
    """Return the definition of one of the run's tasks, from the catalogue or the files in `config`."""
    result, definition = run.tasks[name], definitions().get(name)
    if result.origin and (config.tasks or config.facts):
        columns = (config.columns or result.origin.columns) if config.facts else None
        given = choose(config.tasks or (), config.facts, result.options, columns)
        definition = next((it.definition for it in given if it.definition.name == name), None)
    if not definition:
        return None
    definition = with_defaults(definition, trusted=config.trust_remote_code)
    if definition.of_facts and result.origin and result.origin.baseline:
        (definition,) = with_baseline([definition], config.baseline or run)
    return definition


def why_undefined(result: TaskRecord) -> str:
    """Say what is lacking where `definition_of` has found no definition."""
    if result.origin:
        return f"its items cannot be checked without {result.origin.option} {result.origin.file}"
    return "no definition has this name, so its items cannot be checked"


def _faults(run: Run, definition: Definition, data_dir: Path | None) -> Iterator[str]:
    name = definition.name
    result, rows = run.tasks[name], run.rows(name)
    protocol = protocols([definition], result.options)[0].as_recorded(result)
    task = None
    if result.precision == SUBMITTED:
        task = make_task(protocol, protocol.without_training().read(data_dir), Reporter())
    if not task or (protocol.arguments.get("training") and task.protocol_hash != result.protocol):
        task = make_task(protocol, protocol.read(data_dir), Reporter())
    if result.judge and task.kind.judged_by_model:
        task = task.judged_by(result.judge)
    if result.protocol != task.protocol_hash:
        yield "it was scored under another protocol, or by another version of it"
    elif result.signature != task.signature:
        yield "it was scored on other data"
    elif faults := list(_row_faults(task, result, run.items(name))):
        yield from faults
    else:
        yield from _record_faults(task, result, rows, is_old=name not in run.record.checksums)


def _row_faults(task: Task, result: TaskRecord, rows: pa.Table) -> Iterator[str]:
    """Check that the rows are the task's items, and that each row's columns agree with one another."""
    kind, submitted = task.kind, result.precision == SUBMITTED
    blank = task.with_derived_columns(task.rows(()))
    # The rows of earlier versions lack these columns.
    lacking = {*kind.later_columns, "cluster"} - set(rows.column_names)
    blank = blank.select([name for name in blank.column_names if name not in lacking])
    optional = {**kind.extra_columns, **COVERAGE_COLUMNS}
    extra = {name: type_ for name, type_ in optional.items() if name in rows.column_names}
    if {field.name: field.type for field in rows.schema} != {it.name: it.type for it in blank.schema} | extra:
        yield "its rows have other columns than the task gives"
        return
    present = set(rows["item"].to_pylist())
    named = result.subset.limit or result.subset.groups
    items = task.select(result.subset) if named else [item for item in task.items if item in present]
    seeded = "seed" in rows.column_names
    seeds = set(rows["seed"].to_pylist()) if seeded else {None}
    if seeded and (
        None in seeds or not seeds or (not submitted and len(seeds) != task.protocol.options["seeds"])
    ):
        yield "its rows are not those of the task's seeds"
        return
    unanswered = [(item, [Skipped("-")]) for item in items]
    expected = task.with_derived_columns(pa.concat_tables(task.rows(unanswered, seed=seed) for seed in seeds))
    fixed = [
        "id",
        "item",
        "seed",
        "group",
        "chance",
        "majority",
        "critical",
        "cluster",
        *WORDING_COLUMNS,
        *kind.identity(task.dataset.facts[0]),
    ]
    fixed = [column for column in fixed if column in blank.column_names]
    if not rows.select(fixed).sort_by("id").equals(expected.select(fixed).sort_by("id")):
        yield "its rows are not the items of the data"
        return

    wrong, by_item = 0, defaultdict(list)
    main = {"correct", *task.main_metric.columns}
    needed = main | {column for metric in kind.metrics.values() for column in metric.columns}
    needed |= set(kind.evidence_columns)
    needed -= {*kind.extra_columns, *kind.later_columns}
    for row in rows.filter(rows["skipped"].is_null()).to_pylist():
        fact = task.items[row["item"]].worded_as(row)
        if unknown := {column for column in needed if row[column] is None}:
            # A submitted answer may come without its rank or scores.
            sound = submitted and not unknown & {*main, *kind.submitted_columns}
        else:
            sound = kind.consistent(fact, row)
        wrong += bool(kind.unscorable(fact)) or not sound
        by_item[row["item"]].append(row)
    if not wrong:
        wrong = sum(
            len(own) for it, own in by_item.items() if not kind.consistent_together(task.items[it], own)
        )
    wrong += _misscored(task, rows)
    if wrong:
        yield f"the outcome of {wrong:,} rows contradicts their own ranks or scores"


def _misscored(task: Task, rows: pa.Table) -> int:
    """Count the rows whose `evaluate` metrics do not follow from their stored predictions."""
    if not (scorers := task.definition.scorers):
        return 0
    stored = [row for row in rows.to_pylist() if not row["skipped"] and row["prediction"] is not None]
    again = [(task.items[row["item"]], {"prediction": row["prediction"]}) for row in stored]
    add_scores(task.definition, task.dataset, again)
    return sum(
        not all(_same(row[it.column], expected[it.column]) for it in scorers)
        for row, (_, expected) in zip(stored, again, strict=True)
    )


def _record_faults(task: Task, result: TaskRecord, rows: pa.Table, *, is_old: bool) -> Iterator[str]:
    """Check the task's entry in `run.json` against the one that its rows give."""
    expected = task.description(result.subset, len(rows["item"].unique())) | task.summary(rows)
    scores = expected.pop("metrics")
    del expected["origin"]  # The file may have moved.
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
        elif not _same(claimed.seeds, score.seeds):
            yield f"the seeds' values of {name} do not follow from the rows"
        elif not _same(dict(enumerate(claimed.templates)), dict(enumerate(score.templates))):
            yield f"the templates' values of {name} do not follow from the rows"
        elif not _same(claimed.spread, score.spread):
            yield f"the spread of {name} over seeds does not follow from the rows"
        elif max(abs(claimed.low - score.low), abs(claimed.high - score.high)) > slack:
            # Where every resample scores the same, versions up to 0.2.0 stored an interval without width.
            is_excused = is_old and has_constant_bootstrap(Sample.of(rows, score.metric), score.metric)
            yield from () if is_excused else [f"the interval of {name} does not follow from the rows"]


def _same(claimed: Any, expected: Any) -> bool:
    if isinstance(expected, LinkCoverageRecord) and claimed:
        return _same(dict(claimed), dict(expected))
    if isinstance(expected, dict):
        return claimed.keys() == expected.keys() and all(
            _same(claimed[key], expected[key]) for key in expected
        )
    if isinstance(expected, float) and claimed is not None:
        return isclose(claimed, expected, abs_tol=1e-9)
    return bool(claimed == expected)
