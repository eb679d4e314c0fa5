"""How the site words names, sizes, times and what a task's ranks rest on."""

from collections.abc import Sequence

from markdown_it import MarkdownIt
from markupsafe import Markup

from knowprobe.report.board.contest import Cell, Contest
from knowprobe.report.layout import counted
from knowprobe.results.record import TaskRecord
from knowprobe.results.wording import caveats, single_seed

_LONGEST_NAME = 24


def name_parts(label: str) -> tuple[str, str, str]:
    """The owner, the model, and what was added to it, such as "+ text of conceptnet"."""
    model, plus, added = label.partition(" + ")
    owner, _, name = model.rstrip("/").rpartition("/")
    return owner, name or model, f"+ {added}" if plus else ""


def short_parts(label: str) -> tuple[str, str]:
    """The last two of those. Each addition is cut by itself, so that a model's variants still differ."""
    _, name, added = name_parts(label)
    return _cut(name), " + ".join(map(_cut, added.split(" + ")))


def short_name(label: str) -> str:
    return " ".join(filter(None, short_parts(label)))


def _cut(name: str) -> str:
    """In the middle, as names tend to differ at their ends."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def parameters(count: int) -> str:
    rounded = float(f"{count:.3g}")
    for size, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")):
        if rounded >= size:
            return f"{rounded / size:g}{letter}"
    return str(count) if count > 0 else "size unknown"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def memory(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def percent_of(part: int, whole: int) -> str:
    """Rounded down, so that only all is 100%."""
    return f"{100 * part // max(whole, 1)}%"


def flag(cell: Cell, contest: Contest) -> str:
    """The few words under a score that tell the reader to look at its notes."""
    return ", ".join(filter(None, [_shortfall(cell, contest), _seeds(cell)]))


def _seeds(cell: Cell) -> str:
    if single_seed(cell.result):
        return "single seed"
    own = cell.result.metrics.get(cell.result.main)
    return counted(len(own.seeds), "seed") if own and own.seeds else ""


def _shortfall(cell: Cell, contest: Contest) -> str:
    result = cell.result
    if cell.reason:
        return "partial" if result.partial else "unranked"
    if cell.covered is not None and cell.covered < contest.asked:
        if contest.asked < 100:
            return f"{cell.covered} of {contest.asked} scored"
        return f"{percent_of(cell.covered, contest.asked)} scored"
    return "subset" if contest.limit else "see notes" if len(cell.notes) > bool(_seeds(cell)) else ""


def own_flag(result: TaskRecord) -> str:
    """The few words under a run's own score, if there is something to say of it."""
    if result.partial:
        return "partial"
    if result.scored < result.total:
        return f"{percent_of(result.scored, result.total)} scored"
    return "see notes" if caveats(result) else ""


def basis(contest: Contest) -> str:
    """Which items the ranks rest on, where that is not simply all of the task's. Else nothing."""
    total = contest.standard.total
    whole = f"the task's {total:,}"
    if contest.limit:
        whole = f"the seeded subset of {contest.limit:,} (--limit {contest.limit}) out of {total:,}"
    if not contest.size:
        return "No run is ranked."
    if contest.size < (contest.limit or total):
        who = "every ranked model"
        if contest.references:
            who = f"the reference ({', '.join(run.model.name for run in contest.references)})"
        return f"Scores and ranks use the {counted(contest.size, 'item')} that {who} could score, of {whole}."
    return f"Scores and ranks use {whole} items." if contest.limit else ""


def bases(contests: Sequence[Contest]) -> str:
    """The same in brief, for a whole table."""
    kinds = []
    if any(contest.limit for contest in contests):
        kinds.append("a seeded subset")
    if narrowed := [each for each in contests if 0 < each.size < (each.limit or each.standard.total)]:
        kinds.append(
            "the reference's items" if narrowed[0].references else "the items that ranked models share"
        )
    if not kinds:
        return "In some tasks no run is ranked."
    return f"Where the last row says so, scores and ranks use {' or '.join(kinds)}, not the whole task."


def markdown(text: str) -> Markup:
    """Markdown without raw HTML or images, and with its headings below those of the page."""
    parser = MarkdownIt("commonmark", {"html": False}).enable("table").disable("image")
    tokens = parser.parse(text)
    if tokens and tokens[0].tag == "h1":
        tokens = tokens[3:]  # The page has its own title.
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):
            token.tag = "h3"
        if token.type in ("table_open", "fence", "code_block"):
            token.attrSet("tabindex", "0")  # They scroll on a phone.
    return Markup(parser.renderer.render(tokens, parser.options, {}))
