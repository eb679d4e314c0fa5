"""Runs a plan's tasks on one back end and stores the results. To follow a run, start reading here."""

import gc
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from textwrap import indent

from knowprobe import __version__
from knowprobe.backends.base import Backend
from knowprobe.config import RunConfig
from knowprobe.errors import Unavailable
from knowprobe.evaluation.judging import judge_replies
from knowprobe.evaluation.served import found_judge, mark_finished
from knowprobe.methods import METHODS
from knowprobe.methods.base import Job
from knowprobe.methods.finetuning import check_saving
from knowprobe.planning.plan import Plan, make_plan, requested_tasks
from knowprobe.planning.task import Task
from knowprobe.results.files import workspace
from knowprobe.results.folder import RunFolder, open_folder
from knowprobe.results.record import HALF_PRECISIONS, RunRecord
from knowprobe.results.run import Run
from knowprobe.results.wording import duration
from knowprobe.runner.processes import ProcessGroup, join_launch
from knowprobe.runner.progress import Reporter
from knowprobe.runner.runner import Runner
from knowprobe.runner.store import ReplyStore, ResultStore


class Evaluator:
    """Checks the tasks' names and options at once, and reads their data once for any number of back ends."""

    def __init__(self, config: RunConfig) -> None:
        self.config = config
        processes = join_launch() if config.distributed else ProcessGroup()
        self.runner = Runner(processes, Reporter(quiet=config.quiet or not processes.is_main_process))
        with processes.failing_together():
            self._requested = requested_tasks(config)

    @cached_property
    def plan(self) -> Plan:
        """The tasks with their data, which is read when this property is first used."""
        with self.runner.processes.failing_together(), self.runner.processes.main_process_first():
            return make_plan(self._requested, self.config, self.runner.reporter)


def evaluate(
    backend: Backend, plan: Plan, config: RunConfig, runner: Runner, *, one_of_many: bool = False
) -> Run:
    """Have the back end answer the items that its run folder lacks. Every process has to make this call.

    Only the main process opens the folder, and so only it has a `ResultStore` for each task.
    """
    processes = runner.processes
    with processes.failing_together(), found_judge(config, runner) as judge:
        if judge:
            plan = plan.judged_by(judge.as_judge())
        processes.check_equal(
            {
                "version of knowprobe": __version__,
                "model": backend.identity,
                "tasks or data": [(task.name, task.signature, task.subset) for task in plan.tasks],
                "options": (backend.precision, [task.protocol.changes for task in plan.tasks]),
            }
        )
        fingerprint = processes.broadcast(backend.fingerprint)
        path, save = config.folders(backend.short_name, fingerprint, one_of_many=one_of_many)
        is_main = processes.is_main_process
        with open_folder(path, fingerprint, config.overwrite) if is_main else nullcontext() as folder:
            stores = _open_stores(folder, plan, backend, config, save, runner.reporter) if folder else {}
            unfinished = processes.broadcast(
                {name: (it.items_to_answer, it.stamp) for name, it in stores.items() if not it.is_finished}
            )
            tasks = {task.name: task.unjudged or task for task in plan.tasks}
            record = folder.record if folder else None
            jobs = [
                Job(tasks[name], items, backend, replace(runner, folder=workspace(path, name, stamp)), save)
                for name, (items, stamp) in unfinished.items()
            ]
            if jobs:
                signatures = [task.signature for task in tasks.values()]
                with backend.keeping_answers(path, "model", signatures), backend.loaded(runner.reporter):
                    plan = plan.without(_unavailable(jobs), runner.reporter)
                    record = (
                        _run_jobs([job for job in jobs if job.task.name not in plan.unavailable], stores)
                        or record
                    )
            if judge:
                if jobs and backend.source_folder:
                    free_memory()
                judged = {task.name: task for task in plan.tasks if task.unjudged}
                replies = {name: it for name in judged if isinstance(it := stores.get(name), ReplyStore)}
                stores |= judge_replies(judge, judged, replies, record, path, runner)
            run = processes.broadcast(folder and _finish(folder, plan, backend, stores, runner.reporter))
            if folder and not (one_of_many and backend.is_served):  # A sweep marks its runs at its end.
                mark_finished([path])
        if not is_main:  # This process may have written training checkpoints to another machine's disk.
            for name, (_, stamp) in unfinished.items():
                shutil.rmtree(workspace(path, name, stamp), ignore_errors=True)
    assert run
    return run


def free_memory() -> None:
    """Free the memory of a model that is no longer used, before the next one is loaded."""
    gc.collect()  # A model's parts refer to one another, so reference counting does not free them.
    if "torch" in sys.modules:
        from knowprobe.engine.devices import reset_memory

        reset_memory()


def _open_stores(
    folder: RunFolder, plan: Plan, backend: Backend, config: RunConfig, save: Path | None, reporter: Reporter
) -> dict[str, ResultStore]:
    """Open a result store for each task, and tell the user which stored rows are reused."""

    def precision(task: Task) -> str:
        is_ignored = backend.precision in HALF_PRECISIONS and not task.method.takes_half_precision
        return "auto" if is_ignored else backend.precision

    stores = {
        task.name: (ReplyStore if task.unjudged else ResultStore)(
            folder, task, precision(task), overwrite=config.overwrite, reuse=backend.is_reproducible
        )
        for task in plan.tasks
    }
    for name, store in stores.items():
        for note in store.notes():
            reporter.note(f"{name}: {note}")
    if save:
        check_saving(save, list(stores.values()), backend.source_folder, config.overwrite)
    return stores


def _unavailable(jobs: Sequence[Job]) -> dict[str, str]:
    """Return the reason for each task that the back end cannot do."""
    reasons = {}
    for job in jobs:
        try:
            job.method.check(job)
        except Unavailable as error:
            reasons[job.task.name] = str(error)
    return reasons


def _run_jobs(jobs: Sequence[Job], stores: Mapping[str, ResultStore]) -> RunRecord | None:
    """Run the jobs method by method, and commit each task once it has all its rows.

    The returned record names the model and the libraries' versions. It is None if there are no jobs.
    """
    if not jobs:
        return None
    backend, runner = jobs[0].backend, jobs[0].runner

    def record() -> RunRecord:
        return RunRecord(model=backend.describe(), versions={"knowprobe": __version__} | backend.versions())

    def commit_if_complete(name: str) -> None:
        if (store := stores.get(name)) and store.is_whole:
            backend.check_unchanged()
            store.commit(record(), backend.machine())
            if backend.is_timed:
                runner.reporter.note(f"{name}: done in {duration(store.seconds)}")

    for job in jobs:
        if job.task.definition.origin and (text := job.method.first_input(job)):
            runner.reporter.note(
                f"{job.task.name}: the model reads the first item as\n{indent(text, '  | ', bool)}"
            )
        commit_if_complete(job.task.name)
    runner.stopwatch.lap()
    for method in METHODS.values():
        if own := [job for job in jobs if job.items and type(job.method) is method]:
            for finished in method.run_all(own):
                if store := stores.get(finished.task):
                    store.add(finished.rows, finished.seconds * backend.is_timed, finished.tuning)
                commit_if_complete(finished.task)
    return record()


def _finish(
    folder: RunFolder, plan: Plan, backend: Backend, stores: Mapping[str, ResultStore], reporter: Reporter
) -> Run:
    """Return the run with the part of each task that was asked for, which may be less than the folder has."""
    for store in stores.values():
        if store.is_finished and folder.record:
            store.commit(folder.record)  # The data may have changed around rows that were all reused.
    record = folder.annotate(plan.unavailable, backend.position)
    parts = {name: part for name, store in stores.items() if (part := store.asked_part())}
    for name in parts:
        reporter.note(
            f"{name}: the folder keeps its fuller result. What follows is the part that was asked for."
        )
    tasks = record.tasks | {name: result for name, (result, _) in parts.items()}
    rows = {name: rows for name, (_, rows) in parts.items()}
    return Run(folder.path, record.model_copy(update={"tasks": tasks}), rows, plan.names)
