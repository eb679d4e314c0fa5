"""The options that several commands share. Where lm-eval spells one otherwise, both spellings work."""

from pathlib import Path
from typing import Annotated

from typer import Option

_MODEL = "The model"

Model = Annotated[
    str, Option("--model", "-m", metavar="ID_OR_PATH", help="A Hub id, or a checkpoint's folder.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
DataDir = Annotated[
    Path | None,
    Option(
        metavar="DIR", envvar="KNOWPROBE_DATA", help="Your own data folder. Without it, data is downloaded."
    ),
]
Device = Annotated[
    str | None,
    Option(
        metavar="D",
        help="cpu, cuda, cuda:N, mps, or auto to spread over all GPUs. Default: a GPU if there is one.",
        rich_help_panel=_MODEL,
    ),
]
Revision = Annotated[
    str | None, Option(metavar="R", help="A branch, tag or commit on the Hub.", rich_help_panel=_MODEL)
]
BaseModel = Annotated[
    str | None,
    Option(
        metavar="ID_OR_PATH", help="An adapter's base, in place of the one it names.", rich_help_panel=_MODEL
    ),
]
TrustRemoteCode = Annotated[
    bool,
    Option(
        "--trust-remote-code",
        "--trust_remote_code",
        help="Let the checkpoint run its own Python code.",
        rich_help_panel=_MODEL,
    ),
]
