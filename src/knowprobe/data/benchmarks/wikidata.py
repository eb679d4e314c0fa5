"""The Wikidata ids that a benchmark's rows give for their subjects and objects."""

import re
from collections.abc import Hashable, Iterable
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
_ENTITY = re.compile(r"Q\d+")


def wikidata(entity: str | None) -> str | None:
    """The id, if it is one of Wikidata's."""
    return entity if entity and _ENTITY.fullmatch(entity) else None


def agreed_ids(claims: Iterable[tuple[Key, str | None]]) -> dict[Key, str | None]:
    """For each key, the entity that all its rows name. Namesakes make one fact, which then has none."""
    found: dict[Key, str | None] = {}
    for key, claim in claims:
        entity = wikidata(claim)
        found[key] = entity if found.get(key, entity) == entity else None
    return found
