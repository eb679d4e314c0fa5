"""The standings as CSV and JSON, and the numbers that the site's scripts read."""

import csv
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from knowprobe.metrics.metric import Floats
from knowprobe.report.board.contest import Contest, Estimate
from knowprobe.report.board.entries import Entry
from knowprobe.report.board.lineup import Contrast
from knowprobe.report.board.standings import Board, Division
from knowprobe.report.escape import csv_text

Json = dict[str, Any]

_COLUMNS = (
    *(
        "model",
        "parameters",
        "verified",
        "setting",
        "task",
        "metric",
        "better",
        "rank",
        "value",
        "low",
        "high",
    ),
    *("seeds", "spread", "items", "scored", "total", "notes"),
)


def downloads(board: Board) -> dict[str, str]:
    results = list(_results(board))
    groups = [
        {"model": row["model"], "setting": row["setting"], "task": row["task"], "metric": row["metric"]}
        | {"group": group, "value": value, "ranked": row["rank"] is not None, "notes": row["notes"]}
        for row in results
        for group, value in row.get("groups", {}).items()
    ]
    content = {
        "format": 1,
        "title": board.config.title,
        "models": [
            {"model": entry.label, "verified": entry.verified, **entry.run.model.model_dump()}
            | {"parameters": _parameters(entry)}
            for entry in board.entries
        ],
        "tasks": [_task(contest, division) for division in board.divisions for contest in division.contests],
        "results": results,
    }
    return {
        "leaderboard.csv": _csv(results, _COLUMNS),
        "groups.csv": _csv(
            groups, ("model", "setting", "task", "metric", "group", "value", "ranked", "notes")
        ),
        "leaderboard.json": json.dumps(content, indent=1) + "\n",
    }


def scripts(board: Board) -> dict[str, str]:
    """Data as scripts, as a page that was opened from disk may not fetch files. They load when needed."""
    files = {"data/overall.js": {division.setting: _recount(division) for division in board.divisions}}
    for entry in board.entries:
        files[f"data/models/{entry.slug}.js"] = _side(board, entry)
    return {
        name: f"knowprobe.data.set({json.dumps(name)},{json.dumps(content, separators=(',', ':'))});\n"
        for name, content in files.items()
    }


def _results(board: Board) -> Iterator[Json]:
    for division in board.divisions:
        for row in division.rows:
            entry = row.entry
            who = {"model": entry.label, "parameters": _parameters(entry), "verified": entry.verified}
            who["setting"] = division.setting
            if division.weights:
                what = {"task": "overall", "metric": "mean", "better": "higher", "rank": row.rank}
                yield who | what | _ends(row.score) | {"notes": division.overall_notes(row)}
            for contest in division.contests:
                if cell := contest.cells.get(entry):
                    result, own = cell.result, cell.result.metrics.get(cell.result.main)
                    yield {
                        **who,
                        "task": contest.task,
                        "metric": result.main,
                        "better": own and own.better,
                        "rank": cell.rank,
                        **_ends(cell.score),
                        "seeds": len(own.seeds) if own and own.seeds else None,
                        "spread": cell.score and cell.score.spread,
                        "items": contest.size if cell.rank else result.scored,
                        "scored": result.scored,
                        "total": result.total,
                        "notes": cell.notes,
                        "groups": cell.groups,
                    }


def _parameters(entry: Entry) -> int | None:
    """None where the size is not known, as for a submitted run."""
    return entry.run.model.parameters or None


def _ends(score: Estimate | None) -> Json:
    return {name: score and getattr(score, name) for name in ("value", "low", "high")}


def _task(contest: Contest, division: Division) -> Json:
    return {
        "task": contest.task,
        "setting": division.setting,
        "metric": contest.standard.main,
        "signature": contest.standard.signature,
        "weight": division.weights.get(contest, 0),
        "limit": contest.limit,
        "items": contest.size,
        "groups": contest.sizes,
        "baselines": contest.baselines,
    }


def _csv(rows: Sequence[Json], columns: Sequence[str]) -> str:
    def cell(value: object) -> object:
        value = "; ".join(value) if isinstance(value, list) else value
        return csv_text(value) if isinstance(value, str) else value

    stream = io.StringIO()
    csv.writer(stream).writerows([columns, *([cell(row.get(name)) for name in columns] for row in rows)])
    return stream.getvalue()


def _recount(division: Division) -> Json:
    """What the front page needs to score and rank any choice of the tasks that count."""
    return {
        "tasks": {
            contest.task: {
                "family": contest.family,
                "step": division.item_weights.get(contest, 0),
                "baselines": contest.baselines,
                "scores": [
                    [entry.slug, _ends(score) | {"rank": contest.cells[entry].rank}]
                    for entry, score in contest.ranked.items()
                ],
            }
            for contest in division.weights
        },
        "overlaps": [
            {
                "tasks": [one.task, other.task],
                "models": [entry.slug for entry in shared.entries],
                "correlations": [shared.correlations[entry] for entry in shared.entries],
                "products": [_brief(line[:place]) for place, line in enumerate(shared.products)],
            }
            for (one, other), shared in division.overlaps.items()
        ],
    }


def _side(board: Board, entry: Entry) -> Json:
    """One side of the two-model view. `rivals` follows the order of the board's entries."""
    lines: list[Json] = []
    for division in board.divisions:
        for row in division.rows if division.weights else ():
            if row.entry is entry:
                lines.append(
                    {
                        "key": f"{division.setting}/",
                        "score": row.score and asdict(row.score),
                        "notes": division.overall_notes(row),
                        "rivals": _rivals(division.contrast, entry, board.entries),
                    }
                )
        lines += [
            {
                "key": f"{division.setting}/{contest.task}",
                "score": cell.score and asdict(cell.score),
                "notes": cell.notes,
                "rivals": _rivals(contest.contrast, entry, board.entries),
                "groups": _groups(contest, cell.groups) if cell.rank else [],
            }
            for contest in division.contests
            if (cell := contest.cells.get(entry))
        ]
    return {"lines": lines}


def _groups(contest: Contest, values: Mapping[str, float]) -> list[Json]:
    labels = contest.standard.group_labels
    return [
        {"name": name, "label": labels.get(name, ""), "items": size, "value": values[name]}
        for name, size in contest.sizes.items()
    ]


def _rivals(
    tests: Contrast | None, entry: Entry, everyone: Sequence[Entry]
) -> list[tuple[float, int] | None]:
    """For each rival, the margin of the difference, and 1, -1 or 0 as this entry wins, loses or ties."""
    if tests is None or entry not in tests.places:
        return []
    own = tests.places[entry]
    verdicts = tests.beats[own].astype(int) - tests.beats[:, own]
    found = dict(
        zip(tests.places, zip(_brief(tests.margins[own]), verdicts.tolist(), strict=True), strict=True)
    )
    return [found.get(rival) for rival in everyone]


def _brief(numbers: Floats) -> list[float]:
    return [float(f"{number:.6g}") for number in numbers.tolist()]
