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
def refusing(what: object) -> Iterator[None]:
    """The libraries raise every kind of error for a bad checkpoint."""
    try:
        yield
    except KnowprobeError:
        raise
    except torch.OutOfMemoryError as error:
        raise KnowprobeError(
            "The model does not fit on the device. Use --device auto, or --device cpu."
        ) from error
    except Exception as error:
        reason = " ".join(str(error).split())[:300] or type(error).__name__
        raise KnowprobeError(f"Cannot load {what}: {reason}") from error
