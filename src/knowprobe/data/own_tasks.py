"""Reads the items of a user's YAML task, by putting rows from files or the Hub through its templates."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, NonNegativeInt

from knowprobe.data.cells import format_value, parse_literal, split_answers, split_distinct
from knowprobe.data.fact_answers import MOST_OPTIONS
from knowprobe.data.fact_files import user_encoding
from knowprobe.data.fact_parser import is_critical
from knowprobe.data.facts import Dataset, Fact, Reading
from knowprobe.data.files import NoData
from knowprobe.data.own_facts import other_true_options
from knowprobe.data.shots import with_shots
from knowprobe.data.tables import MOST_ROWS, Records, read_records
from knowprobe.errors import KnowprobeError, unknown
from knowprobe.requests import BLANK, Mention, Vocabulary

Templates = str | tuple[str, ...]
# With fewer passages than this, a test that flips whole passages would miss even a large drop.
_FEWEST_CLUSTERS = 20


class DataSplits(BaseModel, frozen=True, extra="forbid"):
    """The `data` section of a task. Each split is a file, or the name of a split if `hub` is set."""

    test: str
    train: str | None = None
    validation: str | None = None
    hub: str | None = None
    """A Hub id or a folder, as `datasets.load_dataset` takes it."""
    config: str | None = None
    revision: str | None = None


class ItemTemplates(BaseModel, frozen=True, extra="forbid"):
    """The `item` section of a task. Each field has Jinja templates that are filled from one row."""

    prompt: Templates
    answer: Templates
    options: Templates = ()
    aliases: Templates = ()
    mentions: Templates = ()
    negated: str = ""
    context: str = ""
    subject: str = ""
    group: str = ""
    critical: str = ""
    id: str = ""


@dataclass(frozen=True)
class YamlTask:
    """Everything that the reader needs from a task's YAML file and from its kind."""

    file: Path
    data: DataSplits
    item: ItemTemplates
    classes: tuple[str, ...]
    vocabulary: tuple[str, ...] | None
    """Words that are ranked beside the answers, or None if the kind ranks no vocabulary."""
    blank: bool
    """True if each prompt needs a blank for its answer."""
    several: bool
    """True if an item may have several true answers."""

    @cached_property
    def templates(self) -> dict[str, list[Any]]:
        """The compiled templates of each field of `item`."""
        from knowprobe.data.templates import Template

        return {
            name: [
                Template(f"item.{name}", it) for it in ([given] if isinstance(given, str) else given) if it
            ]
            for name, given in self.item
        }

    @cached_property
    def columns(self) -> list[str]:
        """The sorted names of the columns that the templates read."""
        found = {name for each in self.templates.values() for it in each for name in it.columns}
        if not found:
            raise KnowprobeError("item: no template reads a column. Name one as in {{ question }}.")
        return sorted(found)


def read_task(folder: Path, task: YamlTask, *, training: bool = False, encoding: str = "") -> Dataset:
    """Read the task's test split, and with `training` its other splits too. `folder` is not used."""

    def read(split: str | None) -> list[Fact]:
        if not split:
            return []
        where = f"{task.data.hub}, split {split}" if task.data.hub else task.file.parent / split
        facts = []
        for number, row in _records(task, split, encoding):
            try:
                facts.append(fact_from(task, dict.fromkeys(task.columns, "") | row))
            except ValueError as error:
                raise KnowprobeError(f"{task.file}: {error} ({where}, row {number}).") from error
        return facts

    facts = _clustered_by_passage(read(task.data.test))
    dataset = Dataset(facts, len(facts), classes=task.classes)
    if task.vocabulary is not None:
        answers = {it for fact in facts for it in (fact.answer, *fact.also_true) if it}
        dataset = replace(
            dataset, vocabulary=Vocabulary(tuple(sorted(answers.union(task.vocabulary))), as_written=True)
        )
    if not training:
        return dataset
    train = read(task.data.train)
    if not (task.classes or task.item.options or task.item.context):
        # A generator is trained on each reference as an example of its own.
        train = [replace(fact, references=(text,)) for fact in train for text in fact.references]
    return replace(dataset, train=train, train_rows=len(train), held_out=read(task.data.validation))


def _clustered_by_passage(facts: list[Fact]) -> list[Fact]:
    """Make each passage's questions a cluster, unless most questions are about a few passages.

    A few passages are taken as fixed, as relations are. Kish's effective count allows for their sizes.
    """
    sizes = Counter(fact.context for fact in facts if isinstance(fact, Reading))
    if sizes.total() ** 2 < _FEWEST_CLUSTERS * sum(size**2 for size in sizes.values()):
        return facts
    return [replace(fact, cluster=fact.context) if isinstance(fact, Reading) else fact for fact in facts]


def read_with_shots(
    folder: Path, task: YamlTask, *, shots: NonNegativeInt = 0, seed: int = 0, encoding: str = ""
) -> Dataset:
    """Read the task's test split, and give each item `shots` solved examples from the training split."""
    dataset = read_task(folder, task, encoding=encoding)
    if not shots:
        return dataset
    training_split = task.data.model_copy(update={"test": task.data.train})
    examples = read_task(folder, replace(task, data=training_split), encoding=encoding)
    # `with_shots` compares subjects to avoid showing an item its own question, so they are set to prompts.
    facts, train = ([replace(it, subject=it.prompts[0]) for it in part.facts] for part in (dataset, examples))
    asked = zip(dataset.facts, with_shots(facts, train, shots, seed), strict=True)
    return replace(dataset, facts=[replace(fact, shots=it.shots) for fact, it in asked])


@contextmanager
def offline() -> Iterator[None]:
    """Make the `datasets` and Hub libraries use only their caches within this block."""
    from datasets import config
    from huggingface_hub import constants

    before = config.HF_HUB_OFFLINE, constants.HF_HUB_OFFLINE
    config.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE = True
    try:
        yield
    finally:
        config.HF_HUB_OFFLINE, constants.HF_HUB_OFFLINE = before


def _records(task: YamlTask, split: str, encoding: str) -> Records:
    data, columns = task.data, task.columns
    if not data.hub:
        try:
            yield from read_records(task.file.parent / split, columns, user_encoding(encoding))
        except KnowprobeError as error:
            raise KnowprobeError(f"{task.file}: data: {error}") from error
        return
    from datasets import load_dataset

    beside = task.file.parent / data.hub
    try:
        rows = load_dataset(
            str(beside) if beside.is_dir() else data.hub, data.config, split=split, revision=data.revision
        )
    except Exception as error:  # The library raises its own errors, Arrow's and its HTTP client's.
        message = f"{task.file}: data: cannot load {data.hub}, split {split} ({str(error).rstrip('.')})."
        if beside.is_dir():  # The user's own folder is at fault, and no download would help.
            raise KnowprobeError(message) from error
        raise NoData(message, "its dataset could not be loaded") from error
    for name in columns:
        if name not in rows.column_names:
            raise KnowprobeError(f"{task.file}: item: {unknown('column', name, rows.column_names)}")
    if len(rows) > MOST_ROWS:
        raise KnowprobeError(f"{task.file}: data: too many rows. Take some, as in {split}[:{MOST_ROWS}].")
    yield from enumerate(rows.select_columns(columns), start=1)


def fact_from(task: YamlTask, row: Mapping[str, Any]) -> Fact:
    """Put one row through the task's templates. A `ValueError` names the field that is at fault."""

    def texts(name: str, parts: Callable[[str], Iterable[str]] = lambda text: [text]) -> list[str]:
        """Render a field of `item` as texts. The text of a lone template is split by `parts`."""
        values = [template(row) for template in task.templates[name]]
        if len(values) == 1 and isinstance(getattr(task.item, name), str):
            (value,) = values
            values = list(
                parts(value) if isinstance(value, str) else value if isinstance(value, list) else values
            )
        if any(isinstance(it, dict | list) for it in values):
            raise ValueError(f"item.{name}: this should give texts, and gives a list or an object for one")
        return [text for text in (format_value(it).strip() for it in values) if text]

    def one(name: str) -> str:
        return " ".join(texts(name))

    prompts = tuple(_with_blank(text, "prompt", task.blank) for text in texts("prompt"))
    answers, options = texts("answer"), tuple(texts("options", split_distinct))
    if not prompts or not answers:
        raise ValueError(f"item.{'answer' if prompts else 'prompt'}: this gives an empty text")
    if task.classes and task.several:
        answers = texts("answer", split_distinct)
    elif task.several and not task.item.context and answers[0] not in options:
        answers = texts("answer", _answers_in) or answers
    answers = list(dict.fromkeys([*answers, *texts("aliases", split_distinct)]))
    try:
        critical = is_critical(one("critical"))
    except ValueError as error:
        raise ValueError(f"item.{error}") from error
    fact = Fact(
        one("group") or "all",
        one("subject"),
        answers[0],
        prompts,
        contrast=_with_blank(one("negated"), "negated", task.blank) if task.item.negated else None,
        source_id=one("id") or None,
        critical=critical,
    )
    if len(answers) > 1 and not task.several:
        raise ValueError("item.answer: this kind takes one answer. For several true options, use kind: facts")
    if task.item.options:
        _check_among(answers[:1], options, "options")
        if len(options) > MOST_OPTIONS:
            raise ValueError(f"item.options: there are more than {MOST_OPTIONS:,}. Keep fewer")
        true = other_true_options(answers[0], answers, options) if task.several else ()
        if not (task.blank or fact.subject):  # A multiple-choice head reads the subject as its question.
            fact = replace(fact, subject=prompts[0].removesuffix("[MASK]").rstrip() or prompts[0])
        return replace(fact, options=options, gold=options.index(answers[0]), also_true=true)
    if task.classes:
        _check_among(answers, task.classes, "classes")
        mentions = tuple(_mention(prompts[0], text) for text in texts("mentions"))
        return replace(
            fact, answer=", ".join(sorted(answers)), labels=tuple(sorted(answers)), mentions=mentions
        )
    if task.item.context:
        if (start := (context := one("context")).find(answers[0])) < 0:
            raise ValueError(f"item.answer: '{answers[0][:60]}' is not in the context")
        reading = Reading(fact.group, prompts[0], answers[0], prompts, context=context, start=start)
        return replace(reading, references=tuple(answers), source_id=fact.source_id, critical=critical)
    if task.vocabulary is not None:
        return replace(fact, also_true=tuple(answers[1:]))
    return replace(fact, references=tuple(answers))


def _answers_in(cell: str) -> list[Any]:
    """Return the answers in a cell that has a list literal, or several texts between bars."""
    return written if isinstance(written := parse_literal(cell), list) else split_answers(cell)


def _check_among(answers: list[str], known: tuple[str, ...], what: str) -> None:
    for answer in answers:
        if answer not in known:
            some = " | ".join(it[:30] for it in known[:10]) or "none"
            raise ValueError(f"item.answer: '{answer[:60]}' is not among the {what}, which are: {some}")


def _with_blank(text: str, field: str, needed: bool) -> str:
    """Return the prompt with its blank. A [MASK] in the data is the blank only if the template has none."""
    if not needed:
        return text.replace(BLANK, "[MASK]")
    text = text if BLANK in text else text.replace("[MASK]", BLANK)
    if text.count(BLANK) != 1:
        raise ValueError(
            f"item.{field}: this needs one [MASK] where the answer goes, and has {text.count(BLANK)}"
        )
    return text


def _mention(prompt: str, given: str) -> Mention:
    """Find a mention in the prompt. It is given as a text that occurs once, or as offsets such as `4:9`."""
    places = [it.span() for it in re.finditer(rf"(?<![A-Za-z]){re.escape(given)}(?![A-Za-z])", prompt)]
    if not places and (span := re.fullmatch(r"(\d+):(\d+)", given)):
        places = [(start, end) for start, end in [map(int, span.groups())] if start < end <= len(prompt)]
    if len(places) != 1:
        raise ValueError(
            f"item.mentions: the prompt has '{given[:60]}' {len(places)} times. "
            "Give a text that it has once, or the characters' places, as in 4:9"
        )
    return Mention(*places[0])
