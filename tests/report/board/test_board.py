"""Who is ranked, on which items, and with what score."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import knowprobe
from knowprobe import KnowprobeError
from knowprobe.metrics.intervals import wilson
from knowprobe.metrics.metric import Metric
from support.boards import SHARE, hits, write_limited
from support.made_up import rows_of, write_run
from support.random_runs import write_random_runs


def test_only_a_run_that_is_complete_in_every_task_gets_an_overall_rank(runs, build):
    write_run(runs / "A", {"one.x": rows_of(hits(60)), "two.x": rows_of(hits(40))})
    write_run(runs / "B", {"one.x": rows_of(hits(90))})
    for task in ("one.x", "two.x"):
        write_limited(runs / "C", task, rows_of(hits(100)), 10)
    results = build()
    assert [results[model, "overall"]["rank"] for model in "ABC"] == [1, None, None]
    assert results["A", "overall"]["value"] == pytest.approx(0.5)
    assert [results[model, "one.x"]["rank"] for model in "ABC"] == [2, 1, None]
    assert results["B", "overall"]["notes"] == ["not ranked: no result (two.x)"]
    assert results["C", "one.x"]["value"] == 1
    assert "partial: 10 of the items" in results["C", "one.x"]["notes"]
    assert "<i>partial</i>" in build.front


def test_ranks_tie_unless_the_paired_test_separates(runs, build):
    write_run(runs / "base", {"t.x": rows_of(hits(610, 1000))})
    write_run(runs / "five-lost", {"t.x": rows_of([False] * 5 + hits(605, 995))})  # p = 2 / 2**5
    write_run(
        runs / "ten-lost", {"t.x": rows_of(hits(600, 1000))}
    )  # p = 2 / 2**10, with overlapping intervals
    results = build()
    for task in ("t.x", "overall"):
        assert [results[model, task]["rank"] for model in ("base", "five-lost", "ten-lost")] == [1, 1, 2]


def test_the_overall_score_averages_by_family_and_leaves_out_other_metrics(runs, build):
    for model, overlap in (("a", 20), ("b", 80)):
        write_run(
            runs / model, {"p.one": rows_of(hits(10)), "p.two": rows_of(hits(30)), "q.x": rows_of(hits(80))}
        )
        lower = {"overlap": replace(SHARE, better="lower")}
        write_run(runs / model, {"not.x": rows_of(hits(overlap))}, metrics=lower)
        write_run(runs / model, {"gen.x": rows_of(hits(50))}, metrics={"cider": replace(SHARE, share=False)})
    results = build()
    assert results["a", "overall"]["value"] == pytest.approx((0.2 + 0.8) / 2)
    assert [results[model, "not.x"]["rank"] for model in "ab"] == [1, 2]
    assert [results[model, "overall"]["rank"] for model in "ab"] == [1, 1]
    assert build.tasks["p.one"]["baselines"] == {"majority": 0.34, "chance": 0.25}
    assert build.tasks["not.x"]["baselines"] == {}


def test_a_task_in_which_nobody_is_ranked_counts_only_if_the_suite_demands_it(runs, build):
    write_run(runs / "a", {"p.whole": rows_of(hits(10))})
    write_run(runs / "a", {"p.sample": rows_of(hits(90))}, partial=("the data has 100 of 900 rows",))
    assert build()["a", "overall"]["value"] == 0.1
    assert build.tasks["p.sample"]["weight"] == 0
    assert build('suite = ["p"]')["a", "overall"]["rank"] is None


def test_the_same_items_in_two_tasks_are_not_twice_the_evidence(runs, build):
    write_run(runs / "a", dict.fromkeys(("all.x", "hard.x"), rows_of(hits(65))))
    write_run(runs / "b", dict.fromkeys(("all.x", "hard.x"), rows_of(hits(60))))
    overall = build()["b", "overall"]
    assert overall["rank"] == 1  # Five lost items; ten would be significant.
    assert (overall["low"], overall["high"]) == pytest.approx(wilson(0.6, 100))


def test_the_overall_interval_of_separate_tasks_adds_variances(runs, build):
    tasks = {f"t{n}.x": rows_of(hits(500, 1000), items=range(1000 * n, 1000 * n + 1000)) for n in range(4)}
    write_run(runs / "a", tasks)
    overall = build()["a", "overall"]
    assert overall["high"] - overall["value"] == pytest.approx(1.96 * (0.25 / 4000) ** 0.5, rel=0.01)


def test_settings_are_kept_apart(runs, build):
    write_run(runs / "plain", {"t.x": rows_of(hits(20))})
    write_run(runs / "tuned", {"t.x": rows_of(hits(90))}, setting="fine-tuned")
    results = build()
    assert [
        (results[model, "overall"]["setting"], results[model, "overall"]["rank"])
        for model in ("plain", "tuned")
    ] == [
        ("zero-shot", 1),
        ("fine-tuned", 1),
    ]


def test_a_score_is_the_runs_own_and_ranks_use_the_items_that_both_scored(runs, build):
    write_run(runs / "all", {"t.x": rows_of(hits(50))})
    write_run(runs / "easy", {"t.x": rows_of([True] * 50 + [False] * 20 + [None] * 30)})
    results = build()
    for model, items in (("all", 100), ("easy", 70)):
        row = results[model, "t.x"]
        assert (row["rank"], row["items"], row["value"]) == (1, items, 50 / items)
        assert (row["low"], row["high"]) == pytest.approx(wilson(50 / items, items))
        assert (results[model, "overall"]["value"], results[model, "overall"]["rank"]) == (0.5, 1)
    assert results["easy", "overall"]["notes"] == ["30 items that it could not score, counted as missed"]
    assert "70 of 100 scored; 30 not scored: the answer is not one token of the model" in build.front


def test_skipping_never_pays(runs, build):
    groups, by_relation = ["year"] * 10 + ["place"] * 80, {"p@1": replace(SHARE, average="groups")}
    outcomes = {
        "honest": [False] * 10 + hits(60, 80),
        "no-years": [None] * 10 + hits(60, 80),
        "two-thirds": [False] * 10 + [True] * 50 + [None] * 30,
        "fewer": [False] * 10 + [True] * 49 + [None] * 31,
        "nothing": [None] * 90,
    }
    for model, correct in outcomes.items():
        write_run(runs / model, {"t.x": rows_of(correct, groups)}, metrics=by_relation)
    results = build()
    assert [results[it, "t.x"]["rank"] for it in outcomes] == [1, None, 1, None, None]
    assert results["no-years", "t.x"]["value"] == 0.75
    overall = [results[it, "overall"] for it in outcomes]
    assert [it["value"] for it in overall] == pytest.approx([60 / 160, 60 / 160, 50 / 160, 49 / 160, 0])
    assert [it["rank"] for it in overall] == [1, 1, 3, 3, 5]
    assert "80 of 90 scored; lacks year, so no rank</i>" in build.front
    assert "59 of 90 scored; too few for a rank</i>" in build.front


def test_a_skipped_item_lowers_an_f1_in_the_overall_score(runs, build):
    counts = {"hits": [1, 0, 1, 0], "predicted": [1] * 4, "labels": [1] * 4}
    f1 = {"f1": Metric(tuple(counts), "f1")}
    write_run(runs / "a", {"t.x": rows_of([True, False, True, None], **counts)}, metrics=f1)
    results = build()
    assert [results["a", it]["value"] for it in ("t.x", "overall")] == pytest.approx([2 / 3, 2 / 4])


def test_without_a_suite_the_tasks_that_most_runs_have_count(runs, build):
    write_run(runs / "a", {"p.x": rows_of(hits(60))})
    write_run(runs / "more", {"p.x": rows_of(hits(20)), "q.x": rows_of(hits(100))})
    results = build()
    assert [(results[it, "overall"]["value"], results[it, "overall"]["rank"]) for it in ("a", "more")] == [
        (0.6, 1),
        (0.2, 2),
    ]
    assert results["more", "q.x"]["rank"] == 1


def test_a_run_that_brings_a_further_variant_of_a_suites_family_changes_no_overall_score(runs, build):
    write_run(runs / "a", {"lama_uhn.trex": rows_of(hits(60))})
    before = build('suite = ["lama_uhn"]')["a", "overall"]
    write_run(runs / "b", dict.fromkeys(("lama_uhn.trex", "lama_uhn.google_re"), rows_of(hits(60))))
    assert build('suite = ["lama_uhn"]')["a", "overall"] == before
    assert before["notes"] == ["not ranked: no result (lama_uhn.google_re)"]


def test_runs_with_another_protocol_can_take_a_rank_but_not_a_score(runs, build):
    write_run(runs / "a", {"t.x": rows_of(hits(60))})
    for name in "bc":
        write_run(runs / name, {"t.x": rows_of(hits(90))}, protocol="other", signature="other")
    overall = build('suite = ["t.x"]')["a", "overall"]
    assert (overall["value"], overall["rank"]) == (0.6, None)


def test_versions_of_the_data_are_ranked_on_their_common_items(runs, build):
    write_run(runs / "baseline", {"t.x": rows_of(hits(60))})
    write_run(runs / "candidate", {"t.x": rows_of(hits(60) + [True] * 20)})
    write_run(runs / "excerpt", {"t.x": rows_of(hits(10, 10))})
    results = build()
    for task in ("t.x", "overall"):
        assert [results[it, task]["value"] for it in ("baseline", "candidate")] == pytest.approx(
            [0.6, 80 / 120]
        )
        assert [results[it, task]["rank"] for it in ("baseline", "candidate", "excerpt")] == [1, 1, None]
    assert "different versions of the data" in build.front


def test_every_number_is_in_a_file(tmp_path, runs, build):
    metrics = {"p@1": SHARE, "other": Metric(("majority",))}
    for model, right in (("a", 30), ("b", 10)):
        rows = rows_of(hits(right), ["P19"] * 40 + ["P20"] * 60)
        write_run(runs / model, {"t.x": rows}, metrics=metrics, group_labels={"P19": "born in"})
    build()
    groups, others, pairs = (
        list(csv.DictReader((tmp_path / "site" / f"{name}.csv").read_text().splitlines()))
        for name in ("groups", "metrics", "pairs")
    )
    assert [groups[0][it] for it in ("model", "group", "name", "items")] == ["a", "P19", "born in", "40"]
    assert [float(groups[0][it]) for it in ("low", "high")] == pytest.approx(wilson(0.75, 40))
    assert [it["value"] for it in others if it["metric"] == "other"] == ["0.34"] * 2
    slow = knowprobe.compare(runs / "a", runs / "b").tasks["t.x"].metrics["p@1"]
    for row in pairs:
        assert [float(row[it]) for it in ("change", "low", "high")] == pytest.approx(
            [-0.2, slow.low, slow.high]
        )
    assert [(it["task"], it["better"]) for it in pairs] == [("overall", "a"), ("t.x", "a")]


def test_an_address_keeps_its_model(runs, build):
    rows = {"t.x": rows_of(hits(10))}
    write_run(runs / "plus", rows, name="Command R+")
    address = build()["Command R+", "t.x"]["id"]
    write_run(runs / "plain", rows, name="Command R")
    write_run(runs / "again", rows, name="Command R+")
    write_run(runs / "earlier" / "plus", rows, name="Command R+", finished="2020-01-01T00:00:00Z")
    results = build()
    assert results["Command R+ (plus)", "t.x"]["id"] == address
    assert len({row["id"] for row in results.values()}) == 4


@pytest.mark.parametrize("seed", range(6))
def test_adding_or_removing_a_run_changes_no_other_score_or_address(runs, build, seed):
    random = np.random.default_rng(seed)
    write_random_runs(runs, random, 5)
    suite = 'suite = ["p.one", "p.two", "q.x"]\n' * (seed % 3 > 0)
    toml = suite + '[tasks."p.one"]\nlimit = 40' * (seed % 2)

    def scores():
        found = build(toml).values()
        rows = (it for it in found if suite or it["task"] != "overall")
        return {(it["id"], it["task"]): [it[key] for key in ("value", "low", "high")] for it in rows}

    everyone = scores()
    for run in map(knowprobe.load, runs.iterdir()) if not seed % 2 else ():
        for task, record in run.tasks.items():
            if task in build.tasks and (own := record.metrics.get(record.main)):
                assert [own.value, own.low, own.high] in [
                    it for key, it in everyone.items() if key[1] == task
                ]
    shutil.rmtree(runs / str(random.integers(1, 5)))
    fewer = scores()
    assert len({address for address, _ in fewer}) == 4
    for key, numbers in fewer.items():
        assert numbers == pytest.approx(everyone[key], abs=1e-12)


def test_runs_of_one_name_are_told_apart(runs, build):
    write_run(runs / "old", {"t.x": rows_of(hits(10))}, name="org/M")
    write_run(runs / "new", {"t.x": rows_of(hits(90))}, name="org/M")
    shutil.copytree(runs / "new", runs / "more" / "new")
    assert {model for model, _ in build()} == {"org/M (old)", "org/M (new)", "org/M (more/new)"}


def test_a_run_that_is_a_link_is_found(tmp_path, runs, build):
    write_run(runs / "a", {"t.x": rows_of(hits(10))})
    (runs / "b").symlink_to(write_run(tmp_path / "b", {"t.x": rows_of(hits(10))}).path)
    assert {model for model, _ in build()} == {"a", "b"}


def test_an_empty_folder_is_refused(runs, build):
    runs.mkdir()
    with pytest.raises(KnowprobeError, match="not a run folder"):
        build()


@pytest.mark.parametrize(
    ("column", "values"), [("correct", [1.0, float("nan")]), ("item", ["no", "hash"]), ("group", [None, "a"])]
)
def test_rows_that_cannot_be_scored_are_refused_by_name(runs, build, column, values):
    rows = write_run(runs / "a", {"t.x": rows_of([True, False])}).rows("t.x")
    rows = rows.set_column(rows.column_names.index(column), column, pa.array(values))
    pa.parquet.write_table(rows, runs / "a" / "items" / "t.x.parquet")
    with pytest.raises(KnowprobeError, match=r"t\.x\.parquet is damaged"):
        build()


def test_the_rows_of_a_smaller_run_are_refused(runs, build):
    write_run(runs / "a", {"t.x": rows_of(hits(50))})
    rows = write_run(runs / "b", {"t.x": rows_of(hits(50))}).rows("t.x")
    pa.parquet.write_table(rows[:10], runs / "b" / "items" / "t.x.parquet")
    with pytest.raises(KnowprobeError, match="fewer scored items"):
        build()
