"""LAMA's means over T-REx's 1-1, N-1 and N-M relations."""

import numpy as np

from knowprobe.metrics.intervals import interval
from knowprobe.report.board.admission import main_metric, read_sample
from knowprobe.report.board.contest import Estimate
from knowprobe.results.run import Run

_TASKS = ("lama.trex", "lama.typed", "lama_uhn.trex")
# As LAMA's relations.jsonl has them. A site is built without the data.
TYPES = {
    "1-1": "P36 P1376",
    "N-1": (
        "P17 P19 P20 P30 P37 P103 P127 P131 P136 P138 P140 P159 P176 P264 P276 P279 P361 P364 P407 "
        "P413 P449 P495 P740"
    ),
    "N-M": "P27 P31 P39 P47 P101 P106 P108 P178 P190 P463 P527 P530 P937 P1001 P1303 P1412",
}


def by_relation_type(run: Run, task: str) -> dict[str, tuple[Estimate, int]]:
    """The main metric over each type's relations that were scored, and their number."""
    if task not in _TASKS or not (metric := main_metric(run.tasks[task])):
        return {}
    whole = read_sample(run, task, metric)
    parts = {name: whole.take(np.isin(whole.names, it.split())[whole.groups]) for name, it in TYPES.items()}
    return {
        name: (Estimate(part.score(metric), *interval(part, metric)), len(part.names))
        for name, part in parts.items()
        if len(part)
    }
