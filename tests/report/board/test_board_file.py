"""What a board's file fixes: the suite, reference runs, coverage, subsets, protocols and verified runs."""

import json
from dataclasses import replace

import numpy as np
import pytest

from knowprobe import KnowprobeError
from knowprobe.metrics.intervals import wilson
from knowprobe.metrics.metric import Metric
from support.boards import SHARE, first, hits, write_limited
from support.made_up import rows_of, write_run


def test_with_a_reference_no_entrant_moves_the_others(runs, build):
    toml = 'reference = ["runs/a"]\nmin_coverage = 0.8'
    write_run(runs / "a", {"t.x": rows_of([*hits(40, 80), *[None] * 20])})
    write_run(runs / "b", {"t.x": rows_of(hits(60))})
    before = build(toml)
    write_run(runs / "narrow", {"t.x": rows_of([None] * 10 + [True] * 90), "extra.x": rows_of(hits(5))})
    write_run(runs / "tiny", {"t.x": rows_of([True] * 10 + [None] * 90)})
    write_run(runs / "tuned", {"t.x": rows_of(hits(99))}, setting="fine-tuned")
    for number in range(5):
        write_run(runs / f"other-{number}", {"t.x": rows_of(hits(99))}, signature="other")
    after = build(toml)
    for key, row in before.items():
        assert [after[key][name] for name in ("value", "low", "high")] == [
            row["value"],
            row["low"],
            row["high"],
        ]
    assert before["b", "t.x"]["value"] == 60 / 80
    assert after["narrow", "t.x"]["value"] == 70 / 80
    assert after["narrow", "overall"]["notes"] == ["10 items that it could not score, counted as missed"]
    assert (
        "not ranked: scored 10 of the board's 80 items, where 80% are needed" in after["tiny", "t.x"]["notes"]
    )
    assert after["other-0", "t.x"]["notes"] == ["not ranked: run with other data than the board's"]
    assert "fixes the items by a reference run" in build.front
    assert after["tuned", "t.x"]["rank"] is None
    assert list(build.tasks) == ["t.x"]


def test_an_item_that_is_lacking_counts_against_a_model_also_where_lower_is_better(runs, build):
    lower = {"overlap": replace(SHARE, better="lower")}
    write_run(runs / "a", {"t.x": rows_of(hits(0))}, metrics=lower)
    write_run(runs / "b", {"t.x": rows_of([None] * 10 + hits(0, 90))}, metrics=lower)
    assert build('reference = ["runs/a"]')["b", "t.x"]["value"] == pytest.approx(0.1)


def test_min_coverage_takes_the_place_of_two_thirds(runs, build):
    write_run(runs / "a", {"t.x": rows_of(hits(50))})
    write_run(runs / "narrow", {"t.x": rows_of([True] * 10 + [None] * 90)})
    write_run(runs / "half", {"t.x": rows_of([True] * 50 + [None] * 50)})
    results = build('[tasks."t.x"]\nmin_coverage = 0.5')
    assert (results["half", "t.x"]["rank"], results["narrow", "overall"]["rank"]) == (1, None)
    assert (results["a", "t.x"]["value"], results["narrow", "t.x"]["rank"]) == (0.5, None)


def test_runs_that_are_complete_on_the_suites_subset_are_ranked_on_it(runs, build):
    rows = rows_of([None if n % 7 == 0 else n % 2 == 0 for n in range(200)])
    write_run(runs / "whole", {"t.x": rows})
    for limit in (20, 50, 120):
        write_limited(runs / f"limit-{limit}", "t.x", rows, limit)
    write_limited(runs / "bad-data", "t.x", rows, 50, partial=("50 of the items", "the data lacks a file"))
    write_limited(runs / "one-group", "t.x", rows, 50, subset={"limit": 50, "groups": ["all"]})
    results = build('[tasks."t.x"]\nlimit = 50')
    expected = np.mean(first(rows, 50)["correct"].drop_null().to_pylist())
    for model in ("whole", "limit-50", "limit-120"):
        assert (results[model, "overall"]["rank"], results[model, "t.x"]["value"]) == (
            1,
            pytest.approx(expected),
        )
    for model in ("limit-20", "bad-data", "one-group"):
        assert results[model, "t.x"]["rank"] is None
    assert "50<small>of 200</small>" in build.front


def test_runs_that_do_not_conform_are_listed_with_the_reason(runs, build):
    rows = {"t.x": rows_of(hits(50))}
    write_run(runs / "a", rows)
    write_run(runs / "b", rows)
    write_run(runs / "0-template", rows, signature="s", protocol="p", options={"template": 0})
    write_run(runs / "metric", rows, metrics={"accuracy": Metric(("majority",))})
    write_run(runs / "sample", rows, partial=("the data has 100 of 900 rows",))
    write_run(runs / "hidden", {"t.x": rows_of([None] * 100)})
    results = build()
    assert {
        model: row["notes"][0] for (model, task), row in results.items() if task == "t.x" and not row["rank"]
    } == {
        "0-template": "not ranked: run with another protocol than the board's",
        "metric": "not ranked: scored by another metric than the board's",
        "sample": "not ranked: a partial run",
        "hidden": "not ranked: no item could be scored",
    }
    pinned = build('[tasks."t.x"]\nsignature = "s"')
    assert [model for (model, task), row in pinned.items() if task == "t.x" and row["rank"]] == ["0-template"]


def test_a_score_comes_from_the_rows_and_only_the_board_verifies(runs, build):
    honest = write_run(runs / "honest", {"t.x": rows_of(hits(50))})
    listed = write_run(runs / "edited", {"t.x": rows_of(hits(20))}).digest()
    record = json.loads((runs / "edited" / "run.json").read_text())
    record["verified"] = record["model"]["verified"] = True
    record["tasks"]["t.x"]["metrics"]["accuracy"] |= {"value": 0.99, "low": 0.98, "high": 1.0}
    (runs / "edited" / "run.json").write_text(json.dumps(record))
    results = build(f'verified = ["{honest.digest()}", "{listed}"]')
    edited = results["edited", "t.x"]
    assert (edited["value"], edited["high"], edited["verified"]) == (0.2, wilson(0.2, 100)[1], False)
    assert results["honest", "t.x"]["verified"]


def test_the_suite_fixes_the_tasks_and_their_order(runs, build):
    write_run(runs / "a", {task: rows_of(hits(50)) for task in ("p.one", "p.two", "q.x", "r.x")})
    write_run(runs / "elsewhere", {"r.x": rows_of(hits(50))})
    results = build('suite = ["q.x", "p"]')
    assert list(build.tasks) == ["q.x", "p.one", "p.two"]
    assert results["elsewhere", "overall"]["notes"] == ["not ranked: no result (q.x, p.one, p.two)"]


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("title = ", "not valid TOML"),
        ('titel = "x"', "Did you mean 'title'"),
        ('[tasks."facts.main"]\nlimt = 5', "Did you mean 'limit'"),
        pytest.param("#" * 2**21, "larger than 1 MB", id="large"),
        ("min_coverage = 90", "min_coverage: Input should be less than or equal to 1"),
        ('suite = ["facts.mian"]', "Did you mean 'facts.main'"),
        ('show_prompts = ["facts.mian"]', "Did you mean 'facts.main'"),
        ('[tasks."facts.mian"]\nlimit = 5', "Did you mean 'facts.main'"),
        ("[tasks.facts.main]\nlimit = 5", r'\[tasks."facts.main"\]'),
        ('reference = ["nowhere"]', "not a run folder"),
        ('reference = ["runs/short"]', "cannot be the reference for facts.main .a partial run"),
        ('links = {Paper = "javascript:alert(1)"}', "links.Paper"),
        ('verified = ["whole"]', "verified"),
    ],
)
def test_a_faulty_board_file_is_refused_before_anything_is_written(tmp_path, runs, build, toml, message):
    write_run(runs / "whole", {"facts.main": rows_of(hits(50))})
    write_limited(runs / "short", "facts.main", rows_of(hits(50)), 10)
    with pytest.raises(KnowprobeError, match=message):
        build(toml)
    assert not (tmp_path / "site").exists()
