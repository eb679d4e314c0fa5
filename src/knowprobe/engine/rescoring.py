"""Implements `--precision auto`, which runs in 16 bits and then rescores the close calls in fp32.

An entry is one thing that can be rescored, such as a prompt or an option. Its margin is how far its scores
may move before a decision changes. Which margin is safe differs by model and task, so it is measured: each
rescored entry shows how far 16 bits moved the gap between two candidates. The closest calls are rescored
first, so measuring costs little extra.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from statistics import mode
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from knowprobe.engine.devices import has_fast_bf16
from knowprobe.engine.network import Network
from knowprobe.engine.positions import Ints

Floats = NDArray[np.float64]

# This many of the closest calls are always rescored, in a task's first chunk and in each later one.
FIRST_AUDIT, LATER_AUDIT = 96, 12
# With fewer measured errors than this, no margin counts as safe.
FEWEST_ERRORS = 32
# The estimate looks back only this far, which keeps its cost from growing with the task.
RECENT_CHUNKS, RECENT_ERRORS = 16, 4096
# By a cautious estimate, this share of decisions may differ from those of fp32. The docs promise 5e-4.
RISK = 2e-4
# If more than this share of a task's first entries overflow in fp16, the task goes on in bf16.
MOST_OVERFLOWING = 0.1


@dataclass(frozen=True)
class Precision:
    """Holds the number type for a task's next chunk, and the error statistics of its chunks so far."""

    dtype: torch.dtype
    """This is the type of the matmuls in the first pass."""
    rescores: bool = False
    """True if close calls are rescored in fp32."""
    errors: tuple[float, ...] = ()
    """These are the amounts in nats by which the 16-bit pass moved the gaps that were rescored."""
    margins: tuple[tuple[Floats, int], ...] = ()
    """This holds for each recent chunk the margins of its entries and its number of decisions."""
    half_tokens: int = 0
    rescored_tokens: int = 0
    rescored_entries: int = 0

    def plus(self, later: Self) -> Self:
        """Returns these statistics joined with later ones, and with the later number type."""
        return replace(
            later,
            errors=(*self.errors, *later.errors)[-RECENT_ERRORS:],
            margins=(*self.margins, *later.margins)[-RECENT_CHUNKS:],
            half_tokens=self.half_tokens + later.half_tokens,
            rescored_tokens=self.rescored_tokens + later.rescored_tokens,
            rescored_entries=self.rescored_entries + later.rescored_entries,
        )

    def merged(self, measured: Sequence[Self]) -> Self:
        """Returns these statistics plus those of chunks that ran in parallel, and their commonest type."""
        return replace(reduce(type(self).plus, measured, self), dtype=mode(it.dtype for it in measured))


class Rescorer:
    """Runs the close calls of one chunk again in fp32. `measured` has the statistics of this chunk alone."""

    def __init__(self, network: Network, before: Precision) -> None:
        self.network, self.rescores, self._before = network, before.rescores, before
        self.measured, self._counted = Precision(before.dtype, before.rescores), network.tokens_run

    @property
    def dtype(self) -> torch.dtype:
        """The first pass runs in this type, which becomes fp32 once 16 bits plus rescoring cost more."""
        return self.measured.dtype

    def rescore_close_calls(
        self, margins: Callable[[], Floats], rescore: Callable[[Ints], Floats], decisions: int
    ) -> None:
        """Rescores entries in fp32 until none of the others is likely to change a decision.

        Args:
            margins: Returns for each entry how far its scores may move without changing a decision.
            rescore: Replaces these entries' scores with those of fp32, and returns the errors that it saw.
            decisions: How many decisions, such as top answers, depend on the entries.
        """
        if not self.rescores or self.dtype == torch.float32:
            return
        first_pass = Precision(self.dtype, True, (), ((margins(), decisions),), self._tokens_since())
        known = self._before.plus(self.measured).plus(first_pass)
        seen, decided = np.concatenate([it for it, _ in known.margins]), sum(it for _, it in known.margins)
        own, done = list[float](), np.zeros(len(first_pass.margins[0][0]), dtype=np.bool_)
        is_first = len(known.errors) < FEWEST_ERRORS
        least, taken = FIRST_AUDIT if is_first else LATER_AUDIT, list[float]()
        with self.network.passes.keeping_prefixes():
            while True:
                # A chunk that is clearly noisier than the task so far is judged by its own errors.
                every = [*known.errors, *own]
                is_noisier = len(own) >= FEWEST_ERRORS and np.std(own) > 1.5 * np.std(every)
                safe = safe_margin(own if is_noisier else every, seen, decided)
                current = np.nan_to_num(margins(), nan=-np.inf, posinf=np.inf)
                left = np.flatnonzero(~done)
                # Few entries are rescored while few errors are known, since the safe margin may yet shrink.
                most = max(FIRST_AUDIT, int(done.sum()), 4 * len(known.errors))
                count = min(max(least, (current[left] <= safe).sum()), most)
                close = left[np.argsort(current[left], kind="stable")[:count]]
                if not len(close):
                    break
                taken += current[close].tolist()
                errors = rescore(close)
                own += errors[np.isfinite(errors)].tolist()
                done[close], least = True, 0
        tokens, entries = self._tokens_since(), int(done.sum())
        both_passes = replace(first_pass, errors=tuple(own), rescored_tokens=tokens, rescored_entries=entries)
        self.measured = self.measured.plus(both_passes)

        overflows = self.dtype == torch.float16 and (seen > -np.inf).sum() < (1 - MOST_OVERFLOWING) * len(
            seen
        )
        if overflows and not self._before.margins and has_fast_bf16(self.network.device):
            self.measured = Precision(torch.bfloat16, True)  # The errors of fp16 say nothing about bf16.
            return
        # fp32 costs a CPU twice as much as half precision, as do two terms on a GPU.
        break_even = 0.4 if self.network.device.type == "cpu" else 0.5
        total = self._before.plus(self.measured)
        costs_more = total.rescored_tokens > break_even * total.half_tokens
        # The first chunk also rescores safe entries. Only the unsafe ones show what 16 bits will cost.
        needed = tokens * sum(margin <= safe for margin in taken) / max(1, entries)
        is_hopeless = is_first and safe < np.inf and needed > 1.5 * break_even * first_pass.half_tokens
        if is_hopeless or (costs_more and total.rescored_entries > 3 * FIRST_AUDIT):
            self.measured = replace(self.measured, dtype=torch.float32)

    def _tokens_since(self) -> int:
        """Returns how many tokens the network has run since the last call."""
        before, self._counted = self._counted, self.network.tokens_run
        return self._counted - before


def safe_margin(errors: Sequence[float] | Floats, margins: Floats, decisions: int) -> float:
    """Returns the margin above which the expected share of changed decisions is at most RISK."""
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
