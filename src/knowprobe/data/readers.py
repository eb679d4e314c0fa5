"""The readers, by the names that definitions use. Each takes the data folder, then keyword arguments."""

from collections.abc import Callable
from importlib import import_module

from knowprobe.data.facts import Dataset


def reader(name: str) -> Callable[..., Dataset]:
    """`lama.read_trex` is that function of this package's module `lama`."""
    module, _, function = name.rpartition(".")
    found: Callable[..., Dataset] = getattr(import_module(f"knowprobe.data.{module}"), function)
    return found
