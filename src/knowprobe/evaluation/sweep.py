"""`knowprobe.sweep`: several models on the same tasks."""

import gc
import glob
import sys
import traceback
from collections.abc import Iterable
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

from knowprobe.errors import KnowprobeError
from knowprobe.evaluation.evaluator import Evaluator
from knowprobe.evaluation.model_choice import ModelChoice, step_of
from knowprobe.evaluation.team import Broken, explain
from knowprobe.knowledge.options import KnowledgeOptions
from knowprobe.results.run import Sweep


def sweep(
    models: str | PathLike[str] | Iterable[str | PathLike[str]],
    tasks: str | Iterable[str] | None = None,
    *,
    output: str | PathLike[str] | None = None,
    save: str | PathLike[str] | None = None,
    **arguments: Any,
) -> Sweep:
    """Score one model after another, each into a run folder of its own below `output`.

    A model is a Hub id, a folder, a training run's folder with its `checkpoint-*` folders, or a pattern of
    folders. One that fails is named in the result's `failed`, and the rest go on. The other arguments are
    those of `knowprobe.run`.
    """
    knowledge = KnowledgeOptions.taken_from(arguments)
    loading = {it.name: arguments.pop(it.name) for it in fields(ModelChoice) if it.name in arguments}
    choice = ModelChoice("", knowledge=knowledge, **loading)
    evaluator = Evaluator(
        tasks, device=choice.device, trust_remote_code=choice.trust_remote_code, **arguments
    )
    team, reporter = evaluator.team, evaluator.reporter
    with team.together():
        # A training that is still running may add a checkpoint between two processes' looks.
        chosen = team.from_first(expand(models) if team.first else [])
    evaluator.tasks  # noqa: B018 - a fault in the data is no fault of a model
    runs, failed = [], {}
    for number, model in enumerate(chosen, start=1):
        reporter.note(f"Model {number} of {len(chosen)}: {model}")
        try:
            runs.append(evaluator.score(replace(choice, model=model), output, save, below=True))
        except Broken:
            raise
        except Exception as error:
            failed[model] = explain(error)
            reporter.note(failed[model] if isinstance(error, KnowprobeError) else traceback.format_exc())
            traceback.clear_frames(error.__traceback__)
        _free_memory()
    return Sweep(tuple(runs), failed)


def expand(models: str | PathLike[str] | Iterable[str | PathLike[str]]) -> list[str]:
    """Each model once, with patterns and training runs spelt out, and each run in the order of its steps."""
    given = [models] if isinstance(models, str | PathLike) else list(models)
    if not given or not all(isinstance(model, str | PathLike) for model in given):
        raise KnowprobeError("A sweep takes one or more Hub ids or folders.")
    found = [it for model in given for match in _matches(str(model)) for it in _checkpoints(match) or [match]]
    series = [Path(model).parent if step_of(Path(model)) is not None else model for model in found]
    places = {
        model: (series.index(own), step_of(Path(model)) or 0)
        for model, own in zip(found, series, strict=True)
    }
    return sorted(places, key=places.__getitem__)


def _matches(model: str) -> list[str]:
    path = Path(model).expanduser()
    if "*" not in model or path.exists():
        return [model]
    # `Path.glob` takes no absolute pattern.
    if folders := sorted(found for found in glob.glob(str(path)) if Path(found).is_dir()):  # noqa: PTH207
        return folders
    raise KnowprobeError(f"No folder matches {model}. Check the pattern.")


def _checkpoints(model: str) -> list[str]:
    """Those of a training run's folder, unless it is a model itself."""
    folder = Path(model).expanduser()
    if not model.strip() or any((folder / name).exists() for name in ("config.json", "adapter_config.json")):
        return []
    return [str(it) for it in folder.glob("checkpoint-*") if it.is_dir() and step_of(it) is not None]


def _free_memory() -> None:
    gc.collect()  # A model's parts refer to one another.
    if "torch" in sys.modules:
        from knowprobe.engine.devices import start_afresh

        start_afresh()
