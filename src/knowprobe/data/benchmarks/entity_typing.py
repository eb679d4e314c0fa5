"""Reads the entity typing benchmarks Open Entity and FIGER."""

from itertools import groupby
from pathlib import Path
from typing import Literal

from knowprobe.data.benchmarks.classes import FIGER, OPEN_ENTITY
from knowprobe.data.benchmarks.mentions import (
    check_labels,
    clustered_by_sentence,
    labelled_sentence,
    token_mention,
    wikidata_id,
)
from knowprobe.data.benchmarks.splits import read_dataset
from knowprobe.data.facts import Dataset, Fact
from knowprobe.data.files import FileRow, read_json, read_lines
from knowprobe.errors import KnowprobeError
from knowprobe.requests import Mention

# ERNIE keeps the TAGME links whose confidence is above this.
_LEAST_CONFIDENCE = 0.3


class _TypingRow(FileRow):
    sent: str
    start: int
    end: int
    labels: tuple[str, ...]
    ents: tuple[tuple[str, int, int, float], ...] = ()


def read_open_entity(
    folder: Path, *, split: Literal["test", "dev"] = "test", training: bool = False
) -> Dataset:
    """Read a split of Open Entity from ERNIE's files, and with `training` the other splits too."""

    def read(part: str) -> list[Fact]:
        file = folder / "open_entity" / f"{part}.json"
        return check_labels(file, _read_ernie(file), OPEN_ENTITY)

    return read_dataset(read, split, training, OPEN_ENTITY)


def read_figer(folder: Path, *, split: Literal["test", "dev"] = "test", training: bool = False) -> Dataset:
    """Read a split of FIGER. The test set is ERNIE's if the folder has it, and else the original file."""

    def read(part: str) -> list[Fact]:
        file = folder / "figer" / f"{part}.json"
        original = part == "test" and not file.exists()
        return clustered_by_sentence(
            _read_bio(file.with_name("exp.label")) if original else _read_ernie(file)
        )

    return read_dataset(read, split, training, FIGER)


def _read_ernie(file: Path) -> list[Fact]:
    facts = []
    for number, row in enumerate(read_json(file, list[_TypingRow]), start=1):
        links = [
            Mention(start, end, wikidata_id(entity))
            for entity, start, end, confidence in row.ents
            if confidence > _LEAST_CONFIDENCE
        ]
        own = (link for link in links if (link.start, link.end) == (row.start, row.end))
        mention = next(own, Mention(row.start, row.end))
        facts.append(labelled_sentence(f"{file}, row {number}", row.sent, [mention], row.labels, links=links))
    return facts


def _read_bio(file: Path) -> list[Fact]:
    """Read FIGER's original file, which has a token and a BIO tag on each line."""
    facts = []
    # Within a sentence, a line's number and its place among the lines that are not blank grow together.
    for _, lines in groupby(enumerate(read_lines(file)), key=lambda line: line[1][0] - line[0]):
        tokens: list[str] = []
        spans: list[tuple[str, int, int, str]] = []
        for place, (_, (number, line)) in enumerate(lines):
            where = f"{file}, line {number}"
            token, _, tag = line.partition("\t")
            tokens.append(token)
            if tag.startswith("B-/"):
                spans.append((where, place, place, tag[2:]))
            elif tag.startswith("I-/") and spans and spans[-1][2] == place - 1:
                spans[-1] = (*spans[-1][:2], place, spans[-1][3])
            elif tag != "O":
                raise KnowprobeError(
                    f"{where}: it should have a token, a tab, and O, B-/type or, within a mention, I-/type."
                )
        facts += [
            labelled_sentence(
                where, " ".join(tokens), [token_mention(where, tokens, first, last)], types.split(",")
            )
            for where, first, last, types in spans
        ]
    return facts
