"""Reading the gate's and the board's TOML files."""

import tomllib
from pathlib import Path
from typing import Any

from knowprobe.errors import KnowprobeError

_MOST_CHARACTERS = 2**20


def read_toml(file: Path) -> dict[str, Any]:
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(_MOST_CHARACTERS + 1)
        if len(text) > _MOST_CHARACTERS:
            raise KnowprobeError(f"{file} is larger than 1 MB. Check that it is the TOML file you meant.")
        return tomllib.loads(text)
    except OSError as error:
        raise KnowprobeError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise KnowprobeError(f"{file} is not valid TOML in UTF-8: {error}.") from error
