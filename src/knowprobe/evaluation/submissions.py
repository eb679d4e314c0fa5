"""`knowprobe prompts` and `score`: a task's items for a system that runs elsewhere, and its results."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from knowprobe import __version__
from knowprobe.data import predictions as files
from knowprobe.data.facts import Dataset
from knowprobe.data.predictions import Prediction
from knowprobe.errors import KnowprobeError, unknown
from knowprobe.evaluation.arguments import check_groups, run_folder, subset_of
from knowprobe.evaluation.planning.plan import Plan, data_folder, make_task
from knowprobe.evaluation.planning.protocol import Protocol
from knowprobe.evaluation.planning.task import Task, part_id
from knowprobe.evaluation.progress import Reporter
from knowprobe.hashing import digest
from knowprobe.kinds import submitted
from knowprobe.kinds.generation import Generation
from knowprobe.requests import Answer, Request
from knowprobe.results.folder import Folder, opened
from knowprobe.results.record import SUBMITTED, ModelRecord, Subset, TaskRecord
from knowprobe.results.run import Run, stamp
from knowprobe.results.summary import summarize

_MOST_NAMED = 5


@dataclass(frozen=True)
class _Sheet:
    """The questions on a task's subset."""

    task: Task
    subset: Subset
    asked: dict[str, tuple[str, Request | None]]
    """By id, each with its item. An item has several if it has several templates, or a negation."""


def prompts(
    task: str | PathLike[str] | None = None,
    *,
    facts: str | PathLike[str] | None = None,
    baseline: str | PathLike[str] | Run | None = None,
    data_dir: str | PathLike[str] | None = None,
    groups: str | Iterable[str] | None = None,
    limit: int | None = None,
    options: Mapping[str, Any] | None = None,
) -> Iterator[dict[str, Any]]:
    """The task's unanswered items. Each needs one prediction."""
    protocol = one_protocol(task, options, facts, baseline, trusted=True)
    # No metric is computed, so none of their code is loaded.
    protocol = replace(protocol, definition=protocol.definition.model_copy(update={"metrics": ()}))
    dataset = without_training(protocol).read(data_folder(data_dir))
    sheet = _sheet(make_task(protocol, dataset, Reporter()), groups, limit)
    for key, (item, request) in sheet.asked.items():
        fact = sheet.task.items[item]
        names = {"id": key} | ({"item": item} if item != key else {})
        names |= {"source_id": fact.source_id} if fact.source_id else {}
        question = submitted.question(fact, request, dataset)
        if isinstance(protocol.kind, Generation):
            question["concepts"] = fact.subject.split()
        yield names | {"group": fact.group} | question


def score(
    task: str | PathLike[str] | None = None,
    predictions: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
    name: str = "",
    *,
    facts: str | PathLike[str] | None = None,
    baseline: str | PathLike[str] | Run | None = None,
    trust_remote_code: bool = False,
    output: str | PathLike[str] | None = None,
    data_dir: str | PathLike[str] | None = None,
    groups: str | Iterable[str] | None = None,
    limit: int | None = None,
    options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Run:
    """Score predictions that were made elsewhere, a file for each seed, into the run folder `output`."""
    if not name.strip():
        raise KnowprobeError("The name is empty. Give the system's name with --name.")
    protocol = one_protocol(task, options, facts, baseline, trusted=trust_remote_code)
    reporter = Reporter(quiet=quiet)
    given = [predictions] if isinstance(predictions, str | PathLike) else predictions
    seeds = _seeds(protocol, [Path(file).expanduser() for file in given])
    dataset = _read(protocol, data_folder(data_dir), reporter)
    sheet = _sheet(make_task(protocol, dataset, reporter), groups, limit)
    rows = pa.concat_tables(_rows(sheet, file, seed, reporter) for file, seed in seeds.items())
    rows = sheet.task.with_baselines(rows)
    result = _result(sheet, rows)
    if result.scored and (lacking := [it for it in protocol.metrics if it not in (*result.metrics, "ece")]):
        reporter.note(f"Left out, since the predictions do not say enough: {', '.join(lacking)}.")

    model = ModelRecord(
        name=name, fingerprint=digest(SUBMITTED, name), family=SUBMITTED, architecture="unknown", parameters=0
    )
    with opened(run_folder(output, name, model.fingerprint), model.fingerprint, overwrite) as folder:
        if not overwrite:
            _refuse_loss(folder, sheet.task, rows)
        folder.describe(model, {"knowprobe": __version__})
        folder.commit(sheet.task.name, result, rows)
        return Run(folder.path, folder.record, asked=(sheet.task.name,))


def one_protocol(
    task: str | PathLike[str] | None,
    options: Mapping[str, Any] | None,
    facts: str | PathLike[str] | None = None,
    baseline: str | PathLike[str] | Run | None = None,
    *,
    trusted: bool = False,
) -> Protocol:
    """With `facts`, `task` may choose their negations."""
    plan = Plan.of(
        () if facts else task or (),
        options or {},
        None,
        Reporter(),
        facts=facts,
        baseline=baseline,
        trust_remote_code=trusted,
    )
    found = {protocol.definition.name: protocol for protocol in plan.protocols}
    if facts and task:
        if task not in found:
            raise unknown(f"task of {facts} called", str(task), found)
        return found[str(task)]
    if len(found) > 1 and not facts:
        raise KnowprobeError(f"Name one task with --task: {', '.join(found)}.")
    return plan.protocols[0]


def _seeds(protocol: Protocol, given: Sequence[Path]) -> dict[Path, int | None]:
    if not given:
        raise KnowprobeError("There are no predictions. Give their file with --predictions.")
    if protocol.definition.method != "finetuned":
        if len(given) > 1:
            raise KnowprobeError(f"{protocol.definition.name} has no seeds. Give one file of predictions.")
        return {given[0]: None}
    if repeated := [file for file, count in Counter(map(Path.resolve, given)).items() if count > 1]:
        raise KnowprobeError(f"{repeated[0]} is given twice. Give each seed's own file, once.")
    return {file: seed for seed, file in enumerate(given, start=protocol.options["seed"])}


def _read(protocol: Protocol, data_dir: Path | None, reporter: Reporter) -> Dataset:
    """The training set is part of the protocol, though predictions can be scored without it."""
    try:
        return protocol.read(data_dir)
    except KnowprobeError as error:
        if not protocol.arguments.get("training"):
            raise
        dataset = without_training(protocol).read(data_dir)
        reporter.note(
            f"{error}\nScoring without the training set: the result can be compared only with others that "
            "were scored without it."
        )
        return dataset


def without_training(protocol: Protocol) -> Protocol:
    """The protocol as it reads only the reported split."""
    if not protocol.arguments.get("training"):
        return protocol
    sources = tuple(source for source in protocol.definition.downloads if not source.training)
    definition = protocol.definition.model_copy(update={"sources": sources})
    return replace(protocol, definition=definition, arguments=protocol.arguments | {"training": False})


def _sheet(task: Task, groups: str | Iterable[str] | None, limit: int | None) -> _Sheet:
    subset = subset_of(groups, limit)
    check_groups(subset.groups, {fact.group for fact in task.items.values()})
    if not (items := task.select(subset)):
        raise KnowprobeError(f"Cannot use {task.name}: its data has no usable item.")
    return _Sheet(task, subset, _asked(task, items))


def _asked(task: Task, items: Iterable[str]) -> dict[str, tuple[str, Request | None]]:
    asked: dict[str, tuple[str, Request | None]] = {}
    for item in items:
        requests = submitted.asked(task.protocol.kind, task.items[item], task.dataset)
        asked |= {part_id(item, index, len(requests)): (item, it) for index, it in enumerate(requests)}
    return asked


def _rows(sheet: _Sheet, file: Path, seed: int | None, reporter: Reporter) -> pa.Table:
    task, lines = sheet.task, files.lines_of(file)
    if isinstance(task.kind, Generation) and not files.is_json(lines):
        found = _by_place(sheet, file, lines, reporter)
    else:
        found = _by_id(sheet, file, files.with_ids(file, lines))

    best: dict[str, list[Answer]] = defaultdict(list)
    worst: dict[str, list[Answer]] = defaultdict(list)
    strange: dict[str, tuple[int, Sequence[str]]] = {}
    for key, (item, request) in sheet.asked.items():
        prediction = found[key]
        try:
            high, low = submitted.bounds(prediction.value, task.kind, task.items[item], request, task.dataset)
        except submitted.Misshapen as error:
            raise KnowprobeError(
                f"{file}, line {prediction.line}: the prediction should be {error}."
            ) from error
        except submitted.UnknownLabels as error:
            for label in error.args[0]:
                strange.setdefault(label, (prediction.line, error.args[1]))
            continue
        best[item].append(high)
        worst[item].append(low)
    if strange:
        named = _some([f"{_quoted(label)} (line {line})" for label, (line, _) in strange.items()])
        label, (_, known) = next(iter(strange.items()))
        raise KnowprobeError(
            f"{file} has labels that {task.name} does not: {named}. "
            f"{_advice(label, known)} An empty prediction stands for no answer."
        )

    if empty := sum(found[key].value in (None, "") for key in sheet.asked):
        reporter.note(f"{file}: {empty:,} of {len(sheet.asked):,} predictions are empty.")
    rows = task.rows(best.items(), seed=seed)
    if all(high is low for item in best for high, low in zip(best[item], worst[item], strict=True)):
        return rows
    return _in_common(rows, task.rows(worst.items(), seed=seed))


def _in_common(a: pa.Table, b: pa.Table) -> pa.Table:
    """The cells that are the same in both tables. The others are null."""
    for place, field in enumerate(a.schema):
        if not a[place].equals(b[place]):
            cells = [
                x if x == y else None for x, y in zip(a[place].to_pylist(), b[place].to_pylist(), strict=True)
            ]
            a = a.set_column(place, field, pa.array(cells, field.type))
    return a


def _by_place(sheet: _Sheet, file: Path, lines: files.Lines, reporter: Reporter) -> dict[str, Prediction]:
    """As in CommonGen's official scoring, an item's first line is its prediction."""
    items = sheet.task.items
    if any(line[:16] in items for _, line in lines):
        raise KnowprobeError(f"{file} has ids before its texts. Give the texts alone, or JSON Lines.")
    grouped = files.by_place(file, lines, [len(fact.references) for fact in items.values()])
    if varied := sum(len({text for _, text in group}) > 1 for group in grouped):
        reporter.note(f"{file}: the lines of {varied:,} items differ. The first of each is scored.")
    return {
        item: Prediction(group[0][0], item, group[0][1]) for item, group in zip(items, grouped, strict=True)
    }


def _by_id(sheet: _Sheet, file: Path, predictions: Sequence[Prediction]) -> dict[str, Prediction]:
    task = sheet.task
    own = {fact.source_id: item for item, fact in task.items.items() if fact.source_id}
    found: dict[str, Prediction] = {}
    repeated, others = [], []
    for prediction in predictions:
        key = own.get(prediction.id, prediction.id)
        if key in found:
            repeated.append(prediction)
        elif key in sheet.asked:
            found[key] = prediction
        else:
            others.append(prediction)

    def named(some: Iterable[Prediction]) -> list[str]:
        return [f"{_quoted(it.id)} (line {it.line})" for it in some]

    whole = own.keys() | _asked(task, task.items).keys() if others else set()
    uses_own = not any(prediction.id in sheet.asked for prediction in predictions)
    faults = {
        "missing": [
            _quoted((uses_own and task.items[item].source_id) or key)
            for key, (item, _) in sheet.asked.items()
            if key not in found
        ],
        "unknown": named(it for it in others if it.id not in whole),
        "extra, outside --limit or --groups": named(it for it in others if it.id in whole),
        "repeated": named(repeated),
    }
    if listed := "".join(f"\n  {len(ids):,} {fault}: {_some(ids)}" for fault, ids in faults.items() if ids):
        raise KnowprobeError(
            f"The ids in {file} are not those of {task.name}:{listed}\n"
            "Give one prediction for each line of `knowprobe prompts`, and the same --limit, --groups and "
            "--set to both commands."
        )
    return found


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _advice(label: str, known: Sequence[str]) -> str:
    if nearest := get_close_matches(label[:100], known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(known)}." if len(known) <= 50 else "Keep to the task's own."


def _result(sheet: _Sheet, rows: pa.Table) -> TaskRecord:
    task, count = sheet.task, len({item for item, _ in sheet.asked.values()})
    summary = summarize(rows, task.metrics_of(rows))
    return task.record(sheet.subset, count, summary, precision=SUBMITTED, device="unknown", seconds=0)


def _refuse_loss(folder: Folder, task: Task, rows: pa.Table) -> None:
    """Scoring the same predictions again loses nothing."""
    if task.name not in folder.tasks:
        return
    stored = folder.stored(task.name, stamp(folder.fingerprint, task.protocol_hash, SUBMITTED))
    columns = [name for name in task.schema.names if stored is None or name in stored.column_names]
    if stored is None or stored.select(columns).to_pydict() != rows.select(columns).to_pydict():
        raise KnowprobeError(
            f"{folder.path} holds another result for {task.name}. Use another --name or -o, or --overwrite."
        )
