"""Notes and progress bars, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn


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


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
