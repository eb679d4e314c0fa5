"""Reads SST-2 and SemEval-2014 Task 4 as texts to classify or, if `prompted`, as questions with options."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeInt

from knowprobe.data.benchmarks.mentions import clustered_by_sentence, labelled_sentence
from knowprobe.data.benchmarks.splits import read_dataset, read_prompted
from knowprobe.data.facts import Dataset, Fact
from knowprobe.data.files import FileRow, read_lines
from knowprobe.data.tables import read_columns
from knowprobe.errors import KnowprobeError
from knowprobe.requests import BLANK, Mention

_BINARY = ("negative", "positive")
_POLARITIES = {"-1": "negative", "0": "neutral", "1": "positive"}
_DOMAINS = ("laptops", "restaurants")
_ASPECT = "$T$"


class _Sst2TestRow(FileRow):
    index: str
    sentence: str = Field(pattern=r"\S")


class _Sst2Row(FileRow):
    sentence: str = Field(pattern=r"\S")
    label: int = Field(ge=0, le=1)


def read_sst2(
    folder: Path,
    *,
    split: Literal["dev", "test"] = "dev",
    prompted: bool = False,
    shots: NonNegativeInt | None = None,
    seed: int = 0,
    training: bool = False,
) -> Dataset:
    """Read a split of SST-2. The test split has no labels."""

    def read(part: str) -> list[Fact]:
        file = folder / "sst2" / f"{part}.tsv"
        if part == "test":
            return [
                _review(row.sentence.strip(), None, row.index) for row in read_columns(file, _Sst2TestRow)
            ]
        return [_review(row.sentence.strip(), _BINARY[row.label]) for row in read_columns(file, _Sst2Row)]

    if not prompted:
        return read_dataset(read, split, training, _BINARY)
    return _prompted(read, split, "Is this sentence positive or negative?", _BINARY, shots, seed)


def read_semeval2014(
    folder: Path,
    *,
    domain: Literal["both", "laptops", "restaurants"] = "both",
    prompted: bool = False,
    shots: NonNegativeInt | None = None,
    seed: int = 0,
    training: bool = False,
) -> Dataset:
    """Read the test aspects of one domain or of both. A fact's group is its domain."""

    def read(part: str) -> list[Fact]:
        ending = "Train" if part == "train" else "Test_Gold"
        return [
            replace(fact, group=name)
            for name in _DOMAINS
            for fact in _aspects(folder / "semeval2014" / f"{name.title()}_{ending}.xml.seg")
        ]

    def own(facts: list[Fact]) -> list[Fact]:
        return [fact for fact in facts if domain in ("both", fact.group)]

    def asked(part: str) -> list[Fact]:
        """Read a split, and keep only the chosen domain's training examples as shots."""
        return own(read(part)) if part == "train" else read(part)

    classes, question = tuple(_POLARITIES.values()), 'Is the opinion of "{}" positive, negative or neutral?'
    if prompted:
        whole = _prompted(asked, "test", question, classes, shots, seed)
    else:
        whole = read_dataset(read, "test", training, classes, has_dev=False)
    return replace(whole, facts=own(whole.facts), train=own(whole.train))


def _review(text: str, label: str | None, source_id: str | None = None) -> Fact:
    return Fact("all", text, label, (text,), labels=(label,) if label else (), source_id=source_id)


def _aspects(file: Path) -> list[Fact]:
    lines, facts = read_lines(file), []
    for start in range(0, len(lines), 3):
        where = f"{file}, line {lines[start][0]}"
        sentence, aspect, polarity, *_ = *(line for _, line in lines[start : start + 3]), "", ""
        if sentence.count(_ASPECT) != 1 or polarity not in _POLARITIES:
            raise KnowprobeError(
                f"{where}: a record should have three lines: a sentence with one {_ASPECT}, "
                "the aspect, and -1, 0 or 1."
            )
        before, _, after = sentence.partition(_ASPECT)
        mention = Mention(len(before), len(before) + len(aspect))
        facts.append(labelled_sentence(where, before + aspect + after, [mention], [_POLARITIES[polarity]]))
    return clustered_by_sentence(facts)


def _prompted(
    read: Callable[[str], list[Fact]],
    split: str,
    question: str,
    options: tuple[str, ...],
    shots: int | None,
    seed: int,
) -> Dataset:
    """Read a split as questions with options. A `{}` in the question is replaced by the aspect."""

    def asked(fact: Fact) -> Fact:
        (text,) = fact.prompts
        prompt = f"{text}\nQuestion: {question.format(fact.subject)}\nAnswer: {BLANK}"
        gold = options.index(fact.answer) if fact.answer else None
        ranked = Fact(fact.group, text, fact.answer, (prompt,), options=options, gold=gold)
        return replace(ranked, source_id=fact.source_id, cluster=fact.cluster)

    return read_prompted(lambda part: map(asked, read(part)), split, shots, seed)
