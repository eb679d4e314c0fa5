"""Unpacks a downloaded archive into the cache, once."""

import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from knowprobe.data.download import _zip_files
from knowprobe.errors import KnowprobeError
from knowprobe.knowledge.stored import converted
from knowprobe.models.keplm.pickles import holds_weights

# Far above any release: the largest, ERNIE's kg_embed, has three files and some 5 GB.
MOST_FILES, MOST_BYTES = 10_000, 2**36
_ENDINGS = (".tar.gz", ".tar.bz2", ".tar.xz", ".tgz", ".tar", ".zip")
_DAMAGED = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError)


def stem(file: Path) -> str:
    return next((file.name.removesuffix(end) for end in _ENDINGS if file.name.endswith(end)), file.name)


def unpacked(path: Path) -> Path:
    """The folder with an archive's files. Any other path stays as it is."""
    if not path.is_file() or holds_weights(path):
        return path
    with path.open("rb") as stream:
        start = stream.read(262)
    if not (start.startswith((b"\x1f\x8b", b"PK\x03\x04", b"BZh9", b"\xfd7zXZ")) or start[257:] == b"ustar"):
        return path
    folder = converted("archive", [path], lambda draft: _unpack(path, draft, start.startswith(b"PK")))
    inside = list(folder.iterdir())
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder


def _tar_files(file: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    with tarfile.open(file) as archive:
        for member in archive:
            if member.isfile() and (content := archive.extractfile(member)):
                yield member.name, member.size, content
        # gzip's checksum follows the archive's padding, and is tested only once that is read.
        archive.fileobj.read(2**24)


def _unpack(archive: Path, folder: Path, is_zip: bool) -> None:
    """Only plain files are written, so no link can lead outside."""
    total = 0
    try:
        for count, (name, size, content) in enumerate((_zip_files if is_zip else _tar_files)(archive), 1):
            if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
                raise KnowprobeError(f"{archive} would write outside its folder: {name!r}. Do not use it.")
            total += size
            if count > MOST_FILES or total > MOST_BYTES:
                raise KnowprobeError(
                    f"{archive} holds more than {MOST_FILES:,} files or {MOST_BYTES >> 30} GiB. "
                    "Unpack it yourself, and give the folder."
                )
            target = folder / PurePosixPath(name)
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as copy:
                shutil.copyfileobj(content, copy, 2**20)
    except (*_DAMAGED, RuntimeError) as error:
        raise KnowprobeError(
            f"{archive} is cut off or damaged, or is no tar or zip archive. Download it again, or unpack it."
        ) from error
