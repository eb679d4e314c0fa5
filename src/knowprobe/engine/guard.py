"""`--precision auto`: run in half precision, and again in fp32 whatever was too close to call.

How close that is differs by model and task, so it is measured: whatever is scored twice shows how far half
precision moved the gap between two rivals. The closest calls come first, so the measuring costs little extra.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from knowprobe.engine.network import Network
from knowprobe.engine.reads import Ints

Floats = NDArray[np.float64]

# The closest calls are scored twice whatever their margin: in a task's first chunk, and in later ones.
FIRST_AUDIT, LATER_AUDIT = 96, 12
# With fewer measurements than this, no margin counts as safe.
FEWEST_ERRORS = 32
# The safe margin, in root mean squares of the error.
SAFETY = 3.0


@dataclass
class Guard:
    """The precision of one task."""

    network: Network
    dtype: torch.dtype
    """For the first pass over the next chunk."""
    checks: bool
    errors: list[float] = field(default_factory=list)
    _fast_tokens: int = 0
    _exact_tokens: int = 0
    _rescored: int = 0
    _counted: int = 0

    def __post_init__(self) -> None:
        self._counted = self.network.tokens_run

    def settle(self, margins: Callable[[], Floats], rescore: Callable[[Ints], Floats]) -> None:
        """Score entries again until none that is left could change a decision.

        `margins` says for each entry how far its scores may move without changing one. `rescore` replaces
        the entries' scores with fp32's, and returns the errors that this showed.
        """
        if not self.checks or self.dtype == torch.float32:
            return
        self._fast_tokens += self._tokens_since()
        known = len(self.errors)
        current = np.nan_to_num(margins(), nan=-np.inf)
        done = np.zeros(len(current), dtype=np.bool_)
        close = np.argsort(current, kind="stable")[: FIRST_AUDIT if known < FEWEST_ERRORS else LATER_AUDIT]
        while len(close):
            errors = rescore(close)
            self.errors += errors[np.isfinite(errors)].tolist()
            done[close] = True
            safe = _safe_margin(self.errors)
            if len(own := self.errors[known:]) >= FEWEST_ERRORS:  # This chunk may be the noisiest so far.
                safe = max(safe, SAFETY * _root_mean_square(own))
            close = np.flatnonzero(~(margins() > safe) & ~done)
        self._exact_tokens += self._tokens_since()
        self._rescored += int(done.sum())

        # A CPU multiplies twice as fast in half precision, a GPU many times.
        break_even = 0.4 if self.network.device.type == "cpu" else 0.7
        if self._rescored > 3 * FIRST_AUDIT and self._exact_tokens > break_even * self._fast_tokens:
            self.dtype = torch.float32

    def _tokens_since(self) -> int:
        before, self._counted = self._counted, self.network.tokens_run
        return self._counted - before


def _safe_margin(errors: list[float]) -> float:
    if len(errors) < FEWEST_ERRORS:
        return np.inf
    # The second is the larger where errors have heavy tails.
    return max(SAFETY * _root_mean_square(errors), 1.1 * float(np.quantile(np.abs(errors), 0.99)))


def _root_mean_square(errors: list[float]) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))
