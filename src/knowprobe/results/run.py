"""Reading a run folder."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from knowprobe.errors import KnowprobeError, invalid, unknown
from knowprobe.results import display
from knowprobe.results.record import FORMAT, ModelRecord, RunRecord, TaskRecord

if TYPE_CHECKING:
    import pandas as pd

TEXT_COLUMNS = ("prompt", "gold", "prediction")
STAMP = b"knowprobe"


@dataclass(frozen=True)
class Run:
    """One model's results."""

    path: Path
    record: RunRecord = field(repr=False)
    narrowed: Mapping[str, pa.Table] = field(default_factory=dict, repr=False)
    """The rows of tasks for which less was asked than the folder holds."""
    asked: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """The tasks of the call that gave this run. The folder may hold others too."""

    @property
    def model(self) -> ModelRecord:
        return self.record.model

    @property
    def tasks(self) -> dict[str, TaskRecord]:
        return self.record.tasks

    @property
    def shown(self) -> tuple[str, ...]:
        """The tasks that were asked for, or all those of a folder that was only opened."""
        return self.asked or (*self.tasks, *self.record.unavailable)

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each task and metric."""
        return display.frame([(self.record, self.shown)])

    def _repr_html_(self) -> str:
        return display.of_run(self.record, self.shown).html()

    def task(self, name: str) -> TaskRecord:
        if name not in self.tasks:
            raise unknown(f"result in {self.path} for the task", name, self.tasks)
        return self.tasks[name]

    def rows(self, task: str, columns: Sequence[str] | None = None) -> pa.Table:
        """A task's per-item rows, without their text."""
        result = self.task(task)
        if task in self.narrowed:
            return self.narrowed[task].select(columns) if columns else self.narrowed[task]
        file = rows_file(self.path, task)
        rows = read_table(file, columns)
        if stamp_of(rows) != stamp(self.model.fingerprint, result.protocol, result.precision):
            raise KnowprobeError(f"{file} does not belong to the run.json beside it. Run {task} again.")
        return rows

    def items(self, task: str) -> pa.Table:
        """The rows with `prompt`, `gold` and `prediction`, which are null where `text/` was left behind."""
        rows = self.rows(task)
        return with_text(rows, text_file(self.path, task), stamp_of(rows))

    def digest(self) -> str:
        """A hash of `run.json` and of the rows, by which a board names the runs that it has verified."""
        # As parsed, so that a checkout which changes line ends keeps the hash.
        record = json.dumps(json.loads((self.path / "run.json").read_bytes()), sort_keys=True)
        total = hashlib.sha256(record.encode())
        for task in sorted(self.tasks):
            total.update(hashlib.sha256(rows_file(self.path, task).read_bytes()).digest())
        return total.hexdigest()


@dataclass(frozen=True)
class Sweep:
    """The results of several models."""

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


def load(run: Run | str | PathLike[str]) -> Run:
    """Open a run folder, given the folder or its `run.json`. This needs neither the model nor the data."""
    if isinstance(run, Run):
        return run
    path = Path(run).expanduser()
    file = path if path.name == "run.json" else path / "run.json"
    if not file.is_file():
        inside = sorted(str(found.parent) for found in path.glob("*/run.json"))
        hint = f"Did you mean {inside[0]}?" if inside else "Name a folder that `knowprobe run` wrote."
        raise KnowprobeError(f"{path} is not a run folder: it has no run.json. {hint}")
    try:
        content = json.loads(file.read_bytes())
        if (
            isinstance(content, dict)
            and isinstance(content.get("format"), int)
            and content["format"] > FORMAT
        ):
            raise KnowprobeError(f"{file} has format {content['format']}. Upgrade knowprobe to read it.")
        return Run(file.parent, RunRecord.model_validate(content))
    except ValidationError as error:
        raise invalid(file, error) from error
    except (ValueError, RecursionError) as error:
        raise KnowprobeError(f"{file} is not valid JSON: {error}.") from error


def rows_file(folder: Path, task: str) -> Path:
    return folder / "items" / f"{task}.parquet"


def text_file(folder: Path, task: str) -> Path:
    return folder / "text" / f"{task}.parquet"


def stamp(fingerprint: str, protocol: str, precision: str) -> bytes:
    """What every Parquet file says of itself. Rows with equal stamps can stand in for one another."""
    return f"{fingerprint}-{protocol}-{precision}".encode()


def stamp_of(table: pa.Table) -> bytes | None:
    found: bytes | None = (table.schema.metadata or {}).get(STAMP)
    return found


def read_table(file: Path, columns: Sequence[str] | None = None) -> pa.Table:
    try:
        with pq.ParquetFile(file) as parquet:
            table = parquet.read(columns)
            if missing := set(columns or ()) - set(table.column_names):
                raise KnowprobeError(f"{file} lacks the column '{min(missing)}'. Run the task again.")
            return table.replace_schema_metadata(parquet.schema_arrow.metadata)
    except FileNotFoundError as error:
        raise KnowprobeError(
            f"{file} is missing. Copy the whole run folder, or run the task again."
        ) from error
    except (OSError, pa.ArrowException) as error:
        raise KnowprobeError(f"{file} is damaged ({error}). Run the task again with --overwrite.") from error


def with_text(rows: pa.Table, file: Path, expected: bytes | None) -> pa.Table:
    """Rows joined by id with the text that was stored for them."""
    import pyarrow.compute as pc

    text = read_table(file) if file.is_file() else None
    if text is not None and stamp_of(text) == expected:
        text = text.take(pc.index_in(rows["id"], text["id"].combine_chunks()))
    else:
        text = {name: pa.nulls(len(rows), pa.string()) for name in TEXT_COLUMNS}
    for place, name in enumerate(TEXT_COLUMNS, start=rows.column_names.index("group") + 1):
        rows = rows.add_column(place, name, text[name])
    return rows
