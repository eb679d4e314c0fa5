"""Files of predictions that were made elsewhere."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from knowprobe.data.files import Row, parse, read_lines
from knowprobe.errors import KnowprobeError

MOST_BYTES = 2**30
_FORMATS = 'JSON Lines such as {"id": "...", "prediction": "..."}'

Lines = Sequence[tuple[int, str]]


@dataclass(frozen=True, slots=True)
class Prediction:
    line: int
    id: str
    value: JsonValue


class _Entry(Row):
    id: str
    prediction: JsonValue


def lines_of(file: Path) -> Lines:
    """With the blank ones, which are empty outputs where a line's place says what it answers."""
    if file.is_file() and file.stat().st_size > MOST_BYTES:
        raise KnowprobeError(f"{file} has more than {MOST_BYTES:,} bytes. Give only ids and predictions.")
    lines = read_lines(file, blank=True, remedy="Check the path after --predictions.")
    if not lines:
        raise KnowprobeError(f"{file} is empty. It should be {_FORMATS}.")
    return lines


def is_json(lines: Lines) -> bool:
    first = next((line for _, line in lines if line), "")
    return bool(re.match(r"""\[?\s*\{\s*(["']|$)|\[$""", first))


def with_ids(file: Path, lines: Lines) -> list[Prediction]:
    """JSON Lines, or a table of id and label."""
    lines = [(number, line) for number, line in lines if line]
    if not is_json(lines):
        return _table(file, lines)
    if lines[0][1][0] == "[" or lines[0][1] == "{":
        raise KnowprobeError(f"{file} is one JSON document. It should be {_FORMATS}, one object a line.")
    entries = ((number, parse(line, _Entry, file, number)) for number, line in lines)
    return [Prediction(number, entry.id.strip(), entry.prediction) for number, entry in entries]


def _table(file: Path, lines: Lines) -> list[Prediction]:
    predictions: list[Prediction] = []
    for number, line in lines:
        # No id holds a separator, though a label may: Cause-Effect(e1,e2).
        found = re.match(r"[^\s,;]*? *([\t,;])|\S+( )", line)
        separator = (found[1] or found[2]) if found else "\t"
        try:
            (cells,) = csv.reader([line.rstrip(separator)], delimiter=separator, skipinitialspace=True)
        except csv.Error as error:
            raise KnowprobeError(
                f"{file}, line {number}: {error}. It should be an id and a label."
            ) from error
        if not cells or (not predictions and cells[0].strip().casefold() == "id"):
            continue
        predictions.append(Prediction(number, cells[0].strip(), separator.join(cells[1:]).strip()))
    if not any(prediction.value for prediction in predictions):
        raise KnowprobeError(f"{file} should have an id and a label on each line, or be {_FORMATS}.")
    return predictions


def by_place(file: Path, lines: Lines, references: Sequence[int]) -> list[list[tuple[int, str]]]:
    """Each item's lines, in a file with a line for each reference or for each item, in the data's order."""
    written = max((number for number, line in lines if line), default=0)
    for counts in ([1] * len(references), [max(1, count) for count in references]):
        # Further blank lines at the end are an editor's.
        if written <= sum(counts) <= len(lines):
            rest = iter(lines)
            return [[next(rest) for _ in range(count)] for count in counts]
    each_reference = f"for each of the {sum(references):,} references or " if any(references) else ""
    raise KnowprobeError(
        f"{file} has {written:,} lines. It needs one {each_reference}for each of the {len(references):,} "
        f"items, in the data's order; or give {_FORMATS}."
    )
