"""Rows to the counts and scores that `run.json` holds for a task."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from knowprobe.metrics.intervals import interval
from knowprobe.metrics.metric import Metric
from knowprobe.metrics.sample import Sample
from knowprobe.results.record import Score


def summarize(rows: pa.Table, metrics: Mapping[str, Metric]) -> dict[str, Any]:
    """The fields `scored`, `skipped`, `metrics` and `groups` of a task's record."""
    reasons = dict(zip(rows["item"].to_pylist(), rows["skipped"].to_pylist(), strict=True))
    skipped = Counter(reasons.values())
    scored = skipped.pop(None, 0)
    scores: dict[str, Score] = {}
    groups: dict[str, dict[str, int | float]] = {}
    for name, metric in metrics.items() if scored else ():
        sample = Sample.of(rows, metric)
        sums = sample.sums()
        low, high = interval(sample, metric)
        scores[name] = Score(value=float(metric.score(sums)), low=low, high=high, **asdict(metric))
        values = metric.score(sums[:, None])
        for group, size, value in zip(sample.names, np.bincount(sample.groups), values, strict=True):
            groups.setdefault(group, {"scored": int(size)})[name] = float(value)
    return {"scored": scored, "skipped": dict(skipped), "metrics": scores, "groups": groups}
