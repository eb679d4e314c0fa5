"""Writing a run folder, so that a run that is cut off at any point loses only the batch in hand."""

import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from knowprobe.errors import KnowprobeError
from knowprobe.results.record import RunRecord, TaskRecord
from knowprobe.results.run import (
    STAMP,
    TEXT_COLUMNS,
    read_table,
    rows_file,
    stamp,
    stamp_of,
    text_file,
    with_text,
)

_SECONDS = b"seconds"


@dataclass
class Folder:
    """A run folder that this process holds the lock of. Tables here have their text columns."""

    path: Path
    record: RunRecord

    def stored(self, task: str, wanted: bytes) -> pa.Table | None:
        """The task's finished rows, if they bear the wanted stamp."""
        file = rows_file(self.path, task)
        if task not in self.record.tasks or not file.is_file():
            return None
        rows = read_table(file)
        return with_text(rows, text_file(self.path, task), wanted) if stamp_of(rows) == wanted else None

    def journal(self, task: str, wanted: bytes) -> Iterator[tuple[pa.Table, float]]:
        """The rows of runs that did not finish, each part with the seconds that it took."""
        for file in sorted(self._journal(task, wanted).glob("*.parquet")):
            part = read_table(file)
            yield part, float(part.schema.metadata[_SECONDS])

    def append(self, task: str, mark: bytes, rows: pa.Table, seconds: float) -> None:
        file = self._journal(task, mark) / f"{uuid.uuid4().hex}.parquet"
        _replace({file: _parquet(rows, {_SECONDS: str(seconds).encode()})})

    def commit(self, task: str, result: TaskRecord, rows: pa.Table) -> None:
        """Make the rows the task's result."""
        mark = stamp(self.record.model.fingerprint, result.protocol, result.precision)
        unavailable = {name: why for name, why in self.record.unavailable.items() if name != task}
        self._save(
            self.record.model_copy(
                update={"tasks": {**self.record.tasks, task: result}, "unavailable": unavailable}
            ),
            {
                text_file(self.path, task): _parquet(rows.select(["id", *TEXT_COLUMNS]), {STAMP: mark}),
                rows_file(self.path, task): _parquet(rows.drop_columns(list(TEXT_COLUMNS)), {STAMP: mark}),
            },
        )
        shutil.rmtree(self._journal(task, mark), ignore_errors=True)

    def note_unavailable(self, reasons: Mapping[str, str]) -> None:
        new = {task: why for task, why in reasons.items() if task not in self.record.tasks}
        self._save(self.record.model_copy(update={"unavailable": {**self.record.unavailable, **new}}), {})

    def remove(self, tasks: set[str]) -> None:
        """Delete the rows of tasks that the record does not list."""
        for task in tasks - set(self.record.tasks):
            rows_file(self.path, task).unlink(missing_ok=True)
            text_file(self.path, task).unlink(missing_ok=True)

    def _save(self, record: RunRecord, files: Mapping[Path, bytes]) -> None:
        _replace({**files, self.path / "run.json": record.model_dump_json(indent=1).encode() + b"\n"})
        self.record = record

    def _journal(self, task: str, mark: bytes) -> Path:
        return self.path / "text" / "unfinished" / f"{task}-{mark.decode()}"


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Create the folder, and keep other runs out of it."""
    try:
        (path / "text").mkdir(parents=True, exist_ok=True)
        ignore = path / "text" / ".gitignore"
        if not ignore.exists():
            _replace({ignore: b"# Prompts and answers may be licensed or private.\n*\n"})
        lock = FileLock(path / "text" / ".lock", timeout=0).acquire()
    except Timeout as error:
        raise KnowprobeError(
            f"Another run is writing to {path}. Wait for it, or use -o with another folder."
        ) from error
    except OSError as error:
        raise KnowprobeError(
            f"Cannot write to {path}: {error.strerror}. Use -o with another folder."
        ) from error
    with lock:
        yield


def _parquet(table: pa.Table, metadata: Mapping[bytes, bytes]) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table.replace_schema_metadata(metadata), sink, compression="zstd")
    return bytes(sink.getvalue())


def _replace(files: Mapping[Path, bytes]) -> None:
    """Write every file in full before any takes its place, so that a full disk changes nothing."""
    drafts = {file: file.with_name(f".{file.name}.tmp") for file in files}
    try:
        for file, draft in drafts.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as stream:
                stream.write(files[file])
                stream.flush()
                os.fsync(stream.fileno())
        for file, draft in drafts.items():
            draft.replace(file)
    except OSError as error:
        raise KnowprobeError(
            f"Cannot write {file}: {error.strerror}. Finished work is kept; mend this and run the command again."
        ) from error
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
