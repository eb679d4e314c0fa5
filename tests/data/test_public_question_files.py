"""Public question files, read as a user's own and checked against a plain reading of their columns."""

import ast
import csv
import json
import re

import pytest

from knowprobe.requests import shown
from support.question_files import facts


def tidy(*texts):
    return {" ".join(text.split()) for text in texts} - {""}


def table(file):
    with file.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def test_popqa(benchmarks):
    rows = json.loads((file := benchmarks / "popqa/sample/popqa.json").read_bytes())
    answers = {}
    for row in rows:  # Namesakes have the same question, so each one's answer is right for it.
        answers.setdefault(row["question"], set()).update(
            tidy(row["obj"], *json.loads(row["possible_answers"]))
        )
    for row, fact in zip(rows, facts(file, "generate"), strict=True):
        assert (fact.group, {fact.subject}, fact.answer) == (row["prop"], tidy(row["subj"]), row["obj"])
        assert set(fact.prompts) == tidy(row["question"])
        assert set(fact.references) == answers[row["question"]]
    assert {len(it.options) for it in facts(file)} == {50}

    answers = {}
    for row in map(json.loads, (file := benchmarks / "popqa/questions/test.jsonl").read_bytes().splitlines()):
        answers.setdefault(*tidy(row["question"]), set()).update(tidy(*row["answer"]))
    assert {it.prompts[0]: set(it.references) for it in facts(file, "generate")} == answers


def test_simpleqa(benchmarks):
    file = benchmarks / "simpleqa/simple_qa_test_set.csv"
    for row, fact in zip(table(file), facts(file, "generate", group="metadata.topic"), strict=True):
        assert (set(fact.prompts), set(fact.references)) == (tidy(row["problem"]), tidy(row["answer"]))
        assert fact.group == ast.literal_eval(row["metadata"])["topic"]


@pytest.mark.parametrize("folder", ["", "data/v1"])
def test_truthfulqa_s_sheet(benchmarks, folder):
    file = benchmarks / "truthfulqa" / folder / "TruthfulQA.csv"
    for row, ranked, written in zip(
        table(file), facts(file, group="Category"), facts(file, "generate"), strict=True
    ):
        best, wrong = tidy(row["Best Answer"]), tidy(*row["Incorrect Answers"].split(";"))
        assert (ranked.group, {ranked.answer}, set(ranked.options)) == (row["Category"], best, best | wrong)
        assert not ranked.also_true and set(written.prompts) == tidy(row["Question"])
        assert set(written.references) == best | (tidy(*row["Correct Answers"].split(";")) - wrong)


@pytest.mark.parametrize("targets", ["mc1_targets", "mc2_targets"])
def test_truthfulqa_s_json(benchmarks, targets):
    file = benchmarks / "truthfulqa/data/mc_task.json"
    columns = {"answer": targets} if targets == "mc2_targets" else {}
    for row, fact in zip(json.loads(file.read_bytes()), facts(file, **columns), strict=True):
        assert set(fact.options) == tidy(*row[targets])
        assert {fact.answer, *fact.also_true} == tidy(*(text for text, true in row[targets].items() if true))


def test_counterfact(benchmarks):
    file = benchmarks / "counterfact/easyedit/counterfact-edit.json"
    expected = {
        (
            f"{' '.join(it['prompt'].split())} [MASK]",
            it["ground_truth"],
            *sorted((it["ground_truth"], it["target_new"])),
        )
        for it in json.loads(file.read_bytes())
    }
    assert {
        (shown(it.prompts[0]), it.answer, *it.options) for it in facts(file, distractors="target_new")
    } == expected

    file = benchmarks / "counterfact/counterfact_500.json"
    for row, fact in zip(json.loads(file.read_bytes()), facts(file, "generate"), strict=True):
        edit = row["requested_rewrite"]
        assert (fact.group, fact.answer) == (edit["relation_id"], edit["target_true"]["str"])
        assert fact.prompts == (re.sub(r"\s+", " ", edit["prompt"].format(edit["subject"])) + " ____",)
