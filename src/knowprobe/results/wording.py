"""Puts scores, coverage and caveats into words, so that they read the same in every table and page."""

import re
from collections.abc import Iterator

from knowprobe.results.record import HALF_PRECISIONS, SAMPLED, SUBMITTED, TaskRecord, settings


def number(value: float, share: bool = True, *, signed: bool = False, digits: int = 2) -> str:
    """Format a share in percent without the percent sign, or any other score with one more digit."""
    sign = "+" if signed else ""
    return f"{100 * value:{sign}z.{digits}f}" if share else f"{value:{sign}z.{digits + 1}f}"


def parameters(count: int) -> str:
    """Format a number of parameters with three digits, such as "108M"."""
    rounded = float(f"{count:.3g}")
    for size, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "K")):
        if rounded >= size:
            return f"{rounded / size:g}{letter}"
    return str(count)


def coverage(result: TaskRecord) -> str:
    """Return how many of the task's items were scored, such as "3,487 of 4,100"."""
    return f"{result.scored:,} of {result.total:,}"


def caveats(result: TaskRecord, *, with_seed_std: bool = True, brief: bool = False) -> list[str]:
    """Return the notes that a reader needs wherever the task's score is shown.

    `with_seed_std` adds the main metric's standard deviation over seeds, for places that do not show it.
    `brief` leaves out the figures that differ among runs, so that one note serves many cells of a table.
    """
    return [
        *(["submitted: the predictions were made elsewhere"] if result.precision == SUBMITTED else []),
        *["sampled: the server refuses temperature 0, so its replies vary"] * (result.precision == SAMPLED),
        *_seeds(result, with_seed_std and not brief),
        *(_shortfall(reason, brief) for reason in result.partial),
        *(
            f"{'some items' if brief else f'{count:,}'} not scored: {it}"
            for it, count in result.skipped.items()
        ),
        *_left_out(result, brief),
        *_knowledge(result, brief),
        *(
            [f"run in {result.precision}, which changes close calls"]
            if result.precision in HALF_PRECISIONS
            else []
        ),
        *([f"judged by {result.judge.name}"] if result.judge else []),
        *(f"run with {setting}" for setting in settings(result.options)),
        *_templates(result, brief),
    ]


def _templates(result: TaskRecord, brief: bool) -> Iterator[str]:
    if (wording := result.wording) and (kept := len(wording.kept)):
        yield f"{kept:,} of {kept + len(wording.reworded):,} relations kept their own templates"
    if (score := result.metrics.get(result.main)) and score.templates:
        low, high = (number(end(score.templates), score.share) for end in (min, max))
        ends = "" if brief else f" ({result.main} ranges from {low} to {high})"
        yield f"mean over {len(score.templates)} wordings{ends}"


def _shortfall(reason: str, brief: bool) -> str:
    is_limit = re.fullmatch(r"(limited to|only) [\d,]+ items", reason)
    return "partial: " + ("a subset of the items" if brief and is_limit else reason)


def _left_out(result: TaskRecord, brief: bool) -> Iterator[str]:
    score, lost = result.metrics.get(result.main), result.unscored_groups
    if score and score.average == "groups" and lost:
        named = ", ".join(lost[:5]) + (" and others" if len(lost) > 5 else "")
        kept = len(result.groups)
        yield f"the mean is over {kept} of {kept + len(lost)} relations, without {named}"
    if result.with_unknown:
        count = "some" if brief else f"{result.with_unknown:,}"
        yield f"{count} items have options with an unknown token, which never win"


def _knowledge(result: TaskRecord, brief: bool) -> Iterator[str]:
    links, main = result.knowledge, result.metrics.get(result.main)
    if not links or not main:
        return
    if brief:
        yield from ["no mention was linked, so the model got no knowledge of any"] * (not links.linked)
        yield from ["the added knowledge holds the answer for some items"] * bool(links.with_answer)
        return
    if not links.linked:
        yield f"no mention was linked (0 of {links.mentions:,}), so the model got no knowledge of any"
        return
    yield f"{links.linked:,} of {links.mentions:,} mentions linked ({links.linked / links.mentions:.1%})"
    if links.with_answer is not None:
        scores = ((links.score_with_answer, "on those"), (links.score_without_answer, "on the rest"))
        split = " and ".join(
            f"{number(value, main.share)} {part}" for value, part in scores if value is not None
        )
        share = f"{links.with_answer:,} of {result.scored:,} items ({links.with_answer / result.scored:.1%})"
        yield f"the added knowledge holds the answer for {share}" + f"; {result.main} is {split}" * bool(
            links.with_answer
        )


def single_seed(result: TaskRecord) -> bool:
    """Return whether the score rests on one training run, which includes a fine-tuned checkpoint's."""
    score = result.metrics.get(result.main)
    return (
        score is not None and score.spread is None and (bool(score.seeds) or result.setting == "fine-tuned")
    )


def _seeds(result: TaskRecord, with_seed_std: bool) -> list[str]:
    if single_seed(result):
        return ["a single seed: its interval leaves out the variance over seeds"]
    score = result.metrics.get(result.main)
    if score is None or score.spread is None:
        return []
    spread = f" ({result.main} has a standard deviation of {number(score.spread, score.share)})"
    return [f"mean of {len(score.seeds)} seeds{spread if with_seed_std else ''}"]


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
