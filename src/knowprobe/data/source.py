"""Where a benchmark's files come from."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, StringConstraints, model_validator

# No part starts with a full stop, so the path cannot lead out of its folder on any system.
INNER_PATH = r"^\w[\w.-]*(/\w[\w.-]*)*$"
InnerPath = Annotated[str, StringConstraints(pattern=INNER_PATH)]


class Source(BaseModel):
    """A pinned download: one file, or a zip or tar archive."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    url: str
    sha256: Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]
    into: InnerPath
    """The file's path, or the folder to unpack into, below the data folder."""
    members: re.Pattern[str] | None = None
    """Which files of an archive are used. The pattern's groups, joined by `/`, give the path below `into`."""
    folders: tuple[InnerPath, ...] = ()
    """The folders that an archive makes below `into`, which other sources may share."""
    pins: Literal["download", "members"] = "download"
    """What `sha256` is the digest of. GitHub builds its archives afresh, so only their members are stable."""

    @model_validator(mode="after")
    def _whole_archive(self) -> Self:
        if bool(self.members) != bool(self.folders) or (self.pins == "members" and not self.members):
            raise ValueError("an archive needs both members and folders")
        return self

    @property
    def file_name(self) -> str:
        return PurePosixPath(self.url).name

    @property
    def paths(self) -> tuple[str, ...]:
        """The file or folders that this source provides, below the data folder."""
        return tuple(f"{self.into}/{folder}" for folder in self.folders) or (self.into,)
