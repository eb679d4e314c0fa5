"""CommonGen. A fact's subject is its concepts, with spaces between them."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from knowprobe.data.benchmarks.splits import numbered
from knowprobe.data.facts import Dataset, Fact
from knowprobe.data.files import Row, parse, read_lines

_FILES = {"train": "train", "dev": "dev", "test": "test_noref"}


class _Set(Row):
    concept_set: Annotated[str, Field(pattern=r"^[^#\s]+(#[^#\s]+)*$")]
    scene: tuple[str, ...] = ()


def read_commongen(folder: Path, *, split: Literal["dev", "test"] = "dev", training: bool = False) -> Dataset:
    def read(part: str) -> list[_Set]:
        file = folder / "commongen" / f"commongen.{_FILES[part]}.jsonl"
        # Some rows of the release have a comma before their closing brace.
        return [parse(re.sub(r", }$", "}", line), _Set, file, number) for number, line in read_lines(file)]

    def sets(part: str) -> list[Fact]:
        return numbered(_fact(row, tuple(filter(str.strip, row.scene))) for row in read(part))

    facts = sets(split)
    if not training:
        return Dataset(facts, len(facts))
    train = [_fact(row, (text,)) for row in read("train") for text in row.scene if text.strip()]
    held_out = sets("dev") if split == "test" else []
    return Dataset(facts, len(facts), train=train, train_rows=len(train), held_out=held_out)


def _fact(row: _Set, references: tuple[str, ...]) -> Fact:
    concepts = [re.sub(r"_[NV]$", "", concept) for concept in row.concept_set.split("#")]
    return Fact(
        "all",
        " ".join(concepts),
        "\n".join(references) or None,
        (", ".join(concepts),),
        references=references,
    )
