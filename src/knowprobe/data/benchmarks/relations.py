"""Reads the relation classification benchmarks TACRED and SemEval-2010 Task 8."""

import re
from pathlib import Path
from typing import Literal

from knowprobe.data.benchmarks.classes import SEMEVAL, TACRED
from knowprobe.data.benchmarks.mentions import (
    check_labels,
    clustered_by_sentence,
    labelled_sentence,
    token_mention,
)
from knowprobe.data.benchmarks.splits import read_dataset
from knowprobe.data.facts import Dataset, Fact
from knowprobe.data.files import FileRow, read_json, read_lines
from knowprobe.errors import KnowprobeError
from knowprobe.requests import Mention

# The test labels come from the full file, since TEST_FILE_KEY.TXT lacks the relations' directions.
_SEMEVAL_FILES = {"train": "TRAIN_FILE.TXT", "test": "TEST_FILE_FULL.TXT"}
_RECORD = re.compile(r'(\d+)\t"(.*)"')
_TAG = re.compile("</?e[12]>")


class _TacredRow(FileRow):
    id: str
    relation: str
    token: tuple[str, ...]
    subj_start: int
    subj_end: int
    obj_start: int
    obj_end: int


def read_tacred(folder: Path, *, split: Literal["test", "dev"] = "test", training: bool = False) -> Dataset:
    """Read a split of TACRED, and with `training` the other splits too."""

    def read(part: str) -> list[Fact]:
        file, facts = folder / "tacred" / f"{part}.json", []
        for row in read_json(file, list[_TacredRow]):
            where = f"{file}, id {row.id}"
            head = token_mention(where, row.token, row.subj_start, row.subj_end)
            tail = token_mention(where, row.token, row.obj_start, row.obj_end)
            facts.append(labelled_sentence(where, " ".join(row.token), [head, tail], [row.relation], row.id))
        return check_labels(file, clustered_by_sentence(facts), TACRED)

    return read_dataset(read, split, training, TACRED)


def read_semeval2010(folder: Path, *, split: Literal["test"] = "test", training: bool = False) -> Dataset:
    """Read the test set of SemEval-2010 Task 8, and with `training` its training set too."""

    def read(part: str) -> list[Fact]:
        file = folder / "semeval2010" / _SEMEVAL_FILES[part]
        lines = [line for line in read_lines(file) if not line[1].startswith("Comment")]
        if len(lines) % 2:
            lines.append((0, ""))
        facts = [
            _tagged(f"{file}, line {number}", record, label)
            for (number, record), (_, label) in zip(lines[::2], lines[1::2], strict=True)
        ]
        return check_labels(file, facts, SEMEVAL)

    return read_dataset(read, split, training, SEMEVAL, has_dev=False)


def _tagged(where: str, line: str, label: str) -> Fact:
    record = _RECORD.fullmatch(line)
    tags = _TAG.findall(line)
    if not record or sorted(tags) != ["</e1>", "</e2>", "<e1>", "<e2>"] or not label or "\t" in label:
        raise KnowprobeError(
            f"{where}: a record should have an id, a tab and a quoted sentence with <e1> and <e2>, "
            "and its label on the next line."
        )
    text, places = "", {}
    for piece, tag in zip(_TAG.split(record[2]), [*tags, ""], strict=True):
        text += piece
        places[tag] = len(text)
    mentions = [Mention(places[f"<{name}>"], places[f"</{name}>"]) for name in ("e1", "e2")]
    return labelled_sentence(where, text, mentions, [label], record[1])
