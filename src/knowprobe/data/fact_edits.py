"""Reads the rows of a user's table that have a `new_object` as edits, with paraphrases and neighbours."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from knowprobe.data.cells import parse_literal, split_cell
from knowprobe.data.edits import Edit, edit_of
from knowprobe.data.fact_answers import Record, role_text
from knowprobe.data.fact_conventions import find_conventions
from knowprobe.data.fact_files import FactRows, FactSource, user_encoding
from knowprobe.data.fact_parser import RowParser
from knowprobe.data.fact_prompts import REPLY, prompt_of, shapes_to_complete
from knowprobe.data.facts import Dataset, Fact
from knowprobe.data.files import row_error
from knowprobe.data.headers import ColumnGroup, ColumnMap, column_key
from knowprobe.data.own_facts import BaselineOptions
from knowprobe.hashing import digest
from knowprobe.requests import BLANK

MOST_PROMPTS = 1000
# An edit takes this many neighbours from the table, as many as a case of CounterFact has.
_NEIGHBOURS = 10
_CLOSING_MARK = re.compile(f"(?<={BLANK})\\W+$")


@dataclass(frozen=True)
class _EditRow:
    fact: Fact
    new: str
    paraphrases: list[str]
    neighbours: list[tuple[str, str]]
    """The row's own neighbour prompts, each with its true answer."""


def read_edits(
    folder: Path, source: FactSource, earlier: BaselineOptions = dict, *, encoding: str = ""
) -> Dataset:
    """Read the edits in a user's file or folder of facts as a dataset.

    Args:
        folder: The data folder, which every reader is given. This one does not use it.
        source: The file or folder, with any columns that the user named.
        earlier: What `--baseline` gives every task of facts. An edit has no drawn options to keep.
        encoding: The encoding of text files, if it is not UTF-8.
    """
    rows = FactRows(source, user_encoding(encoding))
    edits, has_others, templates = parse_edits(rows)
    if has_others:  # Their task tells how the file was read.
        return Dataset([*edits], len(edits))
    return Dataset([*edits], len(edits), templates=templates, notes=tuple(rows.notes()))


def parse_edits(rows: FactRows) -> tuple[list[Edit], bool, dict[str, str]]:
    """Return the rows' edits, whether any fact is left unedited, and the templates that had to be made."""
    parser = RowParser(find_conventions(rows))
    edits: dict[tuple[str, str], _EditRow] = {}
    unedited: list[Fact] = []
    templates: dict[str, list[str]] = {}
    for file, number, record, layout in rows:
        try:
            fact, _, _ = parser.fact(record, layout)
            wordings = _listed(record, layout, "paraphrases")
            # Paraphrases that stand in one row serve the relation's edits that have none.
            if shared := [it for it in wordings if "[X]" in it.upper()]:
                _prompts(shared, fact)
                templates.setdefault(fact.group, shared)
            if not (new := role_text(record, "new_object")):
                unedited.append(fact)
                continue
            row = _EditRow(fact, new, _prompts(wordings, fact), _own_neighbours(record, layout, fact))
            _check(row, first := edits.setdefault(_question(fact), row))
            if fact.critical:
                edits[_question(fact)] = replace(first, fact=replace(first.fact, critical=True))
        except ValueError as error:
            raise row_error(file, number, f"{error}.") from error
    rings = _rings(it for it in unedited if _question(it) not in edits)
    found = [_edit(row, templates.get(row.fact.group, ()), rings) for row in edits.values()]
    return found, bool(rings), parser.generated


def _question(fact: Fact) -> tuple[str, str]:
    return fact.group, fact.prompts[0]


def _check(row: _EditRow, first: _EditRow) -> None:
    """Raise ValueError for an edit that changes nothing, or that contradicts the first of its question."""
    if row.new in row.fact.references:
        raise ValueError("new_object is the same as the object or an alias. Change it, or leave it empty")
    if row.new != first.new:
        raise ValueError("an earlier row gives the same question another new_object. Keep one")
    if any(true == row.new for _, true in row.neighbours):
        raise ValueError("a neighbour's answer is the new_object, so it cannot show a change. Take another")


def _listed(record: Record, layout: ColumnMap, role: str) -> list[str]:
    """Return the texts in a cell. A column with a name such as `rephrase_prompt` has one in each."""
    value = parse_literal(record.get(role))
    if isinstance(value, str) and not column_key(layout.name(role)).endswith("prompt"):
        value = split_cell(value, commas_are_text=True)
    cells = (
        value.values() if isinstance(value, ColumnGroup) else value if isinstance(value, list) else [value]
    )
    if len(cells) > MOST_PROMPTS:
        raise ValueError(f"{role} has more than {MOST_PROMPTS:,} texts. Keep fewer")
    return [text for it in cells if (text := role_text({role: it}, role))]


def _prompts(wordings: Iterable[str], fact: Fact, subject: str | None = None) -> list[str]:
    """Return a prompt for each wording. Where the fact's own is a sentence, unfinished ones are completed."""
    is_question = fact.prompts[0].endswith(REPLY)
    complete = frozenset(["breaks off"]) if is_question else shapes_to_complete(Counter(), "sentence")
    return [prompt_of(it, fact.subject if subject is None else subject, complete) for it in wordings]


def _own_neighbours(record: Record, layout: ColumnMap, fact: Fact) -> list[tuple[str, str]]:
    prompts = _prompts(_listed(record, layout, "neighbour_prompts"), fact, subject="")
    answers = _listed(record, layout, "neighbour_answers") or [fact.answer or ""]
    if any("[X]" in it for it in prompts):
        raise ValueError("a neighbour prompt has [X]. Write out the other subject that it is about")
    if len(answers) not in (1, len(prompts)):
        raise ValueError("neighbour_answers should have one answer, or one for each of neighbour_prompts")
    return list(zip(prompts, answers * len(prompts), strict=False))


# The unedited facts in the order of their hashes: by relation and object, and under None by relation alone.
_Rings = Mapping[tuple[str, str | None], Sequence[tuple[str, Fact]]]


def _rings(facts: Iterable[Fact]) -> _Rings:
    """Index the facts that may serve as neighbours. Rows with one question become one, with all answers."""
    merged: dict[tuple[str, str], Fact] = {}
    for fact in facts:
        first = merged.setdefault(_question(fact), fact)
        merged[_question(fact)] = replace(first, references=tuple({*first.references, *fact.references}))
    rings = defaultdict(list)
    for key, fact in sorted(((digest(key), it) for key, it in merged.items()), key=lambda it: it[0]):
        rings[fact.group, fact.answer].append((key, fact))
        if fact.group != "all":  # Rows without a relation may be about anything.
            rings[fact.group, None].append((key, fact))
    return rings


def _table_neighbours(row: _EditRow, rings: _Rings) -> list[tuple[str, str]]:
    """Return other subjects' facts that have the edit's old object, or else any others of its relation."""
    edited = row.fact
    for key in ((edited.group, edited.answer), (edited.group, None)):
        ring = rings.get(key, ())
        start = bisect_left(ring, digest(_question(edited)), key=lambda it: it[0])
        following = (ring[(start + step) % len(ring)][1] for step in range(min(len(ring), MOST_PROMPTS)))
        others = (
            (it.prompts[0], it.answer or "")
            for it in following
            if row.new not in it.references and not (it.subject and it.subject == edited.subject)
        )
        if found := list(islice(others, _NEIGHBOURS)):
            return found
    return []


def _edit(row: _EditRow, templates: Sequence[str], rings: _Rings) -> Edit:
    paraphrases = row.paraphrases or (_prompts(templates, row.fact) if row.fact.subject else [])
    # Some edits may lack paraphrases or neighbours, which a score by relation would then show as 0.
    fact = replace(row.fact, group="all")
    edit = edit_of(fact, row.new, paraphrases, row.neighbours or _table_neighbours(row, rings))
    # Only an answer's own tokens are averaged, so the mark that closes its sentence is left out.
    return replace(edit, prompts=tuple(_CLOSING_MARK.sub("", it) for it in edit.prompts))
