"""The table at the end of a run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.table import Table

from knowprobe.cli.console import err, out, table

if TYPE_CHECKING:
    from knowprobe.results.record import TaskRecord
    from knowprobe.results.run import Run


def print_result(run: "Run", tasks: Sequence[str], *, as_json: bool, by_group: bool, quiet: bool) -> None:
    if as_json:
        print(run.record.model_dump_json(indent=1))
    else:
        _print_table(run, tasks, by_group)
    if not quiet:
        err.print(f"Results are in {run.path}", soft_wrap=True)


def _print_table(run: "Run", tasks: Sequence[str], by_group: bool) -> None:
    from knowprobe.catalog.lookup import resolve
    from knowprobe.results.wording import caveats

    scores = table("task", "metric", "score>", "95% interval>", "items scored>", title=run.model.name)
    scores.columns[0].no_wrap = True
    notes, legend = [], dict.fromkeys(["Shares are in percent."])
    for name in (definition.name for definition in resolve(tasks)):
        if name in run.record.unavailable:
            scores.add_row(name, "", "-", "", "unavailable")
            notes.append(f"{name}: {run.record.unavailable[name]}")
        elif result := run.tasks.get(name):
            _add_task(scores, name, result, by_group)
            notes += [f"{name}: {caveat}" for caveat in caveats(result)]
            if any(score.better == "lower" for score in result.metrics.values()):
                legend["↓ Lower is better."] = None
            if result.partial:
                legend["* Partial."] = None
    out.print(scores)
    out.print(" ".join(legend), style="dim")
    for note in notes:
        out.print(note, soft_wrap=True)


def _add_task(scores: Table, name: str, result: "TaskRecord", by_group: bool) -> None:
    from knowprobe.results.wording import coverage, number

    covered = coverage(result) + (" *" if result.partial else "")
    if not result.metrics:
        scores.add_row(name, result.main, "-", "", covered)
    for metric, score in sorted(result.metrics.items(), key=lambda entry: entry[0] != result.main):
        main = metric == result.main
        scores.add_row(
            name if main else "",
            metric + (" ↓" if score.better == "lower" else ""),
            number(score.value, score.share),
            f"{number(score.low, score.share)} to {number(score.high, score.share)}",
            covered if main else "",
            style="bold" if main else "",
        )
    for group, values in result.groups.items() if by_group else ():
        value = number(values[result.main], result.metrics[result.main].share)
        scores.add_row(f"  {group}", result.main, value, "", f"{values['scored']:,}")
