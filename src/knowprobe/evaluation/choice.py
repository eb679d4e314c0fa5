"""Which model to score and how to load it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from knowprobe.errors import KnowprobeError
from knowprobe.evaluation.arguments import check_count
from knowprobe.models.checkpoint import Checkpoint, locate
from knowprobe.results.record import ModelRecord

if TYPE_CHECKING:
    from knowprobe.models.in_memory import InMemory
    from knowprobe.models.model import Model


@dataclass(frozen=True)
class ModelChoice:
    model: Any
    """A Hub id, a folder or a loaded model."""
    tokenizer: Any = None
    revision: str | None = None
    base_model: str | None = None
    device: str | None = None
    batch_size: int | None = None
    trust_remote_code: bool = False
    in_training: tuple[str, int] | None = None
    """The series and step of a loaded model."""

    def __post_init__(self) -> None:
        check_count("batch size", self.batch_size)
        if self.is_loaded and (self.device or self.revision or self.base_model):
            raise KnowprobeError("A loaded model runs as it is. Leave out device, revision and base_model.")
        if not self.is_loaded and self.tokenizer is not None:
            raise KnowprobeError("tokenizer= goes with a loaded model. A checkpoint brings its own.")

    @property
    def is_loaded(self) -> bool:
        return not isinstance(self.model, str | PathLike)

    @cached_property
    def checkpoint(self) -> "Checkpoint | InMemory":
        """Locate the model. For one in files, this needs no torch."""
        if not self.is_loaded:
            return locate(self.model, self.revision, self.base_model)
        from knowprobe.models.in_memory import InMemory

        return InMemory(self.model, self.tokenizer)

    @property
    def name(self) -> str:
        return "{}/step-{}".format(*self.in_training) if self.in_training else self.checkpoint.name

    @property
    def fingerprint(self) -> str:
        return self.checkpoint.fingerprint

    @property
    def identity(self) -> str:
        """What processes must agree on. Saving a loaded model changes its config in the saving one alone."""
        return self.fingerprint if isinstance(self.checkpoint, Checkpoint) else self.checkpoint.weights_digest

    @property
    def position(self) -> dict[str, Any]:
        """The record's `series` and `step`, if the model is a checkpoint of a training run."""
        series, step = self.in_training or (None, None)
        folder = self.checkpoint.folder
        if folder and (step := step_of(folder.resolve())) is not None:
            series = folder.resolve().parent.name
        elif found := re.match(r"step[-_]?(\d+)\b", self.revision or ""):  # As Pythia and OLMo name theirs.
            series, step = self.checkpoint.name, int(found[1])
        return {"series": series, "step": step} if series else {}

    @contextmanager
    def loaded(self) -> "Iterator[Model]":
        if isinstance(self.checkpoint, Checkpoint):
            from knowprobe.models.loading import load_model

            yield load_model(
                self.checkpoint,
                device=self.device,
                batch_size=self.batch_size,
                trust_remote_code=self.trust_remote_code,
            )
        else:
            with self.checkpoint.opened(self.batch_size) as model:
                yield model

    def record(self, model: "Model") -> ModelRecord:
        return ModelRecord(
            name=self.name,
            fingerprint=self.fingerprint,
            family=model.family,
            architecture=model.architecture,
            parameters=model.parameters,
            revision=self.checkpoint.revision,
            quantization=self.checkpoint.quantization,
            **self.position,
        )


def step_of(folder: Path) -> int | None:
    """The step of a folder that `Trainer` has named."""
    found = re.fullmatch(r"checkpoint-(\d+)", folder.name)
    return int(found[1]) if found else None
