"""Results go to standard output; progress and notes go to standard error."""

from rich.console import Console

# Without markup or emoji codes, users' text such as "[MASK]" stays text.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)
