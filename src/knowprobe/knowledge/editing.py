"""Puts tags and added words into a text, and moves its mentions along."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from knowprobe.requests import Mention


class Place(IntEnum):
    """The order of what meets at one character. A mention keeps its own tags, and nothing else, inside it."""

    CLOSING = 0
    MENTION_END = 1
    BETWEEN = 2
    MENTION_START = 3
    OPENING = 4


@dataclass(frozen=True, slots=True)
class Edit:
    at: int
    place: Place
    text: str
    dropped: int = 0
    """How many of the following characters it replaces."""


def edited(
    text: str, edits: Iterable[Edit], mentions: Sequence[Mention] = ()
) -> tuple[str, tuple[Mention, ...]]:
    bounds = [(it.start, Place.MENTION_START) for it in mentions] + [
        (it.end, Place.MENTION_END) for it in mentions
    ]
    moved, result, done = {}, "", 0
    for edit in sorted([*edits, *(Edit(*bound, "") for bound in bounds)], key=lambda it: (it.at, it.place)):
        result += text[done : edit.at] + edit.text
        moved[edit.at, edit.place] = len(result)
        done = max(done, edit.at + edit.dropped)
    return result + text[done:], tuple(
        replace(it, start=moved[it.start, Place.MENTION_START], end=moved[it.end, Place.MENTION_END])
        for it in mentions
    )
