"""Questions with short answers: NQ-open, WebQuestions and TriviaQA, and SQuAD with its passages."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeInt, RootModel

from knowprobe.data.benchmarks.columns import read_columns
from knowprobe.data.benchmarks.splits import numbered, prompted_split
from knowprobe.data.facts import Dataset, Fact, Reading
from knowprobe.data.files import Row, read_json, read_jsonl
from knowprobe.errors import KnowprobeError

_Text = Annotated[str, Field(pattern=r"\S"), AfterValidator(str.strip)]
_Answers = Annotated[tuple[str, ...], Field(min_length=1)]
# In a list such as (list (description Lawyer) (description "Jamaican English")).
_DESCRIPTION = re.compile(r'\(description (?:"((?:[^"\\]|\\.)*)"|([^)]+))\)')


class _Natural(Row):
    question: _Text
    answer: _Answers


class _Web(Row):
    question: _Text
    answers: _Answers


class _WebOriginal(Row):
    utterance: _Text
    target: str = Field(alias="targetValue", pattern=r"\(description ")


class _WebOriginals(RootModel[list[_WebOriginal]]):
    pass


class _Aliases(Row):
    value: str
    normalized_aliases: tuple[str, ...]


class _Trivia(Row):
    question_id: str
    question: _Text
    answer: _Aliases


class _Span(Row):
    text: str = Field(pattern=r"\S")
    answer_start: NonNegativeInt


class _Asked(Row):
    id: str
    question: _Text
    answers: tuple[_Span, ...] = Field(min_length=1)


class _Paragraph(Row):
    context: str
    qas: tuple[_Asked, ...]


class _Article(Row):
    paragraphs: tuple[_Paragraph, ...]


class _Squad(Row):
    data: tuple[_Article, ...]


def read_nq_open(
    folder: Path, *, split: Literal["dev"] = "dev", shots: NonNegativeInt = 0, seed: int = 0
) -> Dataset:
    def read(part: str) -> list[Fact]:
        rows = read_jsonl(folder / "nq_open" / f"NQ-open.{part}.jsonl", _Natural)
        return [_closed_book(row.question, row.answer) for row in rows]

    return prompted_split(read, split, shots, seed)


def read_webquestions(
    folder: Path, *, split: Literal["test"] = "test", shots: NonNegativeInt = 0, seed: int = 0
) -> Dataset:
    """A split is the authors' file or, where the folder has them, the Hub's rows as JSON Lines."""

    def read(part: str) -> list[Fact]:
        file = folder / "webquestions" / f"{part}.jsonl"
        if file.exists():
            return [_closed_book(row.question, row.answers) for row in read_jsonl(file, _Web)]
        rows = read_json(file.with_name(f"webquestions.examples.{part}.json"), _WebOriginals).root
        return [_closed_book(row.utterance, _described(row.target)) for row in rows]

    return prompted_split(read, split, shots, seed)


def read_triviaqa(
    folder: Path, *, split: Literal["dev"] = "dev", shots: NonNegativeInt = 0, seed: int = 0
) -> Dataset:
    def read(part: str) -> list[Fact]:
        return [
            _closed_book(row.question, (row.answer.value, *row.answer.normalized_aliases), row.question_id)
            for row in read_columns(folder / "triviaqa" / f"{part}.parquet", _Trivia)
        ]

    return prompted_split(read, split, shots, seed)


def read_squad(folder: Path, *, training: bool = False) -> Dataset:
    """The development set, or XQuAD's part of it where the folder has only that."""
    whole, part = folder / "squad" / "dev-v1.1.json", folder / "squad" / "xquad.en.json"
    facts = numbered(_readings(part if part.exists() and not whole.exists() else whole))
    if not training:
        return Dataset(facts, len(facts))
    train = _readings(whole.with_name("train-v1.1.json"))
    return Dataset(facts, len(facts), train=train, train_rows=len(train))


def _asked(question: str) -> str:
    """NQ's questions are search queries, without a question mark."""
    return f"Question: {question}{'?' * question[-1].isalnum()}\nAnswer:"


def _closed_book(question: str, answers: Iterable[str], source_id: str | None = None) -> Fact:
    references = tuple(dict.fromkeys(answers))
    answer = next(iter(references), None)
    return Fact("all", question, answer, (_asked(question),), references=references, source_id=source_id)


def _described(target: str) -> list[str]:
    return [re.sub(r"\\(.)", r"\1", quoted or bare) for quoted, bare in _DESCRIPTION.findall(target)]


def _readings(file: Path) -> list[Fact]:
    paragraphs = (it for article in read_json(file, _Squad).data for it in article.paragraphs)
    return [_reading(file, paragraph.context, asked) for paragraph in paragraphs for asked in paragraph.qas]


def _reading(file: Path, context: str, asked: _Asked) -> Reading:
    first = asked.answers[0]
    if not context.startswith(first.text, first.answer_start):
        raise KnowprobeError(
            f"{file}, id {asked.id}: the answer is not at character {first.answer_start} of its context. "
            "Mend the row, or fetch the file again."
        )
    return Reading(
        "all",
        asked.question,
        first.text,
        (f"Context: {context}\n{_asked(asked.question)}",),
        references=tuple(dict.fromkeys(answer.text for answer in asked.answers)),
        source_id=asked.id,
        context=context,
        start=first.answer_start,
    )
