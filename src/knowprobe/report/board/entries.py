"""The runs on a board, each with a label and a file name of its own."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from knowprobe.errors import KnowprobeError
from knowprobe.results.run import Run, load

RunLike = Run | str | PathLike[str]


@dataclass(frozen=True, eq=False)
class Entry:
    run: Run
    label: str
    slug: str
    verified: bool


def find_runs(places: Iterable[RunLike]) -> list[Run]:
    """The runs named, and those at any depth below the folders named: each once, in a fixed order."""
    found: dict[Path, Run] = {}
    for place in places:
        below = [] if isinstance(place, Run) else _records(Path(place).expanduser())
        for run in map(load, below) if below else [load(place)]:
            found.setdefault(run.path.resolve(), run)
    if not any(run.tasks for run in found.values()):
        raise KnowprobeError(
            "No run with a finished task was given. Name folders that `knowprobe run` wrote."
        )
    return [found[path] for path in sorted(found, key=lambda path: (found[path].model.name.casefold(), path))]


def enter(runs: Sequence[Run], verified: Collection[str]) -> list[Entry]:
    """Runs of one model's name are told apart by their folders."""
    uses = Counter(run.model.name for run in runs)
    names = [
        f"{run.model.name} ({run.path.resolve().name})" if uses[run.model.name] > 1 else run.model.name
        for run in runs
    ]
    labels = _numbered(names, " #")
    return [
        Entry(run, label, slug, bool(verified) and run.digest() in verified)
        for run, label, slug in zip(runs, labels, slugs(labels), strict=True)
    ]


def slugs(names: Iterable[str]) -> list[str]:
    """Distinct names that are safe as files and in addresses, also where the file system ignores case."""
    plain = (re.sub(r"[^a-z0-9._]+", "-", name.lower())[:80].strip("-._") for name in names)
    return _numbered((name or "unnamed" for name in plain), "-")


def _records(folder: Path) -> list[Path]:
    # The second pattern finds runs that are links, which the first does not follow.
    return sorted({*folder.glob("**/run.json"), *folder.glob("**/*/run.json")})


def _numbered(names: Iterable[str], joint: str) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        unique, number = name, 1
        while unique in taken:
            number += 1
            unique = f"{name}{joint}{number}"
        taken[unique] = None
    return list(taken)
