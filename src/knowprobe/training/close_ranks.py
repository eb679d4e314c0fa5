"""Implements `--precision auto` for a cross-encoder: candidates near a decision are scored again in fp32."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from knowprobe.data.graph import Ints
from knowprobe.engine.rescoring import FEWEST_ERRORS, FIRST_AUDIT, Floats, safe_margin


def rescore_close_ranks(
    scores: Floats, queries: Ints, golds: Ints, is_rival: NDArray[np.bool_], exact: Callable[[Ints], Floats]
) -> None:
    """Replace the scores of a 16-bit pass by those of fp32 wherever a rank or a top answer depends on it.

    Each rescored candidate shows how far 16 bits move a score, and so which margin is safe. Candidates with
    equal scores are rescored together, so that those with the same text still tie.

    Args:
        scores: The first pass's scores, [query, candidate], which are changed in place. They may be NaN.
        queries: Each triple's row in `scores`.
        golds: Each triple's own column.
        is_rival: Whether a candidate is ranked against a triple's gold, [triple, candidate].
        exact: Returns the scores in fp32 at these places of the flattened `scores`.
    """
    is_exact, errors = ~np.isfinite(scores), np.empty(0)
    if len(overflowed := np.flatnonzero(is_exact)):
        scores.flat[overflowed] = exact(overflowed)
    while True:
        gaps = np.full(scores.shape, np.inf)
        np.minimum.at(gaps, queries, _gaps(scores[queries], golds, is_rival, errors))
        left = np.flatnonzero(~is_exact & (gaps <= 1 if len(errors) >= FEWEST_ERRORS else gaps < np.inf))
        if not len(left):
            return
        # Few candidates are rescored while few errors are known, since the safe margin may yet shrink.
        widest = np.sort(gaps.flat[left])[: max(FIRST_AUDIT, 2 * len(errors))][-1]
        places = left[gaps.flat[left] <= widest]
        found = exact(places)
        errors = np.concatenate([errors, found - scores.flat[places]])
        scores.flat[places], is_exact.flat[places] = found, True


def _gaps(scores: Floats, golds: Ints, is_rival: NDArray[np.bool_], errors: Floats) -> Floats:
    """Return how near each of scores[triple, candidate] is to the gold's, or to the top answer's.

    Once enough errors are known, the unit is the safe margin. A gold has 0, and any other true answer inf.
    """
    triples = np.arange(len(golds))
    gold = scores[triples, golds][:, None]
    best = scores.max(axis=1, keepdims=True, where=is_rival, initial=-np.inf)
    to_gold = np.where(is_rival, np.abs(scores - gold), np.inf)
    to_best = np.where(is_rival & (best >= gold), best - scores, np.inf)
    if len(errors) >= FEWEST_ERRORS:
        # A rank of n counts as n decisions, so the expected error is the same share of every rank.
        for triple, rank in enumerate(1 + (is_rival & (scores > gold)).sum(axis=1)):
            for gaps, decisions in ((to_gold[triple], rank), (to_best[triple], 1)):
                gaps /= max(safe_margin(errors, gaps, decisions), np.finfo(np.float32).eps)
    result: Floats = np.minimum(to_gold, to_best)
    result[triples, golds] = 0
    return result
