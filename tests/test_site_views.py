"""The site's views of guessing, of training and of scores that are no shares."""

import json

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from made_up import rows_of, write_run
from test_site import MARKUP, Page
from test_site_browser import browser, served, visit  # noqa: F401

import knowprobe
from knowprobe.metrics.metric import ECE, Metric
from knowprobe.report.board.config import Config
from knowprobe.report.board.entries import enter, find_runs
from knowprobe.report.board.guessing import reliability
from knowprobe.report.board.phrases import name_parts, short_name
from knowprobe.report.board.relation_types import TYPES, by_relation_type
from knowprobe.report.board.series import curves_of
from knowprobe.report.board.standings import standings
from knowprobe.results.record import Subset
from knowprobe.results.wording import number

HITS = Metric(("correct",), average="groups")
GROUPS = ["P36", "P19", "P20", "P47"] * 100
STEPS = (20_000, 500, 100_000)


def checkpoint(path, series, step, **fields):
    random = np.random.default_rng([step, len(series)])
    confidence = random.random(400)
    skill = confidence * np.log10(step) / 6 * (1 - len(series) / 100)
    rows = rows_of(list(random.random(400) < skill), GROUPS, confidence=confidence, hidden=skill > 0.6)
    ranks = rows_of([False] * 50, rank=random.integers(1, 10**9 // step, 50))
    prior = {"p@1_debiased": HITS, "p@1_hidden": Metric(("hidden",), better="lower")}
    write_run(path, {"lama.trex": rows}, metrics={"p@1": HITS, "ece": ECE}, **fields)
    write_run(path, {"bias.prompt_only": rows}, metrics=prior, **fields)
    mean_rank = {"mean_rank": Metric(("rank",), better="lower", share=False)}
    write_run(path, {"graph.links": ranks}, metrics=mean_rank, **fields)
    record = json.loads((path / "run.json").read_text())
    record["model"] |= {"series": series, "step": step}
    (path / "run.json").write_text(json.dumps(record))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("board")
    for step in STEPS:
        checkpoint(folder / "runs" / f"a{step}", "base", step)
        checkpoint(folder / "runs" / f"b{step}", MARKUP, step)
        checkpoint(
            folder / "runs" / f"c{step}", "brief", step, partial=("limited",), subset=Subset(limit=400)
        )
    checkpoint(folder / "runs" / "alone", "alone", 700)
    knowprobe.leaderboard(folder / "runs", folder / "some" / "path")
    return folder


@pytest.fixture(scope="module")
def division(folder):
    return standings(enter(find_runs([folder / "runs"]), ()), Config()).divisions[0]


def test_checkpoints_are_in_the_order_of_their_steps_and_partial_runs_apart(division):
    for contest in division.contests:
        ranked, partial = curves_of(contest)
        assert (list(ranked.lines), list(partial.lines)) == ([MARKUP, "base"], ["brief"])
        assert "Not ranked: a partial run" in partial.note
        for point, step in zip(ranked.lines["base"], sorted(STEPS), strict=True):
            own = point.entry.run.tasks[contest.task].metrics[contest.standard.main]
            assert (point.step, point.entry.label) == (step, f"a{step}")
            assert (point.score.low, point.score.high) == (own.low, own.high)
            assert ranked.scores.low <= own.low and own.high <= ranked.scores.high


def test_the_overall_score_has_no_mean_rank_and_no_sign_of_guessing(division):
    for entry, overall in division.ranked.items():
        assert overall.value == pytest.approx(entry.run.tasks["lama.trex"].metrics["p@1"].value)
    assert division.outside == ["graph"]
    means = [score.value for score in division.contests[-1].ranked.values()]
    assert means == sorted(means)


def test_the_diagram_adds_up_to_the_calibration_error(folder):
    run = knowprobe.load(folder / "runs" / "a500")
    bins = reliability(run, list(run.tasks))["lama.trex"]
    error = sum(it.rows * abs(it.confidence - it.accuracy.value) for it in bins) / 400
    assert error == pytest.approx(run.tasks["lama.trex"].metrics["ece"].value)


def test_relation_types_are_means_over_their_relations(folder):
    run = knowprobe.load(folder / "runs" / "a20000")
    own = {name: it["p@1"] for name, it in run.tasks["lama.trex"].groups.items()}
    found = {name: score.value for name, (score, _) in by_relation_type(run, "lama.trex").items()}
    assert found == pytest.approx(
        {"1-1": own["P36"], "N-1": (own["P19"] + own["P20"]) / 2, "N-M": own["P47"]}
    )


def test_relation_types_are_lamas(shared):
    lama = shared / "data" / "lama"
    rows = map(json.loads, (lama / "relations.jsonl").read_text().splitlines())
    expected = {
        it["relation"]: it["type"] for it in rows if (lama / "TREx" / f"{it['relation']}.jsonl").exists()
    }
    assert {relation: name for name, it in TYPES.items() for relation in it.split()} == expected


@pytest.mark.parametrize("name", ["index.html", "models/b500.html", "tasks/lama.trex.html"])
def test_the_views_have_the_numbers_and_a_series_name_stays_text(folder, name):
    page = Page(folder / "some" / "path" / name)
    error = knowprobe.load(folder / "runs" / "b500").tasks["lama.trex"].metrics["ece"].value
    assert f" {number(error, digits=1 if name == 'index.html' else 2)} " in page.text
    assert MARKUP in page.text
    assert not [attrs for _, attrs in page.tags if attrs.get("src") == "x"]


@pytest.mark.parametrize("name", ["index.html", "models/b500.html", "tasks/graph.links.html"])
@pytest.mark.parametrize(("width", "scheme"), [(360, "dark"), (1280, "light")])
def test_the_views_are_accessible_and_fit_the_screen(visit, served, name, width, scheme):  # noqa: F811
    page = visit(name, served, viewport={"width": width, "height": 800}, color_scheme=scheme)
    page.evaluate("document.querySelectorAll('details').forEach((it) => (it.open = true))")
    found = Axe().run(page)
    assert not found.violations_count, found.generate_report()
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_variants_of_one_model_have_short_names_of_their_own():
    model = "google-bert/bert-base-cased"
    labels = [
        f"{model} + {method} of conceptnet{ablation}"
        for method in ("text", "k-bert")
        for ablation in ("", " + 20% wrong links", " + 40% wrong links")
    ]
    assert len(set(map(short_name, labels))) == len(labels)
    assert short_name(labels[0]) == "bert-base-cased + text of conceptnet"
    assert name_parts(f"{model} + BM25/wiki") == ("google-bert", "bert-base-cased", "+ BM25/wiki")
