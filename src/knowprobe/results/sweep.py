"""The results of several models."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from knowprobe.results import display
from knowprobe.results.run import Run

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Sweep:
    runs: tuple[Run, ...]
    failed: dict[str, str] = field(default_factory=dict)
    """The models that have no run, with the reason."""

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each model, task and metric."""
        return display.frame((run.record, run.shown) for run in self.runs)

    def table(self) -> display.Display:
        tasks = dict.fromkeys(task for run in self.runs for task in run.shown)
        return display.of_sweep([run.record for run in self.runs], list(tasks), self.failed)

    def _repr_html_(self) -> str:
        return self.table().html()
