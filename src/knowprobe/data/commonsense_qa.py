"""CommonsenseQA, as prompts with a blank for the answer."""

from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt

from knowprobe.data.facts import Dataset, Fact
from knowprobe.data.files import Row, read_jsonl
from knowprobe.errors import KnowprobeError
from knowprobe.hashing import digest
from knowprobe.requests import BLANK

_FILES = {"train": "train_rand_split", "dev": "dev_rand_split", "test": "test_rand_split_no_answers"}
MOST_SHOTS = 100


class _Choice(Row):
    label: str
    text: str


class _Body(Row):
    stem: str
    choices: tuple[_Choice, ...] = Field(min_length=1)


class _Question(Row):
    question: _Body
    key: str | None = Field(None, alias="answerKey")


def read_commonsense_qa(
    folder: Path,
    *,
    letters: bool = False,
    split: Literal["dev", "test", "train"] = "dev",
    shots: NonNegativeInt = 0,
    seed: int = 0,
) -> Dataset:
    def read(part: str) -> list[Fact]:
        file = folder / "commonsense_qa" / f"{_FILES[part]}.jsonl"
        return [_fact(row, letters, file) for row in read_jsonl(file, _Question)]

    facts = read(split)
    if shots:
        solved = {
            fact.subject: fact.prompts[0].replace(BLANK, fact.answer) for fact in read("train") if fact.answer
        }
        if shots > (most := min(MOST_SHOTS, len(solved) // 2)):
            raise KnowprobeError(f"shots={shots} is too many. Use at most {most}.")
        pool = sorted(solved.items())
        facts = [_with_shots(fact, pool, shots, seed) for fact in facts]
    return Dataset(facts, len(facts))


def _fact(row: _Question, letters: bool, file: Path) -> Fact:
    stem, choices = row.question.stem, row.question.choices
    labels = tuple(choice.label for choice in choices)
    if row.key and row.key not in labels:
        raise KnowprobeError(
            f"{file}: the answerKey '{row.key}' of '{stem}' is not one of {', '.join(labels)}."
        )
    listed = [f"{choice.label}. {choice.text}" for choice in choices] if letters else []
    options = labels if letters else tuple(choice.text for choice in choices)
    gold = labels.index(row.key) if row.key else None
    prompt = "\n".join([f"Question: {stem}", *listed, f"Answer: {BLANK}"])
    return Fact("all", stem, None if gold is None else options[gold], (prompt,), options=options, gold=gold)


def _with_shots(fact: Fact, pool: list[tuple[str, str]], shots: int, seed: int) -> Fact:
    """Drawn by a hash of the question, so no other question, subset or library version changes them."""
    chosen: dict[str, str] = {}
    for draw in count():
        stem, example = pool[int(digest(seed, fact.subject, draw), 16) % len(pool)]
        if stem != fact.subject:
            chosen[stem] = example
        if len(chosen) == shots:
            break
    return replace(fact, prompts=("\n\n".join([*chosen.values(), fact.prompts[0]]),))
