"""Notes and progress bars, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

# Seconds: before a first estimate is worth anything, between estimates, and of work not worth one.
_WARM_UP, _LOG_EVERY, _SHORT = 3, 120, 20


class Reporter:
    def __init__(self, *, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False)

    def note(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    @contextmanager
    def bar(self, name: str, total: float) -> Iterator[Callable[[float], None]]:
        """Gives the function that advances the bar. A log gets no bar."""
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
        )
        visible = not self._console.quiet and (self._console.is_terminal or self._console.is_jupyter)
        with Progress(
            *columns, console=self._console, transient=True, disable=not visible, refresh_per_second=2
        ) as bars:
            bar = bars.add_task(name, total=total)
            yield lambda amount: bars.advance(bar, amount)

    @contextmanager
    def timed_bar(self, name: str) -> Iterator[Callable[[float], None]]:
        """A bar from 0 to 1, with a forecast of its own."""
        forecast = Forecast(1, self)
        with self.bar(name, 1) as advance:

            def both(share: float) -> None:
                advance(share)
                forecast.add(share)

            yield both


class Forecast:
    """Says early how long the work will take, and again now and then, for those who read a log."""

    def __init__(self, total: float, reporter: Reporter) -> None:
        self._total, self._reporter = total, reporter
        self._done, self._started, self._next = 0.0, time.perf_counter(), float(_WARM_UP)

    def add(self, amount: float) -> None:
        self._done += amount
        seconds = time.perf_counter() - self._started
        remaining = (self._total - self._done) * seconds / max(self._done, 1e-9)
        if seconds >= self._next and remaining > _SHORT:
            self._reporter.note(f"{self._done / self._total:.0%} done, about {duration(remaining)} to go.")
            self._next = seconds + _LOG_EVERY


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
