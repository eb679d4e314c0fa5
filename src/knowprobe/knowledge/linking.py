"""Links a text's mentions to entities: by the data's own ids, or else by their names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from knowprobe.data.facts import Fact
from knowprobe.hashing import digest
from knowprobe.knowledge.entities import Candidates, Entities
from knowprobe.knowledge.matching import Match, apart, last_occurrence, matches
from knowprobe.requests import Mention


@dataclass(frozen=True)
class Scene:
    """A text that a model is about to read, and what its fact says of it."""

    text: str
    fact: Fact
    mentions: tuple[Mention, ...]
    """What the text is about: the subject, the task's mentions, or else the text as a whole."""
    is_linked: bool = False
    """Whether the data has linked all that is to be linked."""

    @classmethod
    def of(cls, text: str, fact: Fact) -> Self:
        if text == fact.prompts[0] and (fact.mentions or fact.links):
            linked = fact.links is not None or any(mention.entity for mention in fact.mentions)
            own = {(it.start, it.end): it for it in (*fact.mentions, *(fact.links or ()))}
            return cls(text, fact, tuple(own.values()), linked)
        subject = fact.subject.strip()
        if (start := last_occurrence(subject, text)) is not None:
            return cls(text, fact, (Mention(start, start + len(subject), fact.entity),), bool(fact.entity))
        # A probe that hides the subject must not get it back through its knowledge.
        hidden = last_occurrence(subject, fact.prompts[0]) is not None
        return cls(text, fact, () if hidden else (Mention(0, len(text)),))

    @property
    def lines(self) -> tuple[int, int]:
        """Where the lines with the mentions begin and end. Solved examples before them are left alone."""
        start, end = min(it.start for it in self.mentions), max(it.end for it in self.mentions)
        stop = self.text.find("\n", end)
        return self.text.rfind("\n", 0, start) + 1, len(self.text) if stop < 0 else stop

    @property
    def answers(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.fact.answer, *self.fact.references)))


@dataclass(frozen=True)
class Linker:
    tables: Sequence[Entities]
    wrong: float = 0.0
    """The share of links that go to another entity, drawn at random."""

    def link(self, scene: Scene) -> list[Match]:
        found = []
        for number, table in enumerate(self.tables):
            answer = _answer(table, scene.fact)
            for match in _find(table, scene):
                name = scene.text[match.start : match.end]
                rest = tuple(candidate for candidate in match.candidates if candidate[0] not in answer)
                if rest and (scene.fact.mentions or name.casefold() not in map(str.casefold, scene.answers)):
                    found.append(
                        replace(
                            match, candidates=self._spoilt(table, rest, answer, name, scene), table=number
                        )
                    )
        return found

    def draw(self, name: str, scene: Scene) -> int | None:
        """A random number if this link is to be wrong. A fact's prompts agree, and so do all runs."""
        number = int(digest(name.casefold(), scene.fact.prompts[0]), 16) if self.wrong else 0
        return number >> 24 if number % 2**24 < self.wrong * 2**24 else None

    def _spoilt(
        self, table: Entities, right: Candidates, answer: set[int], name: str, scene: Scene
    ) -> Candidates:
        if (number := self.draw(name, scene)) is None:
            return right
        rows, avoided = table.rows, answer | {row for row, _ in right}
        nearby = (rows[(number + step) % len(rows)] for step in range(len(avoided) + len(right)))
        others = dict.fromkeys(row for row in nearby if row not in avoided)
        return tuple(zip(others, (prior for _, prior in right), strict=False)) or right


def _find(table: Entities, scene: Scene) -> list[Match]:
    text = scene.text
    if table.overlapping:
        return matches(table, text, *(scene.lines if scene.mentions else (0, len(text))))
    # Where every entity has an id, a name adds nothing to the data's links but the risk of a namesake.
    by_id_alone = scene.is_linked and len(table.by_id.rows) >= len(table.rows)
    found, unnamed = [], []
    for mention in scene.mentions:
        row = table.with_id(mention.entity) if mention.entity else None
        candidates: Candidates = () if row is None else ((row, 1.0),)
        if not candidates and not by_id_alone:
            (candidates,) = table.named([text[mention.start : mention.end]])
        if candidates:
            found.append(Match(mention.start, mention.end, candidates))
        else:
            unnamed.append((mention.start, mention.end))
    if not scene.is_linked:
        for part in [(0, len(text))] if scene.fact.mentions else unnamed:
            found += matches(table, text, *part)
    return apart(found)


def _answer(table: Entities, fact: Fact) -> set[int]:
    """The rows of the answer's entity. The class of a mention is none."""
    if fact.mentions or fact.labels or not fact.answer:
        return set()
    row = table.with_id(fact.answer_entity) if fact.answer_entity else None
    return (
        {candidates[0][0] for candidates in table.named([fact.answer]) if candidates}
        if row is None
        else {row}
    )
