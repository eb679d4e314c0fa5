"""Makes the first pass over a user's rows, which finds what only the whole file shows.

Examples are a relation's template, its commonest spelling, and whether the answers are letters.
"""

import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from knowprobe.data.cells import parse_literal, single_spaced
from knowprobe.data.fact_answers import (
    AnswerFormatDetector,
    Record,
    answers_in,
    holds_lists,
    marked_options,
    options_in,
    role_prompt,
    role_text,
)
from knowprobe.data.fact_files import FactRows
from knowprobe.data.fact_prompts import mentions_subject, prompt_shape, shapes_to_complete
from knowprobe.data.files import row_error
from knowprobe.data.headers import ColumnMap, quote_names
from knowprobe.data.tables import describe_empty_cells
from knowprobe.errors import KnowprobeError


@dataclass(frozen=True)
class Conventions:
    """What is needed to parse a row, and can only be known from all rows of its source."""

    groups: Mapping[str, str]
    """Maps each spelling of a relation to its commonest spelling."""
    templates: Mapping[tuple[str, str], Mapping[str, int]]
    complete: frozenset[str]
    """The shapes of prompt that are sentences to complete, as `shapes_to_complete` gives them."""
    answer_format: str
    whole_answers: bool
    """True if an answer's cell is one text even where it has a `|`."""
    with_semicolons: set[str]
    subject_is_topic: bool
    """True if `subject` is a topic of multiple-choice questions, as in MMLU, and so fills no placeholder."""

    def templates_of(self, relation: str, role: str) -> Mapping[str, int]:
        """Return a relation's templates in the role `template` or `negated`, each with its first row."""
        return self.templates.get((_relation_key(relation), role), {})


def find_conventions(rows: FactRows) -> Conventions:
    """Read all rows once, and return their conventions. An ambiguous source is refused."""
    first_pass = _FirstPass(rows)
    for file, number, record, layout in rows:
        try:
            first_pass.add(record, layout, file, number)
        except ValueError as error:
            raise row_error(file, number, f"{error}.") from error
    return first_pass.conventions()


@dataclass
class _FirstPass:
    """Gathers the evidence for a source's conventions, one row at a time."""

    rows: FactRows
    spellings: Counter[str] = field(default_factory=Counter)
    """The number of rows with each spelling of a relation."""
    templates: dict[tuple[str, str], dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    """For a relation and a role (`template` or `negated`), each template with its first row's number."""
    shapes: Counter[str | None] = field(default_factory=Counter)
    detector: AnswerFormatDetector = field(default_factory=AnswerFormatDetector)
    answer_column: str = ""
    subject_mentioned: Counter[bool] = field(default_factory=Counter)
    """Counts the multiple-choice rows whose prompt does and does not mention their subject."""
    separators: Counter[str] = field(default_factory=Counter)
    """Counts the cells of a plural column of answers by what may separate their texts: comma, none, other."""
    with_semicolons: set[str] = field(default_factory=set)
    """The roles whose lists have semicolons between their texts, so that a comma is part of a text."""
    bare_answers: set[str] | None = field(default_factory=set)
    """The one-character answers so far. It is None once a row shows that they are not option keys."""
    unfilled: set[str] = field(default_factory=set)
    """The roles that `--column` names and that no row has filled yet."""

    def __post_init__(self) -> None:
        self.unfilled = {role for role, name in (self.rows.source.roles.named or {}).items() if name}

    def add(self, record: Record, layout: ColumnMap, file: Path, number: int) -> None:
        relation, prompt = role_text(record, "relation"), role_prompt(record, "prompt")
        self.spellings[relation] += 1
        if self.unfilled:
            self.unfilled = {role for role in self.unfilled if not _filled(record.get(role))}
        if prompt:
            subject = role_text(record, "subject")
            self.shapes[prompt_shape(prompt.replace(subject, "[X]") if subject else prompt)] += 1
            if subject and record.get("choices"):
                self.subject_mentioned[mentions_subject(prompt, subject)] += 1
        else:
            # A template may stand in only one of its relation's rows.
            if template := role_text(record, "template"):
                self.templates[_relation_key(relation), "template"].setdefault(
                    single_spaced(template), number
                )
            if "[X]" in (negated := role_prompt(record, "negated")).upper():
                self.templates[_relation_key(relation), "negated"].setdefault(negated, number)
        for role in ("aliases", "distractors"):
            if isinstance(cell := record.get(role), str) and ";" in cell:
                self.with_semicolons.add(role)
        if not record.get("choices") and holds_lists(layout, "object"):
            self.separators[_separator_in(record.get("object"))] += 1
            self.answer_column = layout.name("object")
        if record.get("choices") and not marked_options(parse_literal(record.get("object"))):
            answers = answers_in(record, layout, whole=False)
            if (options := options_in(record["choices"], answers)) and not options.true:
                if not answers:
                    raise ValueError(describe_empty_cells({"object": answers}, [["object"]]))
                whole = answers_in(record, layout, whole=True)
                self.detector.add(whole if whole[0] in options.texts else answers, options, file, number)
                self.answer_column = layout.name("object")
        if self.bare_answers is not None:
            answer = record.get("object")
            is_short = isinstance(answer, str | int) and len(str(answer)) == 1
            has_options = "choices" in record or "distractors" in record
            lists_options = any(it in prompt for it in ("B)", "B.", "B:", "b)"))
            if prompt and is_short and not has_options and not lists_options:
                self.bare_answers.add(str(answer).upper())
                self.answer_column = layout.name("object")
            else:
                self.bare_answers = None

    def conventions(self) -> Conventions:
        source = self.rows.source
        for role in sorted(self.unfilled):
            name = (source.roles.named or {})[role]
            header = [it for layout in self.rows.layouts.values() for it in layout.header]
            raise KnowprobeError(
                f"{source.path}: no row has '{name}', which --column names as {role}. "
                f"Check its spelling. The columns are {quote_names(list(dict.fromkeys(header)))}."
            )
        if source.given_format("object") != "answer_text":
            self._refuse_keys_without_options()
            self._refuse_answers_between_commas()
        for relation, template in self.rows.templates.items():
            self.templates.setdefault((_relation_key(relation), "template"), {template: 0})
        commonest: dict[str, str] = {}
        for spelling in sorted(self.spellings, key=lambda it: (-self.spellings[it], it)):
            commonest.setdefault(_relation_key(spelling), single_spaced(spelling) or "all")
        return Conventions(
            groups={spelling: commonest[_relation_key(spelling)] for spelling in self.spellings},
            templates=self.templates,
            complete=shapes_to_complete(self.shapes, source.given_format("prompt")),
            answer_format=source.given_format("object") or self.detector.detect(self.answer_column),
            whole_answers=source.given_format("object") == "answer_text",
            with_semicolons=self.with_semicolons,
            subject_is_topic=self.subject_mentioned[False] > self.subject_mentioned[True],
        )

    def _refuse_answers_between_commas(self) -> None:
        """Refuse a column `answers` in which most cells read `Rome, Roma`, which may be one answer or two."""
        if not self.separators["other"] and self.separators["comma"] > max(1, self.separators["none"]):
            raise KnowprobeError(
                f"{self.rows.source.path}: most cells of '{self.answer_column}' have commas, so each may be "
                "one answer or several. Write several as a | b. If each cell is one answer, give "
                f"`--column {shlex.quote(f'answer_text={self.answer_column}')}`."
            )

    def _refuse_keys_without_options(self) -> None:
        """Refuse answers such as A to D whose options were not found, since they would score at chance."""
        source, answers, unread = self.rows.source, self.bare_answers or set(), self.rows.unread
        letters = len(answers) > 1 and answers <= set(ascii_uppercase[: max(5, len(answers))]) and unread
        indices = 2 < len(answers) <= len(unread) and answers <= set("0123456789"[: len(answers) + 1])
        as_they_stand = f"answer_text={self.answer_column or 'NAME'}"
        if letters or indices or (source.given_format("object") and not self.detector.rows):
            raise KnowprobeError(
                f"{source.path}: the answers look like the letters or indices of options, but no column of "
                f"options was found. The unread columns are {quote_names(unread)}. Name the options, as in "
                "`--column options=NAME` or `--column options=NAME1,NAME2,NAME3`. If the answers are meant "
                f"as they stand, give `--column {shlex.quote(as_they_stand)}`."
            )


def _separator_in(cell: Any) -> str:
    if not isinstance(cell, str) or cell.startswith(("[", "{", "array(")) or set(cell) & set("|;\n"):
        return "other"
    return "comma" if ", " in cell else "none"


def _filled(value: Any) -> bool:
    return any(map(_filled, value)) if isinstance(value, list) else value is not None


@lru_cache(maxsize=1024)
def _relation_key(name: str) -> str:
    """Return a relation's name in a form that ignores case, underscores and a final full stop."""
    return single_spaced(unicodedata.normalize("NFKC", name).casefold().replace("_", " ")).rstrip(".")
