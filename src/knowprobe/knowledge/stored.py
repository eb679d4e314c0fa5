"""Converts big files once, into a folder of the cache that later runs map into memory."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowprobe.data.cache import cache_folder
from knowprobe.data.files import LONGEST_LINE
from knowprobe.errors import KnowprobeError
from knowprobe.hashing import digest


def identity(file: Path) -> str:
    """Changes whenever the file does: no tool can overwrite a file and keep its change time."""
    status = file.stat()
    return digest(str(file.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def converted(kind: str, files: Sequence[Path], write: Callable[[Path], object]) -> Path:
    """The folder that `write` has filled from these files, now or in an earlier run."""
    try:
        folder = cache_folder() / "converted" / f"{kind}-{digest(*map(identity, files))}"
        if folder.is_dir():
            return folder
        from filelock import FileLock

        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = folder.with_suffix(".draft")
        with FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                try:
                    write(draft)
                    draft.rename(folder)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
        return folder
    except OSError as error:
        if error.filename in map(str, files):
            raise KnowprobeError(f"Cannot read {error.filename}: {error.strerror}.") from error
        raise KnowprobeError(
            f"Cannot convert {files[0]} into {cache_folder()}: {error.strerror or error}. "
            "KNOWPROBE_CACHE names another folder."
        ) from error


def mapped(file: Path) -> NDArray[Any]:
    """The array in a .npy file, of which only the parts that are used are read."""
    return np.asarray(np.load(file, mmap_mode="r", allow_pickle=False))


def numbered_lines(file: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, of a file that may be larger than memory."""
    try:
        with file.open(encoding="utf-8-sig") as stream:
            for number, line in enumerate(iter(lambda: stream.readline(LONGEST_LINE), ""), start=1):
                if len(line) == LONGEST_LINE:
                    raise KnowprobeError(f"{file}, line {number}: longer than {LONGEST_LINE:,} characters.")
                if line := line.strip(" \t\n"):
                    yield number, line
    except UnicodeDecodeError as error:
        raise KnowprobeError(f"{file} is not UTF-8 text. Give the table in its text form.") from error
