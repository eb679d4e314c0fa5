"""Fine-tunes a copy of the whole model with a new head. A unit is one trial: a seed and a learning rate."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import pyarrow as pa
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from knowprobe.atomic import replacing
from knowprobe.data.facts import Fact
from knowprobe.errors import KnowprobeError, Unavailable
from knowprobe.hashing import digest
from knowprobe.methods.base import (
    Job,
    Markers,
    MaxLength,
    Method,
    TrainLimit,
    as_list,
    check_training_set,
    hold_out_tenth,
    training_facts,
)
from knowprobe.results.record import Tuning
from knowprobe.runner.progress import Advance
from knowprobe.runner.runner import Runner, Unit
from knowprobe.runner.store import ResultStore

if TYPE_CHECKING:
    from knowprobe.training.loop import Trial

# These are the facts for training, and those for validation.
_Splits = tuple[list[Fact], list[Fact]]


def _as_numbers(value: Any) -> Any:
    return as_list(value.strip("[]") if isinstance(value, str) else value)


class FineTuning(Method):
    """Trains the model on the task's training set once for each seed, and evaluates each trained copy."""

    max_length: MaxLength = 512
    markers: Markers = Field(default_factory=list)
    train_limit: TrainLimit
    epochs: PositiveInt
    lr: Annotated[
        list[Annotated[float, Field(gt=0, lt=1)]], BeforeValidator(_as_numbers), Field(min_length=1)
    ]
    """The learning rates to try. The one with the best validation score is used for all seeds."""
    batch: PositiveInt
    warmup: Annotated[float, Field(ge=0, lt=1)]
    """The share of the steps over which the learning rate rises, before it decays linearly."""
    seed: NonNegativeInt
    seeds: Annotated[int, Field(ge=1, le=100)]
    """The number of seeds, which are counted up from `seed`."""

    setting: ClassVar = "fine-tuned"
    retrains: ClassVar = True

    @property
    def all_seeds(self) -> range:
        return range(self.seed, self.seed + self.seeds)

    def check(self, job: Job) -> None:
        from knowprobe.training.task_model import Workload, task_model_for

        model = job.backend.local_model()
        task_model = task_model_for(job.task, model)
        check_training_set(job, self.train_limit)
        if model.quantised or model.is_spread:
            raise Unavailable("a model that is quantised or spread over devices cannot be fine-tuned")
        workload = Workload(job.facts, *self._splits(job), self.epochs, len(self.lr) + self.seeds - 1)
        for note in task_model.check(workload):
            job.runner.reporter.note(f"{job.task.name}: {note}")

    def run(self, job: Job) -> tuple[pa.Table, tuple[Tuning, ...]]:
        """Train with every learning rate on the first seed, and with the best of them on the other seeds."""
        from knowprobe.training.loop import Trial

        splits, trials = self._splits(job), [Trial(self.seed, lr) for lr in dict.fromkeys(self.lr)]
        tried: list[pa.Table] = []
        if len(trials) > 1:
            # A model is saved only if it beats those before it, so with saving the rates are tried in turn.
            for some in [[trial] for trial in trials] if job.save else [trials]:
                tried += self._run_trials(job, splits, some, max(map(_validation_score, tried), default=None))
        best = [max(tried, key=_validation_score)] if tried else []
        lr = _tuning(best[0]).chosen["lr"] if best else self.lr[0]
        tables = best + self._run_trials(
            job, splits, [Trial(seed, lr) for seed in self.all_seeds[len(best) :]]
        )
        return pa.concat_tables(tables), tuple(map(_tuning, tables))

    def _splits(self, job: Job) -> _Splits:
        """Return the training and validation facts, which are the same for every seed.

        If a learning rate has to be chosen and the data has no held-out split, a tenth of the training set
        serves.
        """
        dataset = job.task.dataset
        training, held_out = (
            training_facts(it, self.train_limit) for it in (dataset.train, dataset.held_out)
        )
        return hold_out_tenth(training) if len(self.lr) > 1 and not held_out else (training, held_out)

    def _run_trials(
        self, job: Job, splits: _Splits, trials: Sequence["Trial"], score_to_beat: float | None = None
    ) -> list[pa.Table]:
        """Run the trials, and return each one's rows. A checkpoint is deleted once its rows are stored.

        With `--save`, a model is saved only if its validation score is above `score_to_beat`.
        """
        assert job.runner.folder
        folders = [job.runner.folder / f"seed{trial.seed}-lr{trial.lr}" for trial in trials]
        units = [
            Unit(
                partial(self._run_trial, job, splits, trial, folder, score_to_beat),
                f"{folder.name}-{digest(job.items, str(job.save))}",
            )
            for trial, folder in zip(trials, folders, strict=True)
        ]
        tables = []
        for folder, table in zip(folders, job.runner.map(units), strict=True):
            tables.append(table)
            shutil.rmtree(folder, ignore_errors=True)
        return tables

    def _run_trial(
        self, job: Job, splits: _Splits, trial: "Trial", folder: Path, score_to_beat: float | None, _: Advance
    ) -> pa.Table:
        """Train a model or resume its training, and return its rows with its `Tuning` in their metadata."""
        from knowprobe.training.loop import fine_tune

        runner = Runner(reporter=job.runner.reporter, folder=folder / f"predictions-{digest(job.items)}")
        title = f"{job.task.name}, seed {trial.seed}, lr {trial.lr:g}"
        model, is_mixed = job.backend.local_model(), job.backend.precision != "fp32"
        with model.own_random_state(), model.within_training_memory():
            task_model, tuning = fine_tune(
                model,
                job.task,
                self,
                trial,
                *splits,
                folder,
                runner.reporter,
                title,
                mixed_precision=is_mixed,
            )
            if job.save and (score_to_beat is None or (tuning.held_out or 0) > score_to_beat):
                target = _saved_model(job.save, job.task.name, trial.seed)
                with _saving(target), replacing(target) as draft:
                    task_model.save(draft)
            with runner.progress(f"{title}: answering") as predicting:
                dtype = task_model.dtype_for(job.backend.precision)
                rows = job.all_rows(task_model.predict(job.facts, predicting, dtype), trial.seed)
        return rows.replace_schema_metadata({"tuning": tuning.model_dump_json()})


def check_saving(save: Path, stores: Sequence[ResultStore], source: Path | None, overwrite: bool) -> None:
    """Refuse, before any training, a `--save` that would fail or would replace a model such as `source`."""
    tuned = [(store, method) for store in stores if isinstance(method := store.task.method, FineTuning)]
    if not tuned:
        raise KnowprobeError("--save keeps fine-tuned models, and none of these tasks fine-tunes.")
    for store, method in tuned:
        if store.is_finished:
            raise KnowprobeError(
                f"The run folder has {store.task.name} already, so there is no model to save. "
                "Add --overwrite to train again."
            )
        # This marks the models as this run's own, which it may replace after an interruption.
        claim = store.workspace / f"saving-{digest(str(save.resolve()))}"
        for target in (_saved_model(save, store.task.name, seed) for seed in method.all_seeds):
            if source and source.resolve().is_relative_to(target.resolve()):
                raise KnowprobeError(
                    f"--save would replace the model that is being tuned, {target}. Use another folder."
                )
            if target.exists() and not (overwrite or claim.exists()):
                raise KnowprobeError(f"{target} exists. Use --save with another folder, or --overwrite.")
        with _saving(save):
            save.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=save).close()
            claim.mkdir(parents=True, exist_ok=True)


def _saved_model(save: Path, task: str, seed: int) -> Path:
    return save / f"{task}-seed{seed}"


@contextmanager
def _saving(path: Path) -> Iterator[None]:
    from safetensors import SafetensorError

    try:
        yield
    except (OSError, SafetensorError) as error:
        reason = getattr(error, "strerror", error)
        raise KnowprobeError(f"Cannot save a model to {path}: {reason}.") from error


def _tuning(rows: pa.Table) -> Tuning:
    """Return the hyperparameters and the validation score that a trial's rows have in their metadata."""
    return Tuning.model_validate_json(rows.schema.metadata[b"tuning"])


def _validation_score(rows: pa.Table) -> float:
    return _tuning(rows).held_out or 0.0
