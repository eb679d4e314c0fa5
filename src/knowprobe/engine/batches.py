"""Fills batches to a budget of tokens, and shrinks them when memory runs out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size

from knowprobe.engine.reads import Ints
from knowprobe.errors import KnowprobeError


def token_budget(device: torch.device) -> int:
    # On a CPU, a batch whose activations stay in the cache is the fastest.
    return 1024 if device.type == "cpu" else 32768


@dataclass
class Batcher:
    tokens: float
    rows: int | None = None

    @classmethod
    def of(cls, tokens: int, batch_size: int | None) -> Self:
        """A batch size that the user gives takes the budget's place."""
        return cls(float("inf") if batch_size else tokens, batch_size)

    def run(self, widths: Ints, work: Callable[[Ints], None], *, padding: float = 0, extra: int = 0) -> None:
        """Call `work` with the indices of each batch, which it may be given again in halves.

        A row may be narrower than its batch by the share `padding`. It costs `extra` tokens beyond its width.
        """
        order = np.argsort(-widths, kind="stable")
        descending = -widths[order]
        start = 0
        while start < len(order):
            width = int(widths[order[start]])
            alike = int(np.searchsorted(descending, -width * (1 - padding), side="right")) - start
            count = max(1, int(min(alike, self.rows or alike, self.tokens / (width + extra))))
            if self._fits(work, order[start : start + count]):
                start += count
            else:
                self.tokens = count // 2 * (width + extra)
                clear_device_cache(garbage_collection=True)

    @staticmethod
    def _fits(work: Callable[[Ints], None], rows: Ints) -> bool:
        try:
            work(rows)
        except (RuntimeError, MemoryError) as error:
            if not (
                isinstance(error, torch.OutOfMemoryError | MemoryError) or should_reduce_batch_size(error)
            ):
                raise
            if len(rows) == 1:
                raise KnowprobeError(
                    "Out of memory with a batch of one. Free the device, or use --device auto."
                ) from error
            return False
        return True
