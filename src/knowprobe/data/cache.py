"""Where knowprobe keeps what it can make or fetch again."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("KNOWPROBE_CACHE") or user_cache_path("knowprobe")).expanduser()


def write_cached(file: Path, content: str) -> None:
    """Write the file whole or not at all. A cache that cannot be written only costs time."""
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f".{uuid.uuid4().hex}")
        draft.write_text(content, encoding="utf-8")
        draft.replace(file)
