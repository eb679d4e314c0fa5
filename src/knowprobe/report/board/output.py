"""Writing a site into a folder that may also hold the user's own files."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from knowprobe.errors import KnowprobeError

MANIFEST = ".knowprobe-site"


def write_site(folder: Path, files: Mapping[str, str]) -> None:
    """Write the files, and delete those of the last build that are gone. No other file is touched."""
    try:
        manifest = _inside(folder, MANIFEST)
        listed = manifest.read_text(encoding="utf-8", errors="replace") if manifest.exists() else ""
        earlier = {name: _inside(folder, name) for name in listed.splitlines() if name}
        targets = {name: _inside(folder, name) for name in files}
        for name, target in targets.items():
            if name not in earlier and target.exists():
                raise KnowprobeError(
                    f"{target} was not written by an earlier build, so it is not replaced. "
                    "Move it away, or use -o with another folder."
                )
        folder.mkdir(parents=True, exist_ok=True)
        # Listed before they are written, so that the next build owns what an interrupted one leaves.
        _list(manifest, {*earlier, *files})
        for name, target in targets.items():
            target.parent.mkdir(exist_ok=True)
            target.write_text(files[name], encoding="utf-8", errors="backslashreplace", newline="")
        for name in earlier.keys() - files.keys():
            earlier[name].unlink(missing_ok=True)
        _list(manifest, files)
    except OSError as error:
        raise KnowprobeError(
            f"Cannot write {error.filename or folder}: {error.strerror}. "
            "Mend this, or use -o with another folder."
        ) from error


def _inside(folder: Path, name: str) -> Path:
    path = folder / name
    if path.is_symlink() or not path.resolve().is_relative_to(folder.resolve()):
        raise KnowprobeError(f"{path} is a link or lies outside {folder}. Use -o with an empty folder.")
    return path


def _list(manifest: Path, names: Iterable[str]) -> None:
    draft = _inside(manifest.parent, f"{MANIFEST}.tmp")
    draft.write_text("".join(f"{name}\n" for name in sorted(names)), encoding="utf-8")
    draft.replace(manifest)
