"""`--precision auto`: run in half precision, and again in fp32 whatever was too close to call.

How close that is differs by model and task, so it is measured: whatever is scored twice shows how far half
precision moved the gap between two rivals. The closest calls come first, so the measuring costs little extra.
"""

from collections import deque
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
# How far back the estimate looks, which keeps its cost from growing with the task.
RECENT_CHUNKS, RECENT_ERRORS = 16, 4096
# The share of decisions that may differ from fp32's by a cautious estimate. The promise is 5e-4.
RISK = 2e-4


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
    _recent: deque[tuple[Floats, int]] = field(default_factory=lambda: deque(maxlen=RECENT_CHUNKS))

    def __post_init__(self) -> None:
        self._counted = self.network.tokens_run

    def settle(
        self, margins: Callable[[], Floats], rescore: Callable[[Ints], Floats], decisions: int
    ) -> None:
        """Score entries again until none that is left is likely to change one of the decisions.

        `margins` says for each entry how far its scores may move without changing one. `rescore` replaces
        the entries' scores with fp32's, and returns the errors that this showed.
        """
        if not self.checks or self.dtype == torch.float32:
            return
        self._fast_tokens += self._tokens_since()
        self._recent.append((margins(), decisions))
        seen, decided = np.concatenate([it[0] for it in self._recent]), sum(it[1] for it in self._recent)
        del self.errors[:-RECENT_ERRORS]
        known, done = len(self.errors), np.zeros(len(self._recent[-1][0]), dtype=np.bool_)
        least = FIRST_AUDIT if known < FEWEST_ERRORS else LATER_AUDIT
        while True:
            # A chunk that is clearly noisier than the task so far goes by its own errors.
            own = self.errors[known:]
            apart = len(own) >= FEWEST_ERRORS and np.std(own) > 1.5 * np.std(self.errors)
            safe = _safe_margin(own if apart else self.errors, seen, decided)
            current = np.nan_to_num(margins(), nan=-np.inf, posinf=np.inf)
            left = np.flatnonzero(~done)
            # Few at a time while few have been measured, since the margin may yet prove smaller.
            most = max(FIRST_AUDIT, int(done.sum()), 4 * known)
            count = min(max(least, (current[left] <= safe).sum()), most)
            close = left[np.argsort(current[left], kind="stable")[:count]]
            if not len(close):
                break
            errors = rescore(close)
            self.errors += errors[np.isfinite(errors)].tolist()
            done[close], least = True, 0
        self._exact_tokens += self._tokens_since()
        self._rescored += int(done.sum())

        # A CPU multiplies twice as fast in half precision, a GPU many times.
        break_even = 0.4 if self.network.device.type == "cpu" else 0.7
        if self._rescored > 3 * FIRST_AUDIT and self._exact_tokens > break_even * self._fast_tokens:
            self.dtype = torch.float32

    def _tokens_since(self) -> int:
        before, self._counted = self._counted, self.network.tokens_run
        return self._counted - before


def _safe_margin(errors: list[float], margins: Floats, decisions: int) -> float:
    """The margin above which the expected share of changed decisions is within RISK."""
    if len(errors) < FEWEST_ERRORS:
        return np.inf
    sizes = np.abs(errors)
    floor, knee = 3 * float(np.sqrt(np.mean(sizes**2))), float(np.quantile(sizes, 0.9))
    if not (sizes > knee).any() or not knee:
        return floor
    # A few inputs are far noisier than the rest, so the top tenth of errors is taken to follow a power law.
    # Its exponent is Hill's estimate plus one standard error.
    top = sizes[sizes > knee]
    tail = float(np.clip(np.log(top / knee).mean() * (1 + len(top) ** -0.5), 0.2, 0.6))
    density = (1 + (margins < floor).sum()) / floor / decisions
    # Half of the errors point the wrong way, and each changes the decisions whose margin it exceeds.
    risk_at_knee = density / 2 * 0.1 * knee * tail / (1 - tail)
    return max(floor, knee * float(risk_at_knee / RISK) ** (tail / (1 - tail)))
