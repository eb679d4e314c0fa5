"""Sample hits and misses for a model's page."""

from collections.abc import Collection

import pyarrow.compute as pc

from knowprobe.catalog.lookup import definitions
from knowprobe.results.run import TEXT_COLUMNS, Run

EXAMPLES = 4
LONGEST_TEXT = 400

Example = dict[str, str]


def may_show(run: Run, task: str, asked_for: Collection[str]) -> bool:
    """Whether prompts may be published. A run's record cannot allow what the definition forbids."""
    definition = definitions().get(task)
    return task in asked_for or (run.tasks[task].republish and (definition is None or definition.republish))


def examples(run: Run, task: str) -> tuple[list[Example], list[Example]]:
    """Hits and misses with the lowest ids. Ids are hashes, so nobody has picked them."""
    rows = run.items(task)
    if "correct" not in rows.column_names:
        return [], []
    rows = rows.select(["id", "correct", *TEXT_COLUMNS]).filter(rows["prompt"].is_valid())

    def first(correct: bool) -> list[Example]:
        chosen = rows.filter(rows["correct"] if correct else pc.invert(rows["correct"]))
        if not len(chosen):
            return []
        chosen = chosen.take(pc.bottom_k_unstable(chosen["id"], EXAMPLES)).sort_by("id")
        return [{name: _cut(row[name] or "") for name in TEXT_COLUMNS} for row in chosen.to_pylist()]

    return first(True), first(False)


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + "…"
