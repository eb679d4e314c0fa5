"""Reads the multiple-choice story benchmarks CosmosQA and the Story Cloze Test."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from knowprobe.data.benchmarks.splits import read_dataset, read_prompted
from knowprobe.data.facts import Dataset, Fact
from knowprobe.data.files import FileRow, read_jsonl
from knowprobe.data.tables import read_columns
from knowprobe.requests import BLANK

_Text = Annotated[str, Field(pattern=r"\S")]


class _CosmosTestRow(FileRow):
    id: str
    context: _Text
    question: _Text
    answer0: str
    answer1: str
    answer2: str
    answer3: str


class _CosmosRow(_CosmosTestRow):
    label: int = Field(ge=0, le=3)


class _StoryClozeRow(FileRow):
    InputStoryid: str
    InputSentence1: _Text
    InputSentence2: _Text
    InputSentence3: _Text
    InputSentence4: _Text
    RandomFifthSentenceQuiz1: _Text
    RandomFifthSentenceQuiz2: _Text
    AnswerRightEnding: int = Field(ge=1, le=2)


def read_cosmosqa(
    folder: Path,
    *,
    split: Literal["dev", "test"] = "dev",
    shots: NonNegativeInt | None = None,
    seed: int = 0,
    training: bool = False,
) -> Dataset:
    """Read a split of CosmosQA, either with `shots` or with its `training` set. Test has no labels."""

    def read(part: str) -> list[Fact]:
        if part == "test":
            return [
                _question(row, None) for row in read_jsonl(folder / "cosmosqa" / "test.jsonl", _CosmosTestRow)
            ]
        rows = read_columns(folder / "cosmosqa" / ("valid.csv" if part == "dev" else "train.csv"), _CosmosRow)
        return [_question(row, row.label) for row in rows]

    return (
        read_dataset(read, split, training, has_dev=False)
        if training
        else read_prompted(read, split, shots, seed)
    )


def read_story_cloze(
    folder: Path,
    *,
    split: Literal["test", "dev"] = "test",
    shots: NonNegativeInt | None = None,
    seed: int = 0,
    training: bool = False,
) -> Dataset:
    """Read a split of Story Cloze. The validation set serves for training, as only it has wrong endings."""

    def read(part: str) -> list[Fact]:
        file = folder / "story_cloze" / ("test.csv" if part == "test" else "val.csv")
        return [_ending(row) for row in read_columns(file, _StoryClozeRow)]

    return (
        read_dataset(read, split, training, has_dev=False)
        if training
        else read_prompted(read, split, shots, seed)
    )


def _question(row: _CosmosTestRow, gold: int | None) -> Fact:
    context, question = row.context.strip(), row.question.strip()
    prompt = f"{context}\nQuestion: {question}\nAnswer: {BLANK}"
    options = row.answer0, row.answer1, row.answer2, row.answer3
    return replace(_fact(f"{context} {question}", prompt, options, gold, row.id), cluster=context)


def _ending(row: _StoryClozeRow) -> Fact:
    sentences = row.InputSentence1, row.InputSentence2, row.InputSentence3, row.InputSentence4
    story = " ".join(map(str.strip, sentences))
    endings = row.RandomFifthSentenceQuiz1, row.RandomFifthSentenceQuiz2
    return _fact(story, f"{story} {BLANK}", endings, row.AnswerRightEnding - 1, row.InputStoryid)


def _fact(subject: str, prompt: str, options: tuple[str, ...], gold: int | None, source_id: str) -> Fact:
    options = tuple(map(str.strip, options))
    answer = None if gold is None else options[gold]
    return Fact("all", subject, answer, (prompt,), options=options, gold=gold, source_id=source_id)
