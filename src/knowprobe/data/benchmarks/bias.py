"""T-REx with what it takes to tell knowledge from guessing."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from knowprobe.data.benchmarks.lama import read_trex, trex_templates
from knowprobe.data.facts import Dataset, Fact


@dataclass(frozen=True, slots=True)
class Guessable(Fact):
    """Its options are the answers of its relation."""

    template: str = ""
    alike: int = 1
    """How many of the relation's facts have this answer."""

    def content(self) -> tuple[object, ...]:
        return (self.alike,)


def read_guessable(folder: Path) -> Dataset:
    trex, templates = read_trex(folder), trex_templates(folder)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for fact in trex.facts:
        counts[fact.group][fact.answer or ""] += 1
    options = {relation: tuple(sorted(answers)) for relation, answers in counts.items()}
    facts: list[Fact] = [
        Guessable(
            fact.group,
            fact.subject,
            fact.answer,
            fact.prompts,
            options=options[fact.group],
            gold=options[fact.group].index(fact.answer or ""),
            also_true=fact.also_true,
            entity=fact.entity,
            answer_entity=fact.answer_entity,
            template=templates[fact.group],
            alike=counts[fact.group][fact.answer or ""],
        )
        for fact in trex.facts
    ]
    return replace(trex, facts=facts)
