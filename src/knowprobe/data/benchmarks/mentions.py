"""Helps the readers to make facts of sentences with entity mentions, and to check their Wikidata ids."""

import re
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from knowprobe.data.facts import Fact
from knowprobe.errors import KnowprobeError
from knowprobe.requests import Mention

_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}
_BRACKET = re.compile("|".join(_BRACKETS))
# A bracket is this many characters shorter than its token.
_SHORTER = 4
_ENTITY = re.compile(r"Q\d+")

Key = TypeVar("Key", bound=Hashable)


def labelled_sentence(
    where: str,
    text: str,
    mentions: Sequence[Mention],
    labels: Iterable[str],
    source_id: str | None = None,
    links: Sequence[Mention] | None = None,
) -> Fact:
    """Return the sentence as a fact with these mentions and labels. `where` names its row in errors.

    Penn Treebank tokens such as -LRB- become brackets, and the offsets of mentions and links move with them.
    """
    for mention in mentions:
        if not _lies_in(text, mention):
            raise KnowprobeError(
                f"{where}: there is no mention from character {mention.start} to {mention.end} of its "
                f"{len(text)}. Correct the row, or fetch the file again."
            )
    # A link whose span lies outside the text is dropped, and the row is kept.
    is_linked = links is not None
    links = [link for link in links or () if link.entity and _lies_in(text, link)]
    if ends := [bracket.end() for bracket in _BRACKET.finditer(text)]:

        def moved(offset: int, inside: int) -> int:
            before = bisect_right(ends, offset)
            if before < len(ends) and offset >= ends[before] - _SHORTER:
                offset = ends[before] - _SHORTER - 1 + inside
            return offset - _SHORTER * before

        mentions, links = (
            [replace(it, start=moved(it.start, 0), end=moved(it.end, 1)) for it in part]
            for part in (mentions, links)
        )
        text = _BRACKET.sub(lambda bracket: _BRACKETS[bracket[0]], text)
    gold = tuple(sorted(set(labels)))
    return Fact(
        "all",
        text[mentions[0].start : mentions[0].end],
        ", ".join(gold),
        (text,),
        mentions=tuple(mentions),
        labels=gold,
        source_id=source_id,
        links=tuple(links) if is_linked else None,
    )


def clustered_by_sentence(facts: Iterable[Fact]) -> list[Fact]:
    """Return the facts with their sentence as their cluster, for data with several items in a sentence."""
    return [replace(fact, cluster=fact.prompts[0]) for fact in facts]


def _lies_in(text: str, mention: Mention) -> bool:
    return 0 <= mention.start < mention.end <= len(text) and bool(text[mention.start : mention.end].strip())


def token_mention(
    where: str, tokens: Sequence[str], first: int, last: int, entity: str | None = None
) -> Mention:
    """Return the mention from token `first` to `last`, inclusive, in the tokens joined by spaces."""
    if not 0 <= first <= last < len(tokens):
        raise KnowprobeError(
            f"{where}: there is no mention from token {first} to {last} of its {len(tokens)}. "
            "Correct the row, or fetch the file again."
        )
    start = sum(map(len, tokens[:first])) + first
    return Mention(start, start + len(" ".join(tokens[first : last + 1])), wikidata_id(entity))


def check_labels(file: Path, facts: list[Fact], classes: Sequence[str]) -> list[Fact]:
    """Return the facts, or raise if one has a label that is not among the benchmark's classes."""
    if strange := {label for fact in facts for label in fact.labels} - set(classes):
        raise KnowprobeError(
            f"{file} has the label '{min(strange)}', which is not among the benchmark's {len(classes)}. "
            "Use the file as its makers released it."
        )
    return facts


def wikidata_id(entity: str | None) -> str | None:
    """Return the id if it is a Wikidata entity's, such as Q42, and otherwise None."""
    return entity if entity and _ENTITY.fullmatch(entity) else None


def agreed_ids(claims: Iterable[tuple[Key, str | None]]) -> dict[Key, str | None]:
    """Map each key to the Wikidata id that all its rows give, or to None if they disagree."""
    found: dict[Key, str | None] = {}
    for key, claim in claims:
        entity = wikidata_id(claim)
        found[key] = entity if found.get(key, entity) == entity else None
    return found
