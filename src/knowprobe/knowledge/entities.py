"""The entities that a model or a table of vectors knows, by id and by name."""

from collections.abc import Sequence
from typing import Protocol

# Each entity that a name may stand for, as (row, prior), the likeliest first.
Candidates = tuple[tuple[int, float], ...]


class Entities(Protocol):
    rows: Sequence[int]
    """Those of real entities, without rows such as padding or a mask."""
    has_ids: bool
    """Whether it knows entities by their Wikidata ids."""
    overlapping: bool
    """Whether the model takes every candidate mention and chooses among them itself."""

    def with_id(self, key: str) -> int | None: ...

    def named(self, names: Sequence[str]) -> list[Candidates]:
        """For each name as a text spells it, its candidates, if any."""
