"""Rows reduced to one line of statistics for each item: the unit that is resampled and paired."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knowprobe.metrics.metric import Floats, Metric


@dataclass(frozen=True)
class Sample:
    """One metric's statistics. The rows of an item, such as a fact's templates, are added up."""

    items: NDArray[np.uint64]
    """The items' ids as numbers, in ascending order."""
    groups: NDArray[np.intp]
    """For each item, its index in `names`."""
    names: tuple[str, ...]
    """The groups that have an item, in sorted order."""
    values: Floats
    """[item, column]: the metric's columns, then the number of rows."""

    @classmethod
    def of(cls, rows: pa.Table, metric: Metric) -> Self:
        """The sample of the rows that were scored."""
        rows = rows.select(["item", "group", *metric.columns]).filter(rows["skipped"].is_null())
        items, first, item_of_row = np.unique(
            as_numbers(rows["item"]), return_index=True, return_inverse=True
        )
        coded = rows["group"].combine_chunks().dictionary_encode()
        names, order = np.unique(np.array(coded.dictionary.to_pylist(), dtype=object), return_inverse=True)
        columns = [_floats(rows[name].combine_chunks()) for name in metric.columns]
        values = _add_up(item_of_row, np.column_stack([*columns, np.ones(len(rows))]), len(items))
        return cls(items, order[_numpy(coded.indices)[first]], tuple(names), values)

    def __len__(self) -> int:
        return len(self.items)

    def take(self, chosen: NDArray[np.bool_] | NDArray[np.intp]) -> Self:
        """The chosen items, without the groups that this leaves empty."""
        present, groups = np.unique(self.groups[chosen], return_inverse=True)
        return type(self)(
            self.items[chosen], groups, tuple(self.names[i] for i in present), self.values[chosen]
        )

    def effective_size(self) -> float:
        """The number of items whose plain mean would be as precise as the mean over these groups."""
        sizes = np.bincount(self.groups)
        return len(sizes) ** 2 / float((1 / sizes).sum())

    def sums(self) -> Floats:
        """[group, column], as `Metric.score` takes them."""
        return _add_up(self.groups, self.values, len(self.names))


def as_numbers(ids: pa.ChunkedArray) -> NDArray[np.uint64]:
    """Ids of 16 hexadecimal digits as integers, which sort and join far faster. `f"{n:016x}"` undoes it."""
    return np.frombuffer(bytes.fromhex("".join(ids.to_pylist())), dtype=">u8").astype(np.uint64)


def _floats(column: pa.Array) -> Floats:
    """[row], or [row, place] for a column of lists that all have one length."""
    if column.type.num_fields and len(column):
        return _floats(column.flatten()).reshape(len(column), -1)
    return _numpy(column.cast(pa.float64())) if len(column) else np.zeros(0)


def _numpy(array: pa.Array) -> NDArray[Any]:
    # `to_numpy` imports pandas where that is installed, which takes longer than a whole gate.
    return np.array(array.to_pylist(), float) if array.null_count else np.from_dlpack(array)


def _add_up(labels: NDArray[np.intp], values: Floats, size: int) -> Floats:
    return np.column_stack([np.bincount(labels, column, size) for column in values.T]).astype(np.float64)
