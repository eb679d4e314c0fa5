"""Methods that score a checkpoint with a task's head and train nothing. A unit is a block of inputs."""

from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

import pyarrow as pa
from pydantic import Field

from knowprobe.hashing import digest
from knowprobe.methods.base import Job, Markers, MaxLength, Method
from knowprobe.results.record import Tuning

if TYPE_CHECKING:
    from knowprobe.training.task_model import TaskModel


class Untrained(Method):
    """Scores a new head without training it, which is meaningful for a graph's bi-encoder."""

    max_length: MaxLength

    def check(self, job: Job) -> None:
        from knowprobe.training.task_model import Workload

        for note in self._task_model(job).check(Workload(job.facts)):
            job.runner.reporter.note(f"{job.task.name}: {note}")

    def run(self, job: Job) -> tuple[pa.Table, tuple[Tuning, ...]]:
        folder = job.runner.folder and job.runner.folder / f"predictions-{digest(job.items)}"
        with replace(job.runner, folder=folder).progress(job.task.name) as runner:
            task_model = self._task_model(job)
            dtype = task_model.dtype_for(job.backend.precision)
            return job.all_rows(task_model.predict(job.facts, runner, dtype)), ()

    def _task_model(self, job: Job) -> "TaskModel":
        from knowprobe.training.task_model import task_model_for

        model = job.backend.local_model()
        with model.own_random_state():
            task_model = task_model_for(job.task, model)
            self._set_head(task_model)
        return task_model.eval()

    def _set_head(self, task_model: "TaskModel") -> None:
        task_model.init_head()


class OwnHead(Untrained):
    """Scores the checkpoint's own head: that of a transformers class, or one that `--save` wrote."""

    max_length: MaxLength = 512
    markers: Markers = Field(default_factory=list)

    setting: ClassVar = "fine-tuned"

    def _set_head(self, task_model: "TaskModel") -> None:
        task_model.load_head()
