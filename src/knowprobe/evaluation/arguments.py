"""What `run`, `prompts` and `score` make of the arguments that they share."""

import re
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from knowprobe.catalog.lookup import split_names
from knowprobe.errors import KnowprobeError, unknown
from knowprobe.results.record import Subset


def check_count(name: str, number: int | None) -> None:
    if number is not None and (not isinstance(number, int) or number < 1):
        raise KnowprobeError(f"The {name} is {number}. Give a whole number from 1.")


def subset_of(groups: str | Iterable[str] | None, limit: int | None) -> Subset:
    """`--groups` and `--limit`."""
    check_count("limit", limit)
    return Subset(limit=limit, groups=tuple(sorted(set(split_names(groups or ())))) or None)


def check_groups(wanted: Iterable[str] | None, known: set[str], what: str = "group") -> None:
    if stray := set(wanted or ()) - known:
        raise unknown(what, min(stray), sorted(known))


def run_folder(output: str | PathLike[str] | None, name: str, fingerprint: str) -> Path:
    """The folder that was asked for, or the default one."""
    slug = re.sub(r"[^\w.-]+", "_", name)[:100]
    return Path(output).expanduser() if output else Path("results") / f"{slug}-{fingerprint[:8]}"
