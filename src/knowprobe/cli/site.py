"""`knowprobe leaderboard`."""

from pathlib import Path
from typing import Annotated

import typer

from knowprobe.cli.console import out


def leaderboard(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN_OR_FOLDER...", help="Run folders, or folders that hold them.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", "--output_path", metavar="SITE", help="The site's folder.")
    ],
    config: Annotated[
        Path | None,
        typer.Option(metavar="board.toml", help="Fixes the title, the suite and which runs are ranked."),
    ] = None,
    show_prompts: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TASKS", help="Also publish sample prompts of these tasks, whose data may be private."
        ),
    ] = None,
) -> None:
    """Build a static leaderboard site from run folders."""
    from knowprobe.report import site

    out.print(str(site.leaderboard(runs, output, config, show_prompts=show_prompts or ())), soft_wrap=True)
