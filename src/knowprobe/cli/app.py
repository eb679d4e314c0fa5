"""Defines the `knowprobe` command. It exits with 0 on success, 1 for a regression and 2 for an error."""

import errno
import sys
import traceback
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from knowprobe import __version__
from knowprobe.cli import data, export, inspecting, reports, run, submitting
from knowprobe.cli.console import err, output_error, protect_streams
from knowprobe.errors import KnowprobeError

_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EPIPE)


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Run the chosen command, and turn a truncated file or a failed write into a `KnowprobeError`.

        Typer would exit with status 1 for both, which here means a regression.
        """
        try:
            return super().invoke(ctx)
        except EOFError as error:
            raise KnowprobeError(f"A file ends too early: {error}. Copy or download it again.") from error
        except OSError as error:
            if error.errno in _CANNOT_WRITE:
                raise KnowprobeError(_cannot_write(error.filename or "a file", error)) from error
            raise


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="rich",
    context_settings={"help_option_names": ["-h", "--help"]},
)
_PANELS: dict[str, list[Callable[..., None]]] = {
    "Measure": [run.run, run.ask, inspecting.tasks, inspecting.items, submitting.prompts, submitting.score],
    "Judge and publish": [
        run.judge,
        reports.compare,
        reports.gate,
        inspecting.verify,
        reports.leaderboard,
        export.export,
    ],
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
    """Run the command line, and turn every error into a message and exit status 2."""
    protect_streams()
    try:
        app()
    except KnowprobeError as error:
        _fail(str(error))
    except Exception:
        # Python's own status for a crash is 1, which a pipeline would take for a regression.
        traceback.print_exc()
        sys.exit(2)
    finally:
        if cut_short := output_error():
            _fail(_cannot_write("standard output", cut_short))


def _cannot_write(where: str, error: OSError) -> str:
    return (
        f"Cannot write {where}: {error.strerror}. Finished work is kept; fix this and run the command again."
    )


def _fail(message: str) -> None:
    err.print(f"Error: {message}", style="red", soft_wrap=True)
    sys.exit(2)
