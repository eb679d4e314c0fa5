"""Solved examples before a question."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count

from knowprobe.data.facts import Fact
from knowprobe.errors import KnowprobeError
from knowprobe.hashing import digest
from knowprobe.requests import BLANK

MOST_SHOTS = 100


def with_shots(facts: Iterable[Fact], examples: Iterable[Fact], shots: int, seed: int) -> list[Fact]:
    """Drawn by a hash of each question, so no other question, subset or library version changes them."""
    pool = sorted({it.subject: _solved(it.prompts[0], it.answer) for it in examples if it.answer}.items())
    if shots > (most := min(MOST_SHOTS, len(pool) // 2)):
        raise KnowprobeError(f"shots={shots} is too many. Use at most {most}.")

    def asked(fact: Fact) -> Fact:
        chosen: dict[str, str] = {}
        for draw in count():
            subject, example = pool[int(digest(seed, fact.subject, draw), 16) % len(pool)]
            if subject != fact.subject:
                chosen[subject] = example
            if len(chosen) == shots:
                break
        return replace(fact, prompts=("\n\n".join([*chosen.values(), fact.prompts[0]]),))

    return list(map(asked, facts))


def _solved(prompt: str, answer: str) -> str:
    """A prompt without a blank is continued by its answer."""
    return prompt.replace(BLANK, answer) if BLANK in prompt else f"{prompt} {answer}"
