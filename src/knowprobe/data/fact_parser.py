"""Parses a user's rows into distinct facts, each with its prompt, its answers and any options of its own.

This is the second pass over the rows. The first is in `fact_conventions`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from knowprobe.data.cells import parse_literal, single_spaced, split_cell
from knowprobe.data.fact_answers import (
    ANSWER_FORMATS,
    Record,
    RowOptions,
    answers_in,
    check_option_count,
    holds_lists,
    marked_options,
    options_in,
    role_prompt,
    role_text,
    role_texts,
)
from knowprobe.data.fact_conventions import Conventions, find_conventions
from knowprobe.data.fact_files import NEEDED, FactRows
from knowprobe.data.fact_prompts import (
    as_message,
    label_options,
    parse_template,
    plain_template,
    prompt_of,
)
from knowprobe.data.facts import Fact, RelationTemplate, prompt_from
from knowprobe.data.files import row_error
from knowprobe.data.headers import ColumnMap
from knowprobe.data.tables import describe_empty_cells

_YES, _NO = ("yes", "y", "true", "1", "x"), ("no", "n", "false", "0", "")


class QuestionKey(NamedTuple):
    """Identifies a question. Facts with the same key accept each other's objects as true answers."""

    group: str
    text: str
    """The row's own prompt, or its subject if it has no prompt."""
    options: tuple[str, ...] = ()
    """The options of a multiple-choice row, since "Which is true?" may stand in many rows."""


@dataclass(frozen=True, slots=True)
class OwnFact(Fact):
    """A fact from a user's file."""

    listed: tuple[str, ...] | None = field(default=None, compare=False)
    """The options that its message lists if the model writes its answer, and None if options are ranked."""

    def _in_template(self, template: RelationTemplate) -> Self:
        fact = Fact._in_template(self, template)
        if self.listed is None:
            return fact
        return replace(fact, prompts=(as_message(fact.prompts[0], label_options(self.listed)),))

    def content(self) -> tuple[object, ...]:
        """Add the entity ids to the item's id, so that a fact is scored again when they are corrected."""
        return (self.entity, self.answer_entity) if self.entity or self.answer_entity else ()


@dataclass(frozen=True)
class ParsedFacts:
    """The distinct facts of a source. A fact's `references` hold its object and then its aliases."""

    facts: list[Fact]
    own_prompt: bytearray
    """One flag for each fact, which is set if its row has a prompt of its own."""
    multiple_choice: bytearray
    """One flag for each fact, which is set if its row is a multiple-choice question."""
    templates: dict[str, str]
    """The templates that were made from relations' names, by relation."""
    edited: set[tuple[str, str]]
    """The relation and the prompt of each row that has a `new_object`."""

    def questions(self) -> Iterator[QuestionKey]:
        """Yield the key of each fact's question. The keys are not stored, to save memory."""
        for fact, own_prompt, multiple_choice in zip(
            self.facts, self.own_prompt, self.multiple_choice, strict=True
        ):
            text = fact.prompts[0] if own_prompt else fact.subject
            yield QuestionKey(fact.group, text, fact.options if multiple_choice else ())


def parse_facts(rows: FactRows, *, open_ended: bool = False) -> ParsedFacts:
    """Parse the rows into facts, and merge repeated ones.

    With `open_ended`, a row that gives only right and wrong answers, and no choices, gets no options.
    """
    parser, edited = RowParser(find_conventions(rows), open_ended), set()
    facts: dict[object, Fact] = {}
    own_prompts, multiple_choices = bytearray(), bytearray()
    for file, number, record, layout in rows:
        try:
            fact, own_prompt, multiple_choice = parser.fact(record, layout)
        except ValueError as error:
            raise row_error(file, number, f"{error}.") from error
        if record.get("new_object") not in (None, ""):
            edited.add((fact.group, fact.prompts[0]))
        key = (fact.group, fact.prompts, fact.answer, fact.options)
        if twin := facts.get(key):
            references = tuple(dict.fromkeys(twin.references + fact.references))
            contrast, critical = twin.contrast or fact.contrast, twin.critical or fact.critical
            fact = replace(twin, references=references, contrast=contrast, critical=critical)
        else:
            own_prompts.append(own_prompt)
            multiple_choices.append(multiple_choice)
        facts[key] = fact
    return ParsedFacts(list(facts.values()), own_prompts, multiple_choices, parser.generated, edited)


def is_critical(cell: str) -> bool:
    """Return whether a `critical` cell says yes. A text that is neither yes nor no raises ValueError."""
    if cell.casefold() not in _YES + _NO:
        raise ValueError(f"critical is '{cell[:40]}'. Write yes or no, or leave it empty")
    return cell.casefold() in _YES


@dataclass(frozen=True)
class RowParser:
    """Makes a fact of each row, by the conventions of its source."""

    conventions: Conventions
    open_ended: bool = False
    generated: dict[str, str] = field(default_factory=dict)
    """The templates that have been made from relations' names."""

    def fact(self, record: Record, layout: ColumnMap) -> tuple[Fact, bool, bool]:
        """Return the row's fact, whether it has its own prompt, and whether it is multiple-choice."""
        relation, subject = role_text(record, "relation"), single_spaced(role_text(record, "subject"))
        group = self.conventions.groups[relation]
        wording, negated = role_prompt(record, "prompt"), role_prompt(record, "negated")
        names, options, multiple_choice = self._answers_and_options(record, layout)
        if not (names and (wording or (subject and relation))):
            cells = {"subject": subject, "relation": relation, "object": names, "prompt": wording}
            raise ValueError(describe_empty_cells(cells, NEEDED[::-1] if "prompt" in record else NEEDED))
        if wording:
            filler = "" if self.conventions.subject_is_topic and record.get("choices") else subject
            prompt = prompt_of(wording, filler, self.conventions.complete, has_options=bool(options))
        else:
            template = role_text(record, "template") or self._relation_template(group, "template")
            prompt = prompt_from(parse_template(template), subject)
            negated = negated or self._relation_template(group, "negated")
        fact = OwnFact(
            group,
            subject,
            names[0],
            (prompt,),
            contrast=prompt_of(negated, subject, self.conventions.complete) if negated else None,
            options=options,
            references=tuple(names),
            entity=role_text(record, "sub_uri") or None,
            answer_entity=role_text(record, "obj_uri") or None,
            critical=is_critical(role_text(record, "critical")) if "critical" in record else False,
        )
        return fact, bool(wording), multiple_choice

    def _relation_template(self, group: str, role: str) -> str:
        """Return the relation's template or negated template, for a row that has none of its own."""
        found = self.conventions.templates_of(group, role)
        if len(found) > 1 and role == "template":
            first, second, *_ = found.values()
            raise ValueError(
                f"it has no template, and rows {first} and {second} have different ones. Give it one"
            )
        if found or role != "template":
            return next(iter(found)) if len(found) == 1 else ""
        return self.generated.get(group) or self.generated.setdefault(group, plain_template(group))

    def _answers_and_options(
        self, record: Record, layout: ColumnMap
    ) -> tuple[list[str], tuple[str, ...], bool]:
        """Return the right answers, the row's own options, and whether the row is multiple-choice."""
        whole_answers = self.conventions.whole_answers
        options = None if whole_answers else marked_options(parse_literal(record.get("object")))
        names = list(options.true) if options else answers_in(record, layout, whole=whole_answers)
        if record.get("choices"):
            options = options_in(record["choices"], names) or options
        texts: tuple[str, ...] = ()
        multiple_choice = bool(
            options and (options.true or options.labels or self.conventions.answer_format != "answer_text")
        )
        if options and options.true:
            names, texts = list(options.true), () if self.open_ended else tuple(options.texts)
        elif options and names:
            if (whole := answers_in(record, layout, whole=True))[0] in options.texts:
                names = whole
            names, texts = self._match_options(names, options)
        if names and record.get("aliases"):
            names += self._listed(record, "aliases")
        if names and not texts and (wrong := self._distractors(record, layout)):
            texts, multiple_choice = () if self.open_ended else tuple(sorted({names[0], *wrong})), True
            names = [names[0], *(name for name in names[1:] if name not in wrong)]
        check_option_count(texts)
        return names, texts and tuple(dict.fromkeys(filter(None, texts))), multiple_choice

    def _match_options(self, answers: list[str], options: RowOptions) -> tuple[list[str], tuple[str, ...]]:
        """Return the answers as texts, and the options. An answer is added to choices that lack it."""
        if self.conventions.answer_format != "answer_text" or answers[0] not in options.texts:
            options = options.without_letters()
        if picked := options.picked(answers, self.conventions.answer_format):
            return picked, tuple(options.texts)
        answer, texts = answers[0], set(filter(None, options.texts))
        in_other_case = [it for it in texts if it.casefold() == answer.casefold()]
        if len(in_other_case) == 1 and len(answer) > 1:
            return [*in_other_case, *answers[1:]], tuple(options.texts)
        if self.conventions.answer_format != "answer_text" and len(texts) > 1:
            raise ValueError(
                f"the answer '{answer[:60]}' is none of its {len(texts)} options. Other answers here are "
                f"{ANSWER_FORMATS[self.conventions.answer_format]}. Correct it"
            )
        if options.labels:
            raise ValueError(
                f"the answer '{answer[:60]}' is none of its options. Give an option's text or letter"
            )
        if len(texts) == 1 or in_other_case or len(answer) == 1:
            raise ValueError(f"'{answer[:60]}' is not among the choices. Write them as a | b | c")
        return answers, tuple(sorted((*texts, answer)))

    def _distractors(self, record: Record, layout: ColumnMap) -> list[str]:
        if record.get("distractors") in (None, ""):
            return []
        several = holds_lists(layout, "distractors")
        return self._listed(record, "distractors") if several else answers_in(record, layout, "distractors")

    def _listed(self, record: Record, role: str) -> list[str]:
        if isinstance(value := parse_literal(record[role]), str):
            value = split_cell(value, commas_are_text=role in self.conventions.with_semicolons)
        return role_texts(value, role)
