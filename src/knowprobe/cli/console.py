"""Results go to standard output; progress and notes go to standard error."""

from rich import box
from rich.console import Console
from rich.table import Table

# Without markup or emoji codes, users' text such as "[MASK]" stays text.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def table(*columns: str, title: str | None = None) -> Table:
    """A column whose name ends in ">" is aligned to the right. Cells are folded, never cut."""
    result = Table(
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
        title=title,
        title_justify="left",
        title_style="bold",
    )
    for name in columns:
        result.add_column(
            name.removesuffix(">"), justify="right" if name.endswith(">") else "left", overflow="fold"
        )
    return result
