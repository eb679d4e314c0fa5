"""Downloads a benchmark's sources into a data folder.

A download is verified and unpacked in a temporary folder, and each of its paths is then renamed into place.
So a path that exists is complete, even if the process that made it was killed.
"""

import codecs
import hashlib
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from knowprobe.data.archives import DAMAGED, Members, members_of
from knowprobe.data.cache import cache_folder
from knowprobe.data.files import NoData
from knowprobe.data.source import INNER_PATH, Source
from knowprobe.errors import KnowprobeError

MAX_UNPACKED_BYTES = 4 * 2**30
# A download fails if its server is silent for this long. By default, pooch 1.8.0 would wait for ever.
TIMEOUT_SECONDS = 30


class _WrongFile(Exception):
    """A downloaded file does not match its pinned checksum, or cannot be unpacked safely."""


def locate(sources: Sequence[Source], data_dir: Path | None) -> Path:
    """Return the folder that holds the sources' files, or raise `NoData`.

    The user's `data_dir` is only checked. Without one, missing files are downloaded into the cache.
    """
    folder = cache_folder() / "data" if data_dir is None else data_dir.expanduser()
    for source in sources:
        if source.by_hand and (lacking := _missing(source, folder)):
            raise NoData(
                f"The data folder {folder} lacks {', '.join(lacking)}, which knowprobe cannot download. "
                f"Go to {source.addresses} and {source.by_hand} in {folder / source.into}.",
                f"its data has to be fetched by hand, from {source.addresses}",
            )
    if data_dir is None:
        for source in sources:
            fetch(source, folder)
        return folder
    needed = [source for source in sources if not source.optional]
    if absent := [source for source in needed if len(_missing(source, folder)) == len(source.paths)]:
        places = "".join(
            f"\n  {', '.join(str(folder / path) for path in source.paths)}"
            f"\n    {'unpacked ' if source.members else ''}from {source.url}"
            for source in absent
        )
        raise NoData(
            f"The data folder {folder} lacks:{places}\n"
            "Put it there by hand, or let `knowprobe data fetch` do so with the same tasks and --data-dir.",
            f"the data folder lacks {', '.join(path for source in absent for path in source.paths)}",
        )
    return folder


def present(source: Source, folder: Path) -> bool:
    """Return whether the folder has every path of the source."""
    return not _missing(source, folder)


def fetch(source: Source, folder: Path) -> bool:
    """Download the source's paths that the folder lacks, and return whether there were any."""
    folder = folder.expanduser()
    if source.by_hand or present(source, folder):
        return False
    from filelock import FileLock

    work = folder / ".knowprobe-unpacking"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".knowprobe-lock"):
            if present(source, folder):  # Another process held the lock and has fetched it.
                return False
            shutil.rmtree(work, ignore_errors=True)  # A killed process may have left it.
            work.mkdir()
            try:
                _install(source, folder, work)
            finally:
                shutil.rmtree(work, ignore_errors=True)
    except OSError as error:
        raise KnowprobeError(
            f"Could not store {source.url} in {folder}: {_cause(error)}. "
            "Make room there, or choose a folder that can be written with --data-dir or KNOWPROBE_CACHE."
        ) from error
    return True


def members_digest(folder: Path) -> str:
    """Return the SHA-256 of the `sha256sum` listing of the folder's files, with CRLF read as LF."""
    files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
    total = hashlib.sha256()
    for name, file in sorted(files.items()):
        content = file.read_bytes().replace(b"\r\n", b"\n")
        total.update(f"{hashlib.sha256(content).hexdigest()}  {name}\n".encode())
    return total.hexdigest()


def _lines_digest(file: Path) -> str:
    """Return the SHA-256 of the file's lines that are not blank, each stripped and ended by LF."""
    lines = (line.strip() for line in file.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines())
    return hashlib.sha256(b"".join(line + b"\n" for line in lines if line)).hexdigest()


def _missing(source: Source, folder: Path) -> list[str]:
    """Return the source's paths that are absent or are empty folders."""
    try:
        return [path for path in source.paths if not _filled(folder / path)]
    except OSError as error:
        raise KnowprobeError(f"Could not read {error.filename}: {_cause(error)}.") from error


def _filled(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists()


def _install(source: Source, folder: Path, work: Path) -> None:
    by_hand = folder / "downloads" / source.file_name
    remedy = f"Download it by other means, save it as {by_hand} and try again."
    file = by_hand if by_hand.exists() else work / "download"
    if file != by_hand:
        try:
            _download(source, file)
        except OSError as error:
            message = f"Could not download {source.url}: {_cause(error)}. {remedy}"
            raise NoData(message, f"{source.url} could not be downloaded") from error
    staged = work / "data"
    try:
        _stage(source, file, staged)
    except (_WrongFile, *DAMAGED) as error:
        what = f"{by_hand} is not the file of" if file == by_hand else "A wrong file came from"
        raise KnowprobeError(f"{what} {source.url}: {error}. {remedy}") from error
    for path in _missing(source, folder):
        target = folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.is_dir():
            target.rmdir()
        (staged / path).rename(target)


def _download(source: Source, file: Path) -> None:
    print(f"Downloading {source.url}", file=sys.stderr)
    if hub := source.on_hub:
        from huggingface_hub import hf_hub_download

        try:
            found = hf_hub_download(
                hub[1], hub[3], repo_type="dataset", revision=hub[2], local_dir=file.parent
            )
        except Exception as error:  # The Hub library's errors and its HTTP client's have no common base.
            raise OSError(None, str(error).partition("\n")[0].rstrip(".")) from error
        Path(found).rename(file)
        return
    import pooch

    save = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=2**16, timeout=TIMEOUT_SECONDS)
    save(source.url, str(file), None)


def _stage(source: Source, file: Path, staged: Path) -> None:
    """Verify the file, and lay it out below `staged` as it will be in the data folder."""
    if source.pins == "download" and source.sha256:
        with file.open("rb") as content:
            _verify("its SHA-256", hashlib.file_digest(content, "sha256").hexdigest(), source)
    if source.pins == "lines":
        _verify("the digest of its lines", _lines_digest(file), source)
    target = staged / source.into
    target.parent.mkdir(parents=True)
    if source.members is None:
        shutil.copyfile(file, target)
        return
    _unpack(members_of(file, is_zip=source.url.endswith(".zip")), source.members, target)
    if source.pins == "members":
        _verify("the digest of its members", members_digest(target), source)
    if missing := _missing(source, staged):
        raise _WrongFile(f"it has nothing for {missing[0]}")


def _verify(what: str, digest: str, source: Source) -> None:
    if digest != source.sha256:
        raise _WrongFile(f"{what} is {digest}, not {source.sha256}")


def _unpack(files: Members, members: re.Pattern[str], target: Path) -> None:
    """Write the chosen members as plain files, whatever links, modes and owners the archive gives them."""
    unpacked = 0
    for name, size, content in files:
        if not (match := members.fullmatch(name.removeprefix("./"))):
            continue
        path = "/".join(match.groups())
        if not re.fullmatch(INNER_PATH, path):
            raise _WrongFile(f"its member {name!r} has an unsafe name")
        unpacked += size
        if unpacked > MAX_UNPACKED_BYTES:
            raise _WrongFile(f"it unpacks to more than {MAX_UNPACKED_BYTES:,} bytes")
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        with (target / path).open("wb") as copy:
            shutil.copyfileobj(content, copy)


def _cause(error: BaseException) -> str:
    """Return the operating system's message, such as "Connection refused", from a chain of errors."""
    if words := getattr(error, "strerror", None):
        return str(words)
    return _cause(error.__context__) if error.__context__ else str(error)
