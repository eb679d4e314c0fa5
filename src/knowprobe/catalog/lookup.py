"""From the names that a user types to definitions."""

from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from knowprobe.catalog.definition import Definition
from knowprobe.errors import KnowprobeError, invalid, unknown


@cache
def definitions() -> dict[str, Definition]:
    """Every task that ships with knowprobe, by its full name."""
    families = {
        file: _read_yaml(file)
        for package in ("knowprobe.probes", "knowprobe.tasks")
        for file in sorted(Path(str(files(package))).glob("*/definition.yaml"))
    }
    # A family may use the downloads of another, as those that build on LAMA do.
    downloads = {key: it for family in families.values() for key, it in family.pop("downloads", {}).items()}
    return {
        definition.name: definition
        for file, family in families.items()
        for definition in _variants(file, family, downloads)
    }


def resolve(names: str | Iterable[str]) -> list[Definition]:
    """The tasks that the names stand for, each once. A family stands for its default variants."""
    known = definitions()
    found: dict[str, Definition] = {}
    for name in split_names(names):
        matches = [
            task for task in known.values() if name == task.name or (name == task.family and task.default)
        ]
        if not matches:
            raise unknown("task", name, [*(task.family for task in known.values()), *known])
        found.update((task.name, task) for task in matches)
    if not found:
        raise KnowprobeError("No task was named. `knowprobe tasks` lists them.")
    return list(found.values())


def split_names(names: str | Iterable[str]) -> list[str]:
    """Names given as a list, with commas between them, or both."""
    joined = names if isinstance(names, str) else ",".join(names)
    return [name.strip() for name in joined.split(",") if name.strip()]


def _variants(file: Path, family: dict[str, Any], downloads: dict[str, Any]) -> Iterator[Definition]:
    for variant, fields in family.pop("variants").items():
        name = f"{file.parent.name}.{variant}"
        fields = family | fields
        named = fields.pop("sources", [])
        sources = (
            {split: downloads[key] for split, key in named.items()}
            if isinstance(named, dict)
            else tuple(downloads[key] for key in named)
        )
        try:
            yield Definition(name=name, folder=file.parent, sources=sources, **fields)
        except ValidationError as error:
            raise invalid(f"{file}, variant {variant}", error) from error


def _read_yaml(file: Path) -> Any:
    return yaml.load(file.read_bytes(), yaml.CSafeLoader)
