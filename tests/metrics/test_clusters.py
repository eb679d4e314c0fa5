"""Intervals and tests where items depend on one another, as the years of one fact do."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from knowprobe.metrics.intervals import interval, wilson
from knowprobe.metrics.metric import Metric
from knowprobe.metrics.paired import PairedSamples, difference
from knowprobe.metrics.sample import Sample
from knowprobe.report.board.pairs import PairTable
from support.probe_data import task_of

POOLED, BY_YEAR = Metric(("correct",)), Metric(("correct",), average="groups")


def sample_of(outcomes):
    """The sample of outcomes that are laid out as [fact, year]."""
    facts, years = np.indices(outcomes.shape).reshape(2, -1)
    rows = {
        "item": [f"{it:016x}" for it in range(outcomes.size)],
        "group": years.astype(str),
        "cluster": [f"{it:016x}" for it in facts],
        "skipped": pa.nulls(outcomes.size, pa.string()),
        "correct": outcomes.ravel(),
    }
    return Sample.of(pa.table(rows), POOLED)


def simulated(random, facts=60, years=6):
    """A model that is right on 30%, and mostly gives a fact the same outcome in every year."""
    usual, fresh = random.random((facts, 1)) < 0.3, random.random((facts, years)) < 0.3
    return sample_of(np.where(random.random((facts, years)) < 0.8, usual, fresh))


@pytest.mark.parametrize("metric", [POOLED, BY_YEAR])
def test_intervals_cover_the_true_score(metric):
    random = np.random.default_rng(0)
    found = [interval(simulated(random), metric) for _ in range(200)]
    assert 0.92 <= np.mean([low <= 0.3 <= high for low, high in found]) <= 0.99


def test_equally_good_models_seldom_differ():
    random = np.random.default_rng(0)
    found = [difference(PairedSamples.of(simulated(random), simulated(random), POOLED)) for _ in range(200)]
    assert 0.01 <= np.mean([it.p <= 0.05 for it in found]) <= 0.08
    assert all((it.p <= 0.05) != (it.low <= 0 <= it.high) for it in found)


def test_asking_each_fact_again_adds_no_evidence():
    before, after = np.repeat([[1, 0, 1, 0], [0, 1, 1, 0]], [7, 2, 20, 21], axis=1)
    a, b = (sample_of(np.repeat(it[:, None], 10, axis=1)) for it in (before, after))
    assert difference(PairedSamples.of(a, b, POOLED)).p == pytest.approx(stats.binomtest(7, 9).pvalue)
    assert interval(a, POOLED) == pytest.approx(wilson(27 / 50, 50), abs=0.002)
    assert interval(sample_of(np.zeros((50, 10))), POOLED) == pytest.approx(wilson(0, 50))
    _, year = next(a.by_group())
    assert interval(year, POOLED) == wilson(27 / 50, 50)


@pytest.mark.parametrize(
    ("name", "options", "clusters"),
    [
        ("templama.written", {}, 539),
        ("templama.ranked", {"mode": "letters"}, 539),
        ("bmlama.lang17", {"languages": "en", "mode": "letters"}, 3499),
        ("meld.as_is", {}, 280),
    ],
)
def test_the_benchmarks_name_their_clusters(benchmarks, name, options, clusters):
    assert len({it.cluster for it in task_of(name, benchmarks, **options).items.values()}) == clusters


def test_a_board_compares_clustered_runs_as_compare_does():
    random = np.random.default_rng(0)
    samples, table = {run: simulated(random) for run in range(2)}, PairTable(2)
    table.add_all(samples, POOLED)
    found = difference(PairedSamples.of(samples[0], samples[1], POOLED))
    assert table.changes[0, 1] == pytest.approx([found.change, found.low, found.high])


@pytest.mark.parametrize(
    ("task", "items", "clusters"),
    [
        ("squad.as_is", 1190, 240),
        ("figer.as_is", 563, 278),
        ("semeval2014.as_is", 1758, 1028),
        ("semeval2014.zero_shot", 1758, 1028),
    ],
)
def test_items_of_one_passage_or_sentence_are_a_cluster(benchmarks, task, items, clusters):
    facts = task_of(task, benchmarks).items.values()
    assert (len(facts), len({fact.cluster for fact in facts})) == (items, clusters)
