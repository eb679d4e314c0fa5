"""Reads the question answering benchmarks NQ-open, WebQuestions, TriviaQA and SQuAD."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeInt

from knowprobe.data.benchmarks.splits import read_dataset, read_prompted
from knowprobe.data.facts import Dataset, Fact, Reading
from knowprobe.data.files import FileRow, read_json, read_jsonl
from knowprobe.data.tables import read_columns
from knowprobe.errors import KnowprobeError

_Text = Annotated[str, Field(pattern=r"\S"), AfterValidator(str.strip)]
_Answers = Annotated[tuple[str, ...], Field(min_length=1)]
# This matches one answer in a list such as (list (description Lawyer) (description "Jamaican English")).
_DESCRIPTION = re.compile(r'\(description (?:"((?:[^"\\]|\\.)*)"|([^)]+))\)')


class _NqRow(FileRow):
    question: _Text
    answer: _Answers


class _WebQuestionsRow(FileRow):
    question: _Text
    answers: _Answers


class _WebQuestionsOriginal(FileRow):
    utterance: _Text
    target: str = Field(alias="targetValue", pattern=r"\(description ")


class _TriviaQaAnswer(FileRow):
    value: str
    normalized_aliases: tuple[str, ...]


class _TriviaQaRow(FileRow):
    question_id: str
    question: _Text
    answer: _TriviaQaAnswer


class _SquadAnswer(FileRow):
    text: str = Field(pattern=r"\S")
    answer_start: NonNegativeInt


class _SquadQuestion(FileRow):
    id: str
    question: _Text
    answers: tuple[_SquadAnswer, ...] = Field(min_length=1)


class _Paragraph(FileRow):
    context: str
    qas: tuple[_SquadQuestion, ...]


class _Article(FileRow):
    paragraphs: tuple[_Paragraph, ...]


class _Squad(FileRow):
    data: tuple[_Article, ...]


def read_nq_open(
    folder: Path, *, split: Literal["dev"] = "dev", shots: NonNegativeInt = 0, seed: int = 0
) -> Dataset:
    """Read NQ-open, with `shots` examples from the training set for each question."""

    def read(part: str) -> list[Fact]:
        rows = read_jsonl(folder / "nq_open" / f"NQ-open.{part}.jsonl", _NqRow)
        return [_closed_book(row.question, row.answer) for row in rows]

    return read_prompted(read, split, shots, seed)


def read_webquestions(
    folder: Path, *, split: Literal["test"] = "test", shots: NonNegativeInt = 0, seed: int = 0
) -> Dataset:
    """Read WebQuestions from JSON Lines or the authors' files if the folder has them, or else the Hub's."""

    def read(part: str) -> list[Fact]:
        file = folder / "webquestions" / f"{part}.jsonl"
        original, hub = file.with_name(f"webquestions.examples.{part}.json"), file.with_suffix(".parquet")
        if original.exists() and not file.exists():
            examples = read_json(original, list[_WebQuestionsOriginal])
            return [_closed_book(row.utterance, _described(row.target)) for row in examples]
        is_hubs = hub.exists() and not file.exists()
        rows = read_columns(hub, _WebQuestionsRow) if is_hubs else read_jsonl(file, _WebQuestionsRow)
        return [_closed_book(row.question, row.answers) for row in rows]

    return read_prompted(read, split, shots, seed)


def read_triviaqa(
    folder: Path, *, split: Literal["dev"] = "dev", shots: NonNegativeInt = 0, seed: int = 0
) -> Dataset:
    """Read TriviaQA without its evidence, with `shots` examples from the training set for each question."""

    def read(part: str) -> list[Fact]:
        return [
            _closed_book(row.question, (row.answer.value, *row.answer.normalized_aliases), row.question_id)
            for row in read_columns(folder / "triviaqa" / f"{part}.parquet", _TriviaQaRow)
        ]

    return read_prompted(read, split, shots, seed)


def read_squad(folder: Path, *, training: bool = False) -> Dataset:
    """Read SQuAD 1.1's development set, or XQuAD's English part of it if the folder has only that."""
    whole, part = folder / "squad" / "dev-v1.1.json", folder / "squad" / "xquad.en.json"
    dev = part if part.exists() and not whole.exists() else whole
    files = {"dev": dev, "train": whole.with_name("train-v1.1.json")}
    return read_dataset(lambda split: _readings(files[split]), "dev", training)


def _question_prompt(question: str) -> str:
    """Return the prompt for a question. A question mark is added if it lacks one, as NQ's questions do."""
    return f"Question: {question}{'?' * question[-1].isalnum()}\nAnswer:"


def _closed_book(question: str, answers: Iterable[str], source_id: str | None = None) -> Fact:
    references = tuple(dict.fromkeys(answers))
    answer = next(iter(references), None)
    return Fact(
        "all", question, answer, (_question_prompt(question),), references=references, source_id=source_id
    )


def _described(target: str) -> list[str]:
    return [re.sub(r"\\(.)", r"\1", quoted or bare) for quoted, bare in _DESCRIPTION.findall(target)]


def _readings(file: Path) -> list[Fact]:
    paragraphs = (it for article in read_json(file, _Squad).data for it in article.paragraphs)
    return [_reading(file, paragraph.context, asked) for paragraph in paragraphs for asked in paragraph.qas]


def _reading(file: Path, context: str, asked: _SquadQuestion) -> Reading:
    first = asked.answers[0]
    if not context.startswith(first.text, first.answer_start):
        raise KnowprobeError(
            f"{file}, id {asked.id}: the answer is not at character {first.answer_start} of its context. "
            "Correct the row, or fetch the file again."
        )
    return Reading(
        "all",
        asked.question,
        first.text,
        (f"Context: {context}\n{_question_prompt(asked.question)}",),
        references=tuple(dict.fromkeys(answer.text for answer in asked.answers)),
        source_id=asked.id,
        cluster=context,
        context=context,
        start=first.answer_start,
    )
