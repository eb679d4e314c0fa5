"""What a metric is: each item gives a few numbers, and their sums give the score."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Average = Literal["items", "groups"]


def _mean(sums: Floats) -> Floats:
    return sums[..., 0] / sums[..., -1]


def _f1(sums: Floats) -> Floats:
    """From the counts of hits, of predicted labels and of gold labels."""
    return 2 * sums[..., 0] / np.maximum(sums[..., 1] + sums[..., 2], np.finfo(float).tiny)


# A formula reads sums[..., column]; the last column counts the rows.
FORMULAS: dict[str, Callable[[Floats], Floats]] = {"mean": _mean, "f1": _f1}


@dataclass(frozen=True)
class Metric:
    """How a score follows from rows. Run folders store this, so they are read without any definition."""

    columns: tuple[str, ...]
    formula: str = "mean"
    average: Average = "items"
    better: Literal["higher", "lower"] = "higher"
    share: bool = True
    """Whether the score is a fraction, shown in percent."""

    def score(self, sums: Floats) -> Floats:
        """The score of sums[..., group, column]. Leading axes hold resamples."""
        formula = FORMULAS[self.formula]
        if self.average == "groups":
            return np.asarray(formula(sums).mean(axis=-1))
        return formula(sums.sum(axis=-2))
