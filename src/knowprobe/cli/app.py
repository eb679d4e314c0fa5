"""The `knowprobe` command. Exit status: 0 fine, 1 a regression, 2 could not do it."""

import io
import sys
import traceback
from collections.abc import Callable
from typing import Annotated

import typer

from knowprobe import __version__
from knowprobe.cli import data, inspecting, judging, run, site, submitting
from knowprobe.cli.console import err
from knowprobe.errors import KnowprobeError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="rich",
    context_settings={"help_option_names": ["-h", "--help"]},
)
_PANELS: dict[str, list[Callable[..., None]]] = {
    "Measure": [run.run, run.ask, inspecting.tasks, inspecting.items, submitting.prompts, submitting.score],
    "Judge and publish": [judging.compare, judging.gate, inspecting.verify, site.leaderboard, judging.export],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(data.app, name="data", rich_help_panel="Measure")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"knowprobe {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Measure what a language model knows."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe's encoding may lack a subject's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except KnowprobeError as error:
        err.print(f"Error: {error}", style="red", soft_wrap=True)
        sys.exit(2)
    except Exception:
        # Python's own status for a crash is 1, which a pipeline would take for a regression.
        traceback.print_exc()
        sys.exit(2)
