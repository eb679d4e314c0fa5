"""Connects to a run's servers, and decides whether a served run is new or continues an interrupted one."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from knowprobe.backends.base import Backend
from knowprobe.backends.journal import Journal
from knowprobe.backends.local import LocalBackend
from knowprobe.backends.server_address import address_of, same_origin
from knowprobe.config import RunConfig
from knowprobe.errors import KnowprobeError
from knowprobe.planning.plan import Plan
from knowprobe.results.files import journal_file
from knowprobe.runner.runner import Runner

if TYPE_CHECKING:
    from knowprobe.backends.server import ServerBackend

# These settings say how to load a model, and so mean nothing to a server.
_LOCAL_ONLY = (
    "tokenizer",
    "revision",
    "loader",
    "precision",
    "batch_size",
    "save",
    "knowledge",
    "inject",
    "entities",
    "wrong_links",
)
_NOT_REPEATED = "The server does not repeat the answers in {}, so all are asked anew."


@contextmanager
def served_model(
    name: Any, config: RunConfig, runner: Runner, *, one_of_many: bool
) -> Iterator["ServerBackend"]:
    """Connect to the model's server, for the duration of the block."""
    local_only = {*_LOCAL_ONLY, *(() if config.judge and not config.judge_base_url else ["device"])}
    for field in fields(config):
        if field.name in local_only and getattr(config, field.name) not in (field.default, [], ()):
            option = field.name.replace("_", "-").replace("entities", "no-entities")
            raise KnowprobeError(f"--{option} is for a local model. Leave it out, or leave out --base-url.")
    with closing(_connect(name, config.base_url or "", config.api_key_env, "--", config, runner)) as backend:
        # llama.cpp answers to any name, so a sweep would score its one model under each.
        if len(listed := list(backend.listed)) == 1 and name not in (
            listed[0],
            listed[0].removesuffix(":latest"),
        ):
            if one_of_many:
                raise KnowprobeError(f"The server has one model, and does not call it {name}.")
            runner.reporter.note(
                f"The server has one model, and does not call it {name}. It answers all the same."
            )
        yield backend


@contextmanager
def found_judge(config: RunConfig, runner: Runner) -> Iterator[Backend | None]:
    """Find the judge that the settings name, if they name one. A local one is not loaded yet."""
    if config.judge is None or isinstance(config.judge, Backend):
        yield config.judge
    elif config.judge_base_url is None:
        yield LocalBackend(
            config.judge, RunConfig(device=config.device, trust_remote_code=config.trust_remote_code)
        )
    else:
        url, shares_key = config.judge_base_url, same_origin(config.judge_base_url, config.base_url or "")
        variable = config.judge_api_key_env or (config.api_key_env if shares_key else None)
        with closing(_connect(config.judge, url, variable, "--judge-", config, runner)) as backend:
            yield backend


def _connect(
    name: Any, url: str, variable: str | None, prefix: str, config: RunConfig, runner: Runner
) -> "ServerBackend":
    if not (isinstance(name, str) and name.strip()):
        raise KnowprobeError(f"With {prefix}base-url, the model is the name that the server knows it by.")
    if runner.processes.size > 1:
        raise KnowprobeError("A server is asked from one process. Use --concurrency in place of a launcher.")
    address = address_of(url, variable, os.environ, prefix)
    if not find_spec("openai"):
        raise KnowprobeError("Asking a server needs the openai package: pip install 'knowprobe[server]'.")
    from knowprobe.backends.server import ServerBackend

    try:
        return ServerBackend(name, address, config, runner.reporter)
    except KnowprobeError as error:
        if prefix == "--":
            raise
        raise KnowprobeError(f"The judge: {error}".replace("--api-key-env", "--judge-api-key-env")) from None


def continue_interrupted(
    backend: "ServerBackend", plan: Plan, config: RunConfig, runner: Runner, *, one_of_many: bool
) -> None:
    """Have the back end continue an interrupted run of this command, if it is still of the same model."""
    path, _ = config.folders(backend.short_name, backend.fingerprint, one_of_many=one_of_many)
    if config.output is not None and not one_of_many:
        _continue_in_named_folder(backend, path, runner, overwrite=config.overwrite)
        return
    signatures = [task.signature for task in plan.tasks]
    # The default folders of one model differ in their last 8 characters.
    for folder in sorted(path.parent.glob(path.name[:-8] + "?" * 8)):
        journal = _interrupted_journal(folder, overwrite=config.overwrite)
        if journal and backend.is_same_command(journal, signatures):
            if backend.resume(journal):
                return
            runner.reporter.note(_NOT_REPEATED.format(folder))


def _continue_in_named_folder(
    backend: "ServerBackend", path: Path, runner: Runner, *, overwrite: bool
) -> None:
    """Continue the run in the folder that `-o` names. Without `overwrite`, refuse to replace its answers."""
    if journal := _interrupted_journal(path, overwrite=overwrite):
        if backend.resume(journal):
            return
        has_items = len(journal.sample) > 1  # The first answer is to the question that every run begins with.
        if has_items and not overwrite:
            raise KnowprobeError(
                f"The server no longer gives the answers of the interrupted run in {path}, so it may have "
                "another model. Serve the earlier one again, or use another -o, or --overwrite."
            )
        runner.reporter.note(_NOT_REPEATED.format(path))
    if (path / "run.json").exists() and not overwrite:
        raise KnowprobeError(
            f"{path} holds a finished run. A server's weights cannot be checked, so nothing is reused or "
            "added. Use another -o, or --overwrite. `knowprobe judge` judges the stored replies."
        )


def _interrupted_journal(folder: Path, *, overwrite: bool) -> Journal | None:
    """Return the journal of an interrupted run. With `overwrite`, only a run that had it too counts."""
    journal = Journal(journal_file(folder, "model"))
    return journal if journal.header and (journal.header["overwrite"] or not overwrite) else None


def mark_finished(folders: Iterable[Path]) -> None:
    """Delete the journals of finished runs, after which nothing in their folders answers for a server."""
    for folder in folders:
        for role in ("model", "judge"):
            journal_file(folder, role).unlink(missing_ok=True)
