"""Keeps the libraries' chatter and tracebacks from the user."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import transformers

from knowprobe.errors import KnowprobeError


@contextmanager
def quiet() -> Iterator[None]:
    """What transformers would warn of is checked here instead."""
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def within_memory() -> Iterator[None]:
    """For what no smaller batch can mend."""
    try:
        yield
    except (torch.OutOfMemoryError, MemoryError) as error:
        raise KnowprobeError(
            "Out of memory. Free the device, or use another. Finished work is kept."
        ) from error


@contextmanager
def refusing(what: object) -> Iterator[None]:
    """The libraries raise every kind of error for a bad checkpoint."""
    try:
        with within_memory():
            yield
    except KnowprobeError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:300] or type(error).__name__
        raise KnowprobeError(f"Cannot load {what}: {reason}") from error
