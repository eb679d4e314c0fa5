"""The kinds, by the names that definitions use."""

import pkgutil
from functools import cache
from importlib import import_module

import knowprobe.kinds
from knowprobe.kinds.kind import Kind


@cache
def kinds() -> dict[str, type[Kind]]:
    """Every class in this package that gives itself a `name`."""
    modules = (
        import_module(f"knowprobe.kinds.{it.name}") for it in pkgutil.iter_modules(knowprobe.kinds.__path__)
    )
    return {
        found.name: found
        for module in modules
        for found in vars(module).values()
        if isinstance(found, type) and issubclass(found, Kind) and "name" in vars(found)
    }
