"""Where a benchmark's files come from."""

from pydantic import BaseModel, ConfigDict


class Source(BaseModel):
    """A pinned download: one file, or an archive."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    url: str
    sha256: str
    into: str
    """The file's path, or the folder to unpack into, below the data folder."""
