"""A benchmark's CSV, TSV or Parquet file, as checked rows."""

from pathlib import Path

from pydantic import ValidationError

from knowprobe.data.files import R
from knowprobe.data.tables import read_records
from knowprobe.errors import invalid


def read_columns(file: Path, row: type[R]) -> list[R]:
    """The row's fields name the columns."""
    names, rows = list(row.model_fields), []
    for number, record in read_records(file, dict.fromkeys(names, ()), [names]):
        try:
            rows.append(row.model_validate(record))
        except ValidationError as error:
            raise invalid(f"{file}, row {number}", error) from error
    return rows
