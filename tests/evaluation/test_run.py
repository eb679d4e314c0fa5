"""Whole runs: their metrics, the run folder, reuse and resuming."""

import errno
import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import knowprobe
from knowprobe import KnowprobeError
from knowprobe.engine.network import Network
from knowprobe.evaluation.verify import verify
from knowprobe.models.model import Model
from knowprobe.results.folder import RunFolder, open_folder
from knowprobe.results.wording import caveats
from knowprobe.runner import runner
from support.small_data import CAPITALS, favouring, many_facts, write_lama, write_questions
from support.tiny import known_words, make_tokenizer, save_tiny


@pytest.fixture(scope="module")
def roman(tmp_path_factory):
    """Answers Rome, then Oslo, to everything."""
    return save_tiny(tmp_path_factory.mktemp("roman"), change=favouring("Rome", "Oslo"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_lama(
        tmp_path_factory.mktemp("data"), {"P36": many_facts(150), "P17": many_facts(50, seed=1)}
    )


@pytest.fixture
def run(tiny_bert, data, tmp_path):
    def call(tasks="lama.trex", model=tiny_bert, **arguments):
        return knowprobe.run(model, tasks, **{"data_dir": data, "output": tmp_path / "run"} | arguments)

    return call


@pytest.fixture
def passes(monkeypatch):
    """How many prompts each call to the network held."""
    counts, states = [], Network.states
    monkeypatch.setattr(
        Network, "states", lambda self, reads, dtype: counts.append(len(reads)) or states(self, reads, dtype)
    )
    return counts


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(Model, "cost", lambda self, request: 0.05)


def values(result, task="lama.trex"):
    return {name: score.value for name, score in result.tasks[task].metrics.items()}


def contents(folder):
    return {file: file.read_bytes() for file in [folder / "run.json", *folder.glob("*/*.parquet")]}


def test_a_repeated_fact_counts_once(run, roman, tmp_path):
    result = run(model=roman, data_dir=write_lama(tmp_path / "d", {"P36": [CAPITALS[0]] * 3 + [CAPITALS[1]]}))
    assert (result.tasks["lama.trex"].scored, values(result)["p@1"]) == (2, 0.5)


def test_two_true_objects_ranked_first_and_second(run, roman, tmp_path):
    result = run(
        model=roman, data_dir=write_lama(tmp_path / "d", {"P36": [("Twin", "Rome"), ("Twin", "Oslo")]})
    )
    assert values(result).items() >= {"p@1": 0.5, "p@10": 1.0, "mrr": 0.75, "p@1_filtered": 1.0}.items()


def test_relations_weigh_alike(run, roman, tmp_path):
    result = run(model=roman, data_dir=write_lama(tmp_path / "d", {"P36": CAPITALS, "P17": CAPITALS[:1]}))
    assert values(result)["p@1"] == (1 / 4 + 1) / 2
    assert result.tasks["lama.trex"].groups["P36"]["p@1"] == 1 / 4


def test_answers_outside_the_models_vocabulary_are_counted(cli, roman, tmp_path):
    pairs = [("Italy", "Rome"), ("Burkina Faso", "Ouagadougou"), ("Madagascar", "Antananarivo")]
    data = write_lama(tmp_path / "d", {"P36": pairs}, words=[*known_words(), "Ouagadougou", "Antananarivo"])
    status, out, _ = cli(
        "run", "--model", roman, "--tasks", "lama.trex", "--data-dir", data, "-o", tmp_path / "run"
    )
    assert status == 0
    assert "1 of 3" in out
    assert "2 not scored: the answer is not one token of the model" in out
    assert "partial: the data has 3 rows, where the benchmark has 34,039" in out


def test_a_relation_with_one_candidate_is_not_counted_as_known(run, roman, tmp_path):
    data = write_lama(tmp_path / "d", {"P36": CAPITALS, "P17": [("Lazio", "Rome"), ("Italy", "Rome")]})
    task = run("lama.typed", model=roman, data_dir=data).tasks["lama.typed"]
    assert (task.metrics["accuracy"].value, task.skipped) == (0.25, {"there is only one option": 2})


def test_slots_and_masks_in_a_subject_stay_text(run, tmp_path):
    subject = "[MASK] [Y] [X] \\1 {{ x }}"
    row = (
        run(data_dir=write_lama(tmp_path / "d", {"P36": [(subject, "Rome")]}))
        .items("lama.trex")
        .to_pylist()[0]
    )
    assert row["prompt"] == f"The capital of {subject} is [MASK] ."
    assert row["skipped"] is None


def test_hidden_labels_give_predictions_and_no_score(run, roman, tmp_path):
    data = write_questions(tmp_path / "d", [("Where?", ["Lima", "Rome"], "")], "test_rand_split_no_answers")
    result = run("commonsense_qa", model=roman, data_dir=data, options={"split": "test"})
    (row,) = result.items("commonsense_qa.zero_shot").to_pylist()
    assert (row["prediction"], row["correct"]) == ("Rome", None)
    assert result.tasks["commonsense_qa.zero_shot"].metrics == {}


def test_shots_are_seeded_per_question(run, tiny_gpt, tmp_path):
    questions = [(f"Where is {i}?", ["Lima", "Rome"], "AB"[i % 2]) for i in range(30)]
    data = write_questions(write_questions(tmp_path / "d", questions[:8]), questions, "train_rand_split")

    def prompts(name, **arguments):
        result = run(
            "commonsense_qa",
            model=tiny_gpt,
            data_dir=data,
            output=tmp_path / name,
            options={"shots": 2},
            **arguments,
        )
        return result.items("commonsense_qa.zero_shot")["prompt"].to_pylist()

    whole = prompts("a")
    assert all(
        len(set(prompt.split("\n")) - {"Answer: Lima", "Answer: Rome", "Answer: [MASK]", ""}) == 3
        for prompt in whole
    )
    assert len({prompt.partition("\n")[0] for prompt in whole}) > 3
    assert set(prompts("b", limit=3)) < set(whole)
    assert prompts("c", seed=1) != whole


@pytest.mark.parametrize("model", ["tiny_bert", "tiny_gpt"])
def test_batch_size_and_order_change_nothing(run, request, tmp_path, model):
    facts, results = many_facts(25), []
    for size in (None, 1, 4, 17):
        random.Random(size).shuffle(facts) if size else None
        data = write_lama(tmp_path / f"d{size}", {"P36": facts})
        arguments = {"data_dir": data, "output": tmp_path / str(size), "batch_size": size}
        results.append(run("lama.trex,lama.typed", request.getfixturevalue(model), **arguments))
    for other in results[1:]:
        for task in other.tasks:
            assert other.tasks[task].signature == results[0].tasks[task].signature
            mine, first = (result.items(task).sort_by("id") for result in (other, results[0]))
            assert mine["prediction"] == first["prediction"]
        np.testing.assert_allclose(mine["scores"].to_pylist(), first["scores"].to_pylist(), atol=1e-4)


def test_tasks_share_their_prompts(run, passes, small_chunks):
    run("lama.trex,negated.trex", precision="fp32")
    assert sum(passes) == 2 * 200


def test_a_limit_spreads_over_groups_and_is_the_same_for_every_model(run, tiny_gpt, tmp_path):
    first, second = run(limit=20), run(model=tiny_gpt, limit=20, output=tmp_path / "other")
    assert first.rows("lama.trex")["id"] == second.rows("lama.trex")["id"]
    assert [group["scored"] for group in first.tasks["lama.trex"].groups.values()] == [10, 10]
    assert "limited to 20 items" in first.tasks["lama.trex"].partial


def test_a_fuller_run_extends_a_partial_one_and_a_smaller_one_loses_nothing(run, passes, tmp_path):
    part = run(limit=30)
    expected = part.items("lama.trex")
    whole = run()
    assert passes == [30, 170]
    stored = contents(whole.path)
    again, narrow = run(), run(limit=30)
    assert passes == [30, 170]
    assert contents(whole.path) == stored
    assert again.tasks == whole.tasks
    assert narrow.items("lama.trex") == expected
    assert narrow.tasks["lama.trex"].metrics == part.tasks["lama.trex"].metrics
    assert whole.items("lama.trex") == run(output=tmp_path / "fresh").items("lama.trex")


def test_runs_on_other_groups_add_up(run, data):
    run(groups="P17")
    folder = run(groups="P36", limit=5).path
    assert knowprobe.load(folder).tasks["lama.trex"].scored == 55
    assert "only 55 items" in knowprobe.load(folder).tasks["lama.trex"].partial
    assert verify(folder, data) == {"lama.trex": []}


@pytest.mark.parametrize("change", ["model", "protocol", "precision", "data"])
def test_stored_results_give_way_only_to_overwrite(run, roman, tmp_path, change):
    folder = run("lama.trex,starter.negated", limit=40).path
    stored = contents(folder)
    arguments = {
        "model": {"model": roman},
        "protocol": {"data_dir": write_lama(tmp_path / "words", words=["Rome", "Oslo"])},
        "precision": {"precision": "fp32", "limit": 5},
        "data": {"data_dir": write_lama(tmp_path / "fewer")},
    }[change]
    with pytest.raises(KnowprobeError, match="--overwrite"):
        run(**arguments)
    assert contents(folder) == stored
    result = run(overwrite=True, **arguments)
    assert ("starter.negated" in result.tasks) == (change != "model")
    assert {file.stem for file in folder.glob("*/*.parquet")} == set(result.tasks)


def test_weights_overwritten_at_the_same_path_are_scored_afresh(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (run(model=save_tiny(tmp_path / "model", seed=seed), output=None) for seed in (1, 2))
    assert first.path != second.path
    assert second.path == Path("results") / f"model-{second.model.fingerprint[:8]}"
    assert first.rows("lama.trex")["rank"] != second.rows("lama.trex")["rank"]


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_finished_chunks_outlive_an_interruption(run, passes, small_chunks, monkeypatch, tmp_path, fault):
    run("starter.facts", limit=4)
    stored, sync = contents(tmp_path / "run"), os.fsync

    def fail_later(descriptor):
        if len(passes) == 4:
            raise fault
        sync(descriptor)

    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, KnowprobeError)):
        patch.setattr(os, "fsync", fail_later)
        run(precision="fp32")
    assert contents(tmp_path / "run") == stored
    kept = sum(passes[:3])
    passes.clear()
    resumed = run(precision="fp32")
    assert sum(passes) == 200 - kept
    found, fresh = (
        it.items("lama.trex") for it in (resumed, run(precision="fp32", output=tmp_path / "fresh"))
    )
    assert found.drop(["confidence"]) == fresh.drop(["confidence"])
    # The two runs have other batches, on which the last bit of a probability depends in torch 2.11.
    assert found["confidence"].to_pylist() == pytest.approx(fresh["confidence"].to_pylist(), abs=1e-7)


KILLED = """
import os, signal, sys, knowprobe
from knowprobe.results.folder import RunFolder
RunFolder.commit = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
knowprobe.run(sys.argv[1], "lama.trex", data_dir=sys.argv[2], output=sys.argv[3])
"""


def test_a_killed_run_leaves_no_result_and_no_lock_and_loses_no_rows(run, tiny_bert, data, passes, tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED, tiny_bert, data, tmp_path / "run"], check=False)
    assert killed.returncode == -signal.SIGKILL
    with pytest.raises(KnowprobeError, match="not a run folder"):
        knowprobe.load(tmp_path / "run")
    assert run().tasks["lama.trex"].scored == 200
    assert passes == []


def test_a_second_run_into_a_busy_folder_is_refused(run, tmp_path):
    with open_folder(tmp_path / "run", "other"), pytest.raises(KnowprobeError, match="Another run"):
        run()


def test_tokenising_ahead_gives_the_same_rows(run, small_chunks, monkeypatch, tmp_path):
    expected, jobs = run().items("lama.trex"), runner._prepared
    monkeypatch.setattr(runner, "_prepared", lambda units, prefetch: jobs(units, True))
    assert run(output=tmp_path / "ahead").items("lama.trex") == expected


def test_a_task_without_items_is_refused_by_name_and_recorded_in_its_family(run, passes):
    with pytest.raises(KnowprobeError, match=r"negated\.squad: its data has no usable item"):
        run("lama.trex,negated.squad")
    assert passes == []
    result = run("negated")
    assert list(result.record.unavailable) == ["negated.squad"]
    assert len(result.tasks) == 3


def test_what_git_sees_holds_no_text_and_no_path(run, tmp_path):
    folder = run(data_dir=write_lama(tmp_path / "d", {"P36": [("Secretland", "Rome")]})).path
    subprocess.run(["git", "init", "-q", folder], check=True)
    seen = subprocess.run(
        ["git", "ls-files", "-o", "--exclude-standard"],
        cwd=folder,
        capture_output=True,
        text=True,
        check=True,
    )
    assert seen.stdout.split() == ["items/lama.trex.parquet", "run.json"]
    public = (folder / "run.json").read_text() + json.dumps(
        knowprobe.load(folder).rows("lama.trex").to_pylist()
    )
    assert "Secretland" not in public
    assert str(tmp_path.parent) not in public


def test_a_folder_without_its_text_is_read_and_extended(run, tmp_path):
    folder = run(limit=10).path
    (folder / "text" / "lama.trex.parquet").unlink()
    assert knowprobe.load(folder).items("lama.trex")["prompt"].null_count == 10
    assert run().tasks["lama.trex"].scored == 200


@pytest.mark.parametrize(
    ("forgery", "fault"),
    [
        (lambda record, rows: record["metrics"]["p@1"].update(value=0.9), "the rows give"),
        (lambda record, rows: record["metrics"]["mrr"].update(high=0.9), "interval of mrr"),
        (lambda record, rows: record["groups"]["P17"].update(mrr=0.9), "`groups`"),
        (lambda record, rows: record.update(partial=[]), "`partial`"),
        (lambda record, rows: record.update(signature="0" * 16), "other data"),
        (lambda record, rows: rows.pop(), "does not follow"),
        (lambda record, rows: rows.append(rows[0]), "not the items"),
        (lambda record, rows: rows[0].update(correct=not rows[0]["correct"]), "contradicts"),
    ],
)
def test_verify_finds_what_was_edited(run, data, cli, forgery, fault):
    result = run()
    status, out, _ = cli("verify", result.path, "--data-dir", data)
    assert (status, out.split()[-1]) == (0, result.digest())
    task, table = result.tasks["lama.trex"], result.items("lama.trex")
    record, rows = task.model_dump(), table.to_pylist()
    forgery(record, rows)
    folder = RunFolder(result.path, result.model.fingerprint, result.record)
    folder.commit(
        "lama.trex", type(task)(**record), type(table).from_pylist(rows, table.schema), result.record
    )
    status, out, _ = cli("verify", result.path, "--data-dir", data)
    assert status == 1
    assert fault in out


def test_what_moves_a_score_unseen_is_said(run, roman, tmp_path):
    pairs = {"P36": [*CAPITALS, ("Japan", "東")], "P17": [("Burkina Faso", "Ouagadougou")]}
    data = write_lama(tmp_path / "d", pairs, words=[*known_words(), "Ouagadougou"])
    tasks = run("lama.trex,lama.typed", roman, data_dir=data, precision="bf16").tasks
    said = "\n".join(caveats(tasks["lama.trex"]))
    assert "over 1 of 2 relations, without P17" in said
    assert "candidate words, where the benchmark has 21,018" in said
    assert "run in bf16" in said
    assert "5 items have options with an unknown token" in "\n".join(caveats(tasks["lama.typed"]))


def test_half_precision_does_not_replace_an_exact_result(run):
    run(limit=5)
    with pytest.raises(KnowprobeError, match="more exact"):
        run(limit=5, precision="bf16")


def test_options_that_an_uncased_model_cannot_tell_apart_are_merged(run, tmp_path):
    uncased = save_tiny(tmp_path / "model", tokenizer=make_tokenizer("wordpiece", lowercase=True))
    data = write_lama(tmp_path / "d", {"P36": [(str(i), ("Turkey", "turkey")[i % 2]) for i in range(10)]})
    assert values(run("lama.typed", uncased, data_dir=data), "lama.typed") == {"accuracy": 1, "ece": 0}


def test_a_fact_without_its_subject_is_named(run, tmp_path):
    with pytest.raises(KnowprobeError, match=r"P36\.jsonl, line 2: sub_label"):
        run(data_dir=write_lama(tmp_path / "d", {"P36": [CAPITALS[0], (None, "Oslo")]}))


def test_a_run_follows_the_users_own_file(tiny_bert, tmp_path, capfd):
    def run(*rows):
        (tmp_path / "mine.csv").write_text("\n".join(["subject,relation,object", *rows]))
        return knowprobe.run(tiny_bert, facts=tmp_path / "mine.csv", output=tmp_path / "run")

    kept = ["Italy,capital,Rome", "Norway,capital,Oslo"]
    run(*kept, "Lazio,capital,Rome", "Viken,capital,Oslo")
    result = run(*kept, "Latium,capital,Rome")
    assert "dropping 2 stored items" in capfd.readouterr().err
    assert result.tasks["custom.mine"].scored == len(result.rows("custom.mine")) == 3
    assert run(*kept).tasks["custom.mine"].scored == 2
    assert "Loading" not in capfd.readouterr().err
    with pytest.raises(KnowprobeError, match="--overwrite"):
        run("Dante,born in,Rome", "Ibsen,born in,Oslo")
