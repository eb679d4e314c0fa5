"""`knowprobe.prompts` and `knowprobe.score`, which evaluate a system that runs elsewhere."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from knowprobe import garbage_collection
from knowprobe.backends.predictions import Predictions
from knowprobe.catalog.lookup import Names
from knowprobe.config import PathName, RunConfig
from knowprobe.data.facts import Dataset
from knowprobe.errors import KnowprobeError, check_names, unknown
from knowprobe.evaluation.evaluate import evaluate
from knowprobe.kinds import submitted
from knowprobe.planning.plan import Plan, data_folder, make_task, requested_tasks
from knowprobe.planning.protocol import Protocol
from knowprobe.planning.task import Task
from knowprobe.results.run import Run
from knowprobe.runner.progress import Reporter
from knowprobe.runner.runner import Runner


def prompts(task: PathName | None = None, **arguments: Any) -> Iterator[dict[str, Any]]:
    """List a task's questions without their answers, for a system that runs elsewhere.

    Args:
        task: One task, or its YAML file. With `facts`, this may choose one of their tasks.
        **arguments: `facts`, `columns`, `baseline`, `data_dir`, `groups`, `limit` and `options`, as for
            `knowprobe.run`. Give `score` the same.

    Yields:
        For each prediction that is needed, its `id`, `prompt`, `group` and whatever else the task gives.
    """
    config = RunConfig(trust_remote_code=True, **arguments)
    protocol = _one_protocol(task, config)
    # No metric is computed, so none of their code is loaded.
    protocol = replace(protocol, definition=protocol.definition.model_copy(update={"metrics": ()}))
    found = _task(
        protocol, protocol.without_training().read(data_folder(config.data_dir)), config, Reporter()
    )
    for key, (item, request) in found.questions(found.asked).items():
        fact = found.items[item]
        names = {"id": key} | ({"item": item} if item != key else {})
        names |= {"source_id": fact.source_id} if fact.source_id else {}
        yield names | {"group": fact.group} | submitted.question(found.kind, fact, request, found.dataset)


@garbage_collection.paused()
def score(task: PathName | None = None, predictions: Names = (), name: str = "", **arguments: Any) -> Run:
    """Score predictions that were made elsewhere, and store the results in a run folder.

    Args:
        task: As for `knowprobe.prompts`.
        predictions: A file with a prediction for each of the questions, or one such file for each seed.
        name: What tables call the system.
        **arguments: Those of `knowprobe.prompts`, and `output`, `overwrite`, `quiet` and `trust_remote_code`
            as for `knowprobe.run`.

    Returns:
        The run, with the task's scores.
    """
    if not name.strip():
        raise KnowprobeError("The name is empty. Give the system's name with --name.")
    config = RunConfig(**arguments)
    protocol, reporter = _one_protocol(task, config), Reporter(quiet=config.quiet)
    given = [predictions] if isinstance(predictions, str | PathLike) else predictions
    seeds = _seeds(protocol, [Path(file).expanduser() for file in given])
    found = _task(protocol, _read(protocol, data_folder(config.data_dir), reporter), config, reporter)
    backend = Predictions(name, found, seeds, reporter)
    run = evaluate(backend, Plan((found,), (found.name,)), config, Runner(reporter=reporter))
    result = run.task(found.name)
    if result.scored and (lacking := [it for it in protocol.metrics if it not in (*result.metrics, "ece")]):
        reporter.note(f"Left out, since the predictions do not say enough: {', '.join(lacking)}.")
    return run


def _one_protocol(task: PathName | None, config: RunConfig) -> Protocol:
    requested = requested_tasks(replace(config, tasks=() if config.facts else task or ()))
    found = {protocol.definition.name: protocol for _, protocol in requested}
    if config.facts and task:
        if task not in found:
            raise unknown("task of --facts called", str(task), found)
        return found[str(task)]
    if len(found) > 1 and (not config.facts or sum(choice.named for choice, _ in requested) > 1):
        raise KnowprobeError(f"Name one task with --task: {', '.join(found)}.")
    return requested[0][1]


def _task(protocol: Protocol, dataset: Dataset, config: RunConfig, reporter: Reporter) -> Task:
    task = replace(make_task(protocol, dataset, reporter), subset=config.subset)
    check_names(config.subset.groups, {fact.group for fact in task.items.values()})
    if not task.asked:
        raise KnowprobeError(f"Cannot use {task.name}: its data has no usable item.")
    return task


def _seeds(protocol: Protocol, given: Sequence[Path]) -> dict[Path, int | None]:
    """Return the seed that each file of predictions stands for. Only a fine-tuned task has seeds."""
    if not given:
        raise KnowprobeError("There are no predictions. Give their file with --predictions.")
    if not protocol.method.retrains:
        if len(given) > 1:
            raise KnowprobeError(f"{protocol.definition.name} has no seeds. Give one file of predictions.")
        return {given[0]: None}
    if repeated := [file for file, count in Counter(map(Path.resolve, given)).items() if count > 1]:
        raise KnowprobeError(f"{repeated[0]} is given twice. Give each seed's own file, once.")
    return {file: seed for seed, file in enumerate(given, start=protocol.options["seed"])}


def _read(protocol: Protocol, data_dir: Path | None, reporter: Reporter) -> Dataset:
    """Read the task's data. If only the training set is missing, go on without it, under another protocol."""
    try:
        return protocol.read(data_dir)
    except KnowprobeError as error:
        if not protocol.arguments.get("training"):
            raise
        dataset = protocol.without_training().read(data_dir)
        reporter.note(
            f"{error}\nScoring without the training set: the result can be compared only with others that "
            "were scored without it."
        )
        return dataset
