"""The site's files, rendered from the templates in `knowprobe.site_files`."""

import re
from collections.abc import Collection
from functools import partial
from importlib.resources import files

from jinja2 import DictLoader, Environment, StrictUndefined

from knowprobe import __version__
from knowprobe.catalog.lookup import definitions
from knowprobe.report.board import charts, guessing, phrases, series
from knowprobe.report.board.entries import slugs
from knowprobe.report.board.examples import examples, may_show
from knowprobe.report.board.relation_types import by_relation_type
from knowprobe.report.board.standings import Board
from knowprobe.results import wording

_LAYOUT = re.compile(r"^ *(?:(\{%(?:(?!%\}).)*%\})\n)?", re.MULTILINE)


def pages(board: Board, show_prompts: Collection[str]) -> dict[str, str]:
    """Each file's path below the site's folder, with its text."""
    # Indentation, and lines that hold only a statement, would be repeated for every model and task.
    templates = {name: _LAYOUT.sub(r"\1", text) for name, text in _read("templates").items()}
    environment = Environment(
        loader=DictLoader(templates),
        autoescape=True,
        undefined=StrictUndefined,
    )
    task_pages = {
        task: f"tasks/{slug}.html" for task, slug in zip(board.tasks, slugs(board.tasks), strict=True)
    }
    environment.globals.update(
        board=board,
        version=__version__,
        definitions=definitions(),
        task_pages=task_pages,
        charts=charts,
        guessing=guessing,
        series=series,
        by_relation_type=by_relation_type,
        phrases=phrases,
        wording=wording,
        examples=examples,
        may_show=partial(may_show, asked_for=show_prompts),
    )

    def render(template: str, root: str = "", **context: object) -> str:
        return environment.get_template(template).render(root=root, **context)

    return {
        **{f"static/{name}": text for name, text in _read("static").items()},
        "index.html": render("index.html"),
        "compare.html": render("compare.html"),
        **{page: render("task.html", "../", task=task) for task, page in task_pages.items()},
        **{f"models/{entry.slug}.html": render("model.html", "../", entry=entry) for entry in board.entries},
    }


def _read(folder: str) -> dict[str, str]:
    found = files("knowprobe.site_files").joinpath(folder).iterdir()
    return {file.name: file.read_text(encoding="utf-8") for file in found if not file.name.startswith(".")}
