"""A cross-encoder's ranks under `auto`, with simulated errors in place of a 16-bit pass."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knowprobe.training.close_ranks import rescore_close_ranks


def decisions(scores, queries, golds, is_rival):
    """Each triple's rivals ahead and tied, and its top answer."""
    found = []
    for query, gold, rivals in zip(queries, golds, is_rival, strict=True):
        own, others = scores[query, gold], np.where(rivals, scores[query], -np.inf)
        found.append(
            ((others > own).sum(), (others == own).sum(), others.argmax() if others.max() >= own else gold)
        )
    return found


def rescored(rough, exact, *triples):
    scores, asked = rough.copy(), []

    def in_fp32(places):
        asked.extend(places)
        return exact.flat[places]

    rescore_close_ranks(scores, *triples, in_fp32)
    assert len(asked) == len(set(asked))
    return decisions(scores, *triples), len(asked) / exact.size


@pytest.mark.parametrize("freedom", [4, 100])
def test_ranks_are_those_of_fp32_for_light_and_heavy_tails(freedom):
    random, wrong, wrong_without, shares = np.random.default_rng(freedom), 0, 0, []
    for _ in range(20):
        exact, queries = random.normal(size=(60, 135)), random.integers(60, size=100)
        golds = np.argsort(-exact)[queries, random.geometric(0.1, size=100).clip(max=135) - 1]
        is_rival = random.random((100, 135)) < 0.9
        is_rival[np.arange(100), golds] = False
        rough, triples = exact + 0.006 * random.standard_t(freedom, exact.shape), (queries, golds, is_rival)
        found, share = rescored(rough, exact, *triples)
        wanted = decisions(exact, *triples)
        wrong += sum(a != b for a, b in zip(found, wanted, strict=True))
        wrong_without += sum(a != b for a, b in zip(decisions(rough, *triples), wanted, strict=True))
        shares.append(share)
    assert wrong <= 1 < 100 < wrong_without
    assert np.mean(shares) < 0.15


@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(1, 300), st.sampled_from([0, 0.05, 1]))
def test_ties_overflows_and_triples_without_rivals(seed, count, candidates, overflowing):
    random = np.random.default_rng(seed)
    # Candidates with the same text have the same score in each pass.
    text = random.integers(1 + candidates // 3, size=(count, candidates))
    exact = text / 10
    rough = exact + random.uniform(-0.01, 0.01, candidates + 1)[text]
    rough[(random.random(candidates + 1) < overflowing)[text]] = random.choice([np.nan, np.inf])
    queries, golds = random.integers(count, size=5), random.integers(candidates, size=5)
    is_rival = random.random((5, candidates)) < random.choice([0, 0.5, 1], size=(5, 1))
    is_rival[np.arange(5), golds] = False
    assert rescored(rough, exact, queries, golds, is_rival)[0] == decisions(exact, queries, golds, is_rival)
