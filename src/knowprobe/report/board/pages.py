"""Renders the site's pages from the templates in `leaderboard/`, and defines the functions that they call."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from importlib.resources import files
from statistics import fmean
from typing import Any

from jinja2 import DictLoader, Environment, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from knowprobe import __version__
from knowprobe.catalog import titles
from knowprobe.catalog.lookup import definitions
from knowprobe.kinds.kind import Kind, kinds
from knowprobe.report.board import details
from knowprobe.report.board.entries import Entry, numbered, slug
from knowprobe.report.board.overall import Board
from knowprobe.report.board.ranking import TaskRanking
from knowprobe.report.board.reported import reported_tables
from knowprobe.report.board.scores import BoardResult
from knowprobe.report.formatting import counted
from knowprobe.report.published import published_figures
from knowprobe.results import wording

# A chart of training has as many lines as the style has colours that are told apart with ease.
LINES_IN_CHART = 3
# This finds templates' indentation and line breaks after statements, which would be repeated for each model.
_LAYOUT = re.compile(r"^ *(?:(\{%(?:(?!%\}).)*%\})\n)?", re.MULTILINE)


def pages(
    board: Board, about: Mapping[Entry, details.ModelDetails], shown: Collection[str]
) -> dict[str, str]:
    """Return each page's text by its path in the site. `shown` are the tasks that `show_prompts` names."""
    templates = {name: _LAYOUT.sub(r"\1", text) for name, text in _read("templates").items()}
    environment = Environment(loader=DictLoader(templates), autoescape=True, undefined=StrictUndefined)
    task_pages = {
        task: f"tasks/{name}.html"
        for task, name in zip(board.tasks, numbered(map(slug, board.tasks)), strict=True)
    }
    published = published_figures(board.config.published, [entry.run for entry in board.entries])
    helpers = (
        counted,
        training_curves,
        wording.duration,
        score_note,
        heat_map_shades,
        markdown,
        memory,
        wording.parameters,
        percent_of,
        shade,
    )
    environment.globals.update(
        {helper.__name__: helper for helper in helpers},
        board=board,
        about=about,
        published=published,
        reported_tables=reported_tables(published),
        version=__version__,
        definitions=definitions(),
        task_pages=task_pages,
        details=details,
        titles=titles,
        wording=wording,
        title_of=cache(partial(_title, board)),
        description_of=partial(_description, board),
        lines_in_chart=LINES_IN_CHART,
        rankc_ends=cache(partial(_rankc_ends, about)),
        examples=partial(details.examples, show_prompts=shown),
    )

    environment.tests["single_seed"] = wording.single_seed
    environment.filters["measured"] = lambda results, measure: measure.of(results)

    def render(template: str, root: str = "", **context: object) -> str:
        return environment.get_template(template).render(root=root, **context)

    return {
        **{f"static/{name}": text for name, text in _read("static").items()},
        "index.html": render("index.html"),
        "compare.html": render("compare.html"),
        **{page: render("task.html", "../", task=task) for task, page in task_pages.items()},
        **{entry.page: render("model.html", "../", entry=entry) for entry in board.entries},
    }


def score_note(result: BoardResult) -> str:
    """Return the few words under a score that say what it rests on, or "" if that is the whole task."""
    record = result.record
    stored, words = record.metrics.get(record.main), []
    if result.excluded:
        words.append("not ranked" if result.complete else "partial")
    if result.scored < result.asked:
        whole = result.asked < 100
        share = f"{result.scored} of {result.asked}" if whole else percent_of(result.scored, result.asked)
        words.append(f"{share} scored")
    if result.shortfall:
        words.append(f"{result.shortfall}, so no rank" if record.unscored_groups else "too few for a rank")
    if wording.single_seed(record):
        words.append("single seed")
    elif stored and stored.seeds:
        words.append(counted(len(stored.seeds), "seed"))
    return "; ".join(words)


def training_curves(
    entries: Iterable[Entry], ranking: TaskRanking | None = None
) -> list[list[dict[str, Any]]]:
    """Return charts of the checkpoints among the entries, each a list of lines with their entries by step.

    With a task, a chart holds only checkpoints that were asked the same items of it.
    """
    found: dict[object, dict[tuple[str, object], list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        model, result = entry.run.model, ranking and ranking.results[entry]
        if model.series is not None and model.step is not None and (not result or result.score):
            items = result and (result.record.signature, result.record.subset.groups, result.asked)
            found[items][model.series, (model.series_id, model.flags)].append(entry)
    charts = []
    for series in found.values():
        lines, names = [], numbered(name for name, _ in series)
        for name, members in sorted(zip(names, series.values(), strict=True), key=lambda it: it[0]):
            steps = {
                it.id: it.run.model.step or 0 for it in sorted(members, key=lambda it: it.run.model.step or 0)
            }
            if len(set(steps.values())) > 1:
                # Two checkpoints at one step come from different trainings, which no line may join.
                joined = len(set(steps.values())) == len(steps)
                lines.append({"name": name, "steps": list(steps.items()), "joined": joined})
        charts += [lines[start : start + LINES_IN_CHART] for start in range(0, len(lines), LINES_IN_CHART)]
    return charts


def heat_map_shades(ranking: TaskRanking) -> dict[str, dict[Entry, int | None]]:
    """Return, for each relation, easiest first, each run's shade from 0 (worst) to 9, or None if unscored."""
    results = {entry: it for entry, it in ranking.results.items() if it.score and not it.excluded}
    sign = -1 if ranking.metric and ranking.metric.better == "lower" else 1
    rows = {
        group: {
            entry: sign * it.relations[group][0].value
            for entry, it in results.items()
            if group in it.relations
        }
        for group in ranking.pairs.relations
    }
    rows = {group: row for group, row in rows.items() if row}
    values = [0, *(value for row in rows.values() for value in row.values())]
    ends = min(values), max(values)
    return {
        group: {it: shade(row[it], ends) if it in row else None for it in results}
        for group, row in sorted(rows.items(), key=lambda it: -fmean(it[1].values()))
    }


def shade(value: float, ends: Sequence[float]) -> int:
    """Return a heat map's shade for a value, from 0 at the first of the `ends` to 9 at the second."""
    return min(9, int(10 * (value - ends[0]) / (ends[1] - ends[0] or 1)))


def memory(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def percent_of(part: int, whole: int) -> str:
    """Format a share in percent, rounded down so that only the whole is 100%."""
    return f"{100 * part // max(whole, 1)}%"


def markdown(text: str) -> Markup:
    """Render Markdown as HTML, without raw HTML or images, and with its headings below those of the page."""
    parser = MarkdownIt("commonmark", {"html": False}).enable("table").disable("image")
    tokens = parser.parse(text)
    if tokens and tokens[0].tag == "h1":
        tokens = tokens[3:]  # The page has its own title.
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):
            token.tag = "h3"
        if token.type in ("table_open", "fence", "code_block"):
            token.attrSet("tabindex", "0")  # They scroll on a phone, so a keyboard has to reach them.
    return Markup(parser.renderer.render(tokens, parser.options, {}))


def _rankc_ends(about: Mapping[Entry, details.ModelDetails], ranking: TaskRanking) -> list[float]:
    """Return the least and the greatest RankC of any run in a task, or nothing if no run has one."""
    scores = filter(None, (about[entry].languages[ranking.task] for entry in ranking.results))
    values = [value for it in scores for value in it.pairs]
    return values and [min(values), max(values)]


def _title(board: Board, task: str) -> titles.TaskTitle:
    """Return the title that `board.toml` or the user's own file gives a task, or else the usual one."""
    origin, usual = _ranking(board, task).canonical.origin, titles.task_title(task)
    given = board.config.rules(task).title or (origin and origin.title)
    return titles.TaskTitle(usual.family, given) if given else usual


def _description(board: Board, task: str) -> str:
    """Return a sentence on what a task measures. For a user's file without a summary, the run gives it."""
    record, definition = _ranking(board, task).canonical, definitions().get(task)
    summary = definition.summary if definition else record.origin and record.origin.summary
    if given := board.config.rules(task).description or (summary != "Your own task" and summary):
        return given.rstrip(".") + "."
    source = f" from {record.origin.file}" if record.origin else ""
    relations = f", in {len(record.groups):,} relations" if len(record.groups) > 1 else ""
    how = kinds().get(record.kind, Kind).description
    return f"{counted(record.total, 'item')}{source}{relations}. {how}".strip()


def _ranking(board: Board, task: str) -> TaskRanking:
    return next(it for it in board.rankings if it.task == task)


def _read(folder: str) -> dict[str, str]:
    found = files("knowprobe.site_files").joinpath(folder).iterdir()
    return {file.name: file.read_text(encoding="utf-8") for file in found if not file.name.startswith(".")}
