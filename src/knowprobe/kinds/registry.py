"""The kinds, by the names that definitions use."""

import pkgutil
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points

import knowprobe.kinds
from knowprobe.kinds.kind import Kind
from knowprobe.plugins import optional


@cache
def kinds() -> dict[str, type[Kind]]:
    """Every class in this package that gives itself a `name`, and those of plug-ins."""
    modules = (
        import_module(f"knowprobe.kinds.{it.name}") for it in pkgutil.iter_modules(knowprobe.kinds.__path__)
    )
    known = _named(found for module in modules for found in vars(module).values())
    for point in entry_points(group="knowprobe.kinds"):
        with optional(point):
            added = _named([point.load()])
            if not added or added.keys() & known.keys():
                raise ValueError("it should be a subclass of Kind with a `name` that is not taken")
            known |= added
    return known


def _named(things: Iterable[object]) -> dict[str, type[Kind]]:
    return {
        it.name: it for it in things if isinstance(it, type) and issubclass(it, Kind) and "name" in vars(it)
    }
