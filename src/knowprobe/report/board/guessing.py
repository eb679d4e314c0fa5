"""Knowledge or guessing: the metrics of several tasks, gathered by the question that they answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from knowprobe.metrics.calibration import BINS, bin_of
from knowprobe.metrics.intervals import wilson
from knowprobe.report.board.contest import Estimate
from knowprobe.report.board.entries import Entry
from knowprobe.report.samples import checked_sample, sample_rows
from knowprobe.results.record import Score
from knowprobe.results.run import Run

_DIAGRAMS = 2


@dataclass(frozen=True)
class Measure:
    task: str
    metric: str
    label: str
    meaning: str
    headline: bool = True
    """Whether the front page has it too."""
    lower: bool = False
    """Whether it is a sign of guessing."""

    def of(self, run: Run) -> Score | None:
        return run.tasks[self.task].metrics.get(self.metric) if self.task in run.tasks else None


_PRIOR, _UNIFORM = "bias.prompt_only", "bias.uniform"
_PROMPT = (
    Measure(_PRIOR, "p@1", "As asked", "the LAMA score on T-REx"),
    Measure(_PRIOR, "p@1_hidden", "Subject hidden", "what the prompt earns alone", lower=True),
    Measure(_PRIOR, "unchanged", "Same answer", "with and without the subject", lower=True),
    Measure(_UNIFORM, "p@1_uniform", "Even answers", "a common answer counts no more than a rare one"),
    Measure(_PRIOR, "p@1_typed", "Fewer candidates", "only the answers of the relation are ranked"),
    Measure(_PRIOR, "p@1_debiased", "Prior divided out", "among the answers of the relation"),
)
_PARAPHRASES = tuple(
    Measure(task, metric, label, meaning, headline=metric != "accuracy")
    for task in ("pararel.trex", "pararel.left_to_right")
    for metric, label, meaning in (
        ("accuracy", "One wording", "right with the first pattern"),
        ("consistency", "Consistency", "pairs of patterns with the same answer"),
        ("consistent_accuracy", "Every wording", "right with all patterns"),
    )
)


def questions(entries: Sequence[Entry], tasks: Sequence[str]) -> dict[str, list[Measure]]:
    """The measures that some of the entries have in these tasks."""
    calibration = [
        Measure(task, "ece", "Calibration error", "confidence against accuracy", lower=True) for task in tasks
    ]
    asked = {
        "How much comes from the prompt?": _PROMPT,
        "Do paraphrases agree?": _PARAPHRASES,
        "Does it know when it is right?": calibration,
    }
    found = {
        question: [it for it in measures if it.task in tasks and any(it.of(each.run) for each in entries)]
        for question, measures in asked.items()
    }
    return {question: measures for question, measures in found.items() if measures}


@dataclass(frozen=True)
class Bin:
    confidence: float
    """The mean over its rows."""
    accuracy: Estimate
    rows: int


def reliability(run: Run, tasks: Sequence[str]) -> dict[str, list[Bin]]:
    """The bins that hold rows, for the largest task of each kind that has a calibration error."""
    sizes = sorted(
        (it for it in tasks if "ece" in run.tasks[it].metrics), key=lambda it: -run.tasks[it].scored
    )
    largest = {run.tasks[task].kind: task for task in reversed(sizes)}
    return {task: _bins(run, task) for task in [it for it in sizes if it in largest.values()][:_DIAGRAMS]}


def _bins(run: Run, task: str) -> list[Bin]:
    metric = run.tasks[task].metrics["ece"].metric
    rows = sample_rows(run, task, metric)
    rows_per_item = rows["skipped"].null_count / len(checked_sample(run, task, rows, metric))
    rows = rows.filter(rows["skipped"].is_null())
    confidence, correct = (np.array(rows[name].to_pylist(), float) for name in metric.columns)
    counts, stated, hits = (np.bincount(bin_of(confidence), it, BINS) for it in (None, confidence, correct))
    # The rows of one item are not independent, so together they count as one.
    return [
        Bin(total / count, Estimate(right / count, *wilson(right / count, count / rows_per_item)), int(count))
        for count, total, right in zip(counts.tolist(), stated.tolist(), hits.tolist(), strict=True)
        if count
    ]
