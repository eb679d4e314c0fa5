"""A guard whose choices do not depend on which process runs which chunk.

Chunks go in waves. Each starts from what the waves before it have measured, and never from what another
chunk of its own wave has, so that they may run in any order or all at once.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import mode
from typing import Self, TypeVar

import numpy as np
import torch

from knowprobe.engine.guard import RECENT_ERRORS, Floats, Guard
from knowprobe.engine.reads import Ints

T = TypeVar("T")
# Each wave is this many times as long as the last.
GROWTH = 4


@dataclass
class Lesson:
    """What one chunk has measured."""

    errors: list[float] = field(default_factory=list)
    margins: list[tuple[Floats, int]] = field(default_factory=list)
    fast_tokens: int = 0
    exact_tokens: int = 0
    rescored: int = 0
    pays: bool = True
    """Whether half precision still does."""


@dataclass
class WaveGuard(Guard):
    lesson: Lesson = field(default_factory=Lesson)

    @property
    def measures(self) -> bool:
        return self.checks and self.dtype != torch.float32

    def waves(self, chunks: Sequence[T]) -> Iterator[Sequence[T]]:
        start, length = 0, 1
        while start < len(chunks):
            end = start + length if self.measures else len(chunks)
            yield chunks[start:end]
            start, length = end, length * GROWTH

    def for_chunk(self) -> Self:
        return replace(self, errors=list(self.errors), _recent=self._recent.copy(), lesson=Lesson())

    def settle(
        self, margins: Callable[[], Floats], rescore: Callable[[Ints], Floats], decisions: int
    ) -> None:
        if not self.measures:
            return
        lesson, (fast, exact, rescored) = self.lesson, (self._fast_tokens, self._exact_tokens, self._rescored)

        def noted(close: Ints) -> Floats:
            errors = rescore(close)
            lesson.errors += errors[np.isfinite(errors)].tolist()
            return errors

        super().settle(margins, noted, decisions)
        lesson.margins.append(self._recent[-1])
        lesson.fast_tokens += self._fast_tokens - fast
        lesson.exact_tokens += self._exact_tokens - exact
        lesson.rescored += self._rescored - rescored
        lesson.pays = self.measures

    def learn(self, lessons: Sequence[Lesson]) -> None:
        """From a wave's chunks, in their order."""
        for lesson in lessons:
            self.errors += lesson.errors
            self._recent.extend(lesson.margins)
            self._fast_tokens += lesson.fast_tokens
            self._exact_tokens += lesson.exact_tokens
            self._rescored += lesson.rescored
        del self.errors[:-RECENT_ERRORS]
        if lessons and not mode(lesson.pays for lesson in lessons):
            self.dtype = torch.float32
