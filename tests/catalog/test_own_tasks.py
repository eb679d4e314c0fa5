import json
import os
import shutil
import subprocess
import sys
from itertools import permutations
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import knowprobe
from knowprobe.catalog.lookup import choose, definitions, suites
from knowprobe.config import RunConfig
from knowprobe.errors import KnowprobeError
from knowprobe.planning.plan import requested_tasks
from support.paths import ROOT

EXAMPLES = ROOT / "examples"
CITIES = {"France": "Paris", "Italy": "Rome", "Norway": "Oslo", "Peru": "Lima"}
ROWS = [
    {"country": country, "city": city, "text": f"{city} is in {country}.", "near": ["no", "yes"][place % 2]}
    for place, (country, city) in enumerate(CITIES.items())
]
CLOZE = {"prompt": "The capital of {{ country }} is [MASK].", "answer": "{{ city }}"}
RANKING = CLOZE | {"options": list(CITIES.values())}
NEGATED = {"negated": "The capital of {{ country }} is not [MASK]."}
LABELLED = {"prompt": "{{ text }}", "answer": "{{ near }}"}
CLASSES = {"classes": ["no", "yes"]}
BRIEF = {"options": {"epochs": 1, "seeds": 1}}
METRIC = """
import datasets
import evaluate

class Mine(evaluate.Metric):
    def _info(self):
        features = datasets.Features(predictions=datasets.Value("int32"), references=datasets.Value("int32"))
        return evaluate.MetricInfo(description="", citation="", features=features)

    def _compute(self, predictions, references, within=0):
        near = [abs(a - b) <= within for a, b in zip(predictions, references)]
        found = [a == 1 for a, b in zip(predictions, references) if b == 1]
        more = {"recall": sum(found) / max(1, len(found)), "nan": float("nan")}
        return {"near": sum(near) / len(near), "all": float(all(near)), **more}
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))


def task(kind="ranking", item=RANKING, **fields):
    data = {"test": "rows.jsonl", "train": "rows.jsonl"}
    Path("mine.yaml").write_text(yaml.safe_dump({"kind": kind, "data": data, "item": item} | fields))
    return "mine.yaml"


def submit(answers, **more):
    ids = [it["id"] for it in knowprobe.prompts("mine.yaml")]
    lines = (json.dumps({"id": key, "prediction": it}) for key, it in zip(ids, answers, strict=True))
    Path("p.jsonl").write_text("\n".join(lines))
    return knowprobe.score("mine.yaml", "p.jsonl", "system", overwrite=True, quiet=True, **more)


@pytest.mark.parametrize(
    ("kind", "item", "fields"),
    [
        ("ranking", RANKING, {"options": {"shots": 1}}),
        ("ranking", RANKING, {"method": "finetuned", **BRIEF}),
        ("facts", RANKING | {"aliases": "Rome"}, {}),
        ("ranking_negation", RANKING | NEGATED, {}),
        ("cloze", CLOZE, {"metrics": ["mrr"]}),
        ("negation", CLOZE | NEGATED, {}),
        ("mispriming", CLOZE | NEGATED, {}),
        ("answering", {"prompt": "{{ country }}?", "answer": "{{ city }}"}, {"options": {"most_tokens": 2}}),
        ("generation", {"prompt": "{{ city }}", "subject": "{{ city }}", "answer": "{{ text }}"}, {}),
        ("extraction", {"prompt": "Where?", "context": "{{ text }}", "answer": "{{ country }}"}, BRIEF),
        ("sentiment", LABELLED, CLASSES | BRIEF),
        ("typing", LABELLED | {"mentions": "{{ city }}"}, CLASSES | {"method": "frozen"}),
        ("relation", LABELLED | {"mentions": ["{{ city }}", "{{ country }}"]}, CLASSES | BRIEF),
    ],
)
def test_each_kind_runs_and_verifies(tiny_bert, tiny_gpt, kind, item, fields):
    model = tiny_gpt if kind in ("answering", "generation") else tiny_bert
    run = knowprobe.run(model, task(kind, item, **fields), quiet=True)
    result = run.task("custom.mine")
    assert (result.scored, result.kind, result.options, result.republish) == (4, kind, {}, False)
    assert knowprobe.verify(run, tasks="mine.yaml") == {"custom.mine": []}
    assert run.record.command("custom.mine").endswith("--tasks mine.yaml")


def test_a_multiple_choice_head_reads_the_prompt_as_its_question(tiny_bert):
    run = knowprobe.run(tiny_bert, task(method="finetuned", **BRIEF), quiet=True)
    # All items have the same options, so only their questions can make their scores differ.
    assert len(set(map(tuple, run.items("custom.mine")["scores"].to_pylist()))) == len(ROWS)


def test_values_in_yaml_and_in_the_data_stay_text():
    Path("a.csv").write_text("Q;A\n{{ 7 * 7 }} [MASK];007\n")
    Path("a.yaml").write_text(
        "kind: ranking\ndata: a.csv\noptions:\n"
        'item: {prompt: "{{ q }}: [MASK]", answer: "{{ a }}", options: [no, 007, 1.50]}'
    )
    (question,) = knowprobe.prompts("a.yaml")
    assert (question["prompt"], question["options"]) == ("{{ 7 * 7 }} [MASK]: [MASK]", ("no", "007", "1.50"))


@pytest.mark.parametrize(
    ("answer", "label", "message"),
    [
        ("['no', 'yes'][label | int]", "1", None),
        ("['no', 'yes'][label | int]", "1.0", None),
        ("'yes' if label == '1' else 'no'", "1", None),
        ("'yes' if label | int == 1 else 'no'", "1", None),
        ("'yes' if label == 1 else 'no'", "1", "label is the text '1'"),
        ("'yes' if label else 'no'", "FALSE", "counts as true"),
        ("['no', 'yes'][label | int]", "B", "'B'"),
        ("['no', 'yes'][label | int]", "-1", "hidden label"),
    ],
)
def test_a_label_in_a_cell_gives_the_right_answer_or_a_refusal(answer, label, message):
    Path("a.csv").write_text(f"q,label\nIs it,{label}")
    item = {"prompt": "{{ q }}? [MASK]", "options": ["no", "yes"], "answer": f"{{{{ {answer} }}}}"}
    task(item=item, data="a.csv")
    if message:
        with pytest.raises(KnowprobeError, match=f"item.answer: .*{message}.*row 2"):
            submit(["yes"])
    else:
        assert submit(["yes"]).task("custom.mine").metrics["accuracy"].value == 1


def test_a_repeated_row_keeps_its_critical_mark():
    Path("a.csv").write_text("country,city,mark\nPeru,Lima,yes\nPeru,Lima,")
    task(item=RANKING | {"critical": "{{ mark }}"}, data="a.csv")
    assert submit(["Lima"]).rows("custom.mine")["critical"].to_pylist() == [True]


def test_a_dataset_comes_through_datasets(cli, monkeypatch, tmp_path):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    Path("set").mkdir()
    pq.write_table(pa.Table.from_pylist(ROWS), "set/validation.parquet")
    expected = list(knowprobe.prompts(task()))
    assert list(knowprobe.prompts(task(data={"hub": "set", "test": "validation"}))) == expected
    assert cli("data", "fetch", "mine.yaml")[0] == 0
    task(data={"hub": "set", "test": "test"})
    assert cli("data", "check", "mine.yaml")[0] == 2


def test_metrics_from_evaluate(monkeypatch, tmp_path):
    import evaluate

    monkeypatch.setattr(evaluate.config, "HF_MODULES_CACHE", tmp_path / "modules")
    Path("mine.py").write_text(METRIC)
    task(metrics=[{"name": "near", "evaluate": "mine.py", "arguments": {"within": 1}}, "accuracy"])
    with pytest.raises(KnowprobeError, match="trust-remote-code"):
        submit(["Paris"] * 4)
    run = submit(["Paris"] * 4, trust_remote_code=True)
    result = run.task("custom.mine")
    assert result.main == "near"
    assert {name: it.value for name, it in result.metrics.items()} == {"near": 0.5, "accuracy": 0.25}
    assert knowprobe.verify(run, tasks="mine.yaml", trust_remote_code=True) == {"custom.mine": []}
    Path("mine.py").write_text(METRIC.replace("<= within", "> within + 1"))
    edited = submit(["Paris"] * 4, trust_remote_code=True).task("custom.mine")
    assert edited.metrics["near"].value == 0.25 and edited.protocol != result.protocol
    Path("mine.py").write_text(METRIC)
    task(metrics=[{"name": "nan", "evaluate": "mine.py"}])
    with pytest.raises(KnowprobeError, match="gave nan"):
        submit(["Paris"] * 4, trust_remote_code=True)
    Path("a.csv").write_text("n,near\n" + "".join(f"{n},{'yes' if n < 20 else 'no'}\n" for n in range(22)))
    item = {"prompt": "{{ n }} [MASK]", "options": ["no", "yes"], "answer": "{{ near }}"}
    task(item=item, data="a.csv", metrics=[{"name": "recall", "evaluate": "mine.py"}])
    with pytest.raises(KnowprobeError, match="recall is not a mean over items"):
        submit(["yes"] * 22, trust_remote_code=True)
    task(metrics=[{"name": "all", "evaluate": "mine.py"}])
    with pytest.raises(KnowprobeError, match="metrics: all is not a mean over items"):
        submit(["Paris"] * 4, trust_remote_code=True)

    rouge = {"name": "rouge_l", "evaluate": "knowprobe", "config": "rouge"}
    task("answering", {"prompt": "{{ city }}", "answer": "{{ text }}"}, metrics=[rouge])
    run = submit([ROWS[0]["text"], "x", "x", "x"])
    assert run.task("custom.mine").metrics["rouge_l"].value == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"kind": "rankin", "item": CLOZE}, "kind: .*Did you mean 'ranking'"),
        ({"kind": "completion"}, "kind: .*extends"),
        ({"method": "frozen"}, "method: .*prompted or"),
        ({"metric": ["accuracy"]}, "Did you mean 'metrics'"),
        ({"metrics": ["acuracy"]}, "metrics: .*Did you mean 'accuracy'"),
        ({"metrics": [{"name": "accuracy", "better": "lower"}]}, "metrics: .*takes no `better`"),
        ({"metrics": [{"name": "scored", "evaluate": "knowprobe"}]}, "metrics: .*another name"),
        ({"options": {"scop": "reply"}}, "options: .*Did you mean 'scope'"),
        ({"options": {"scope": "all"}}, "options: .*scope=all"),
        ({"name": "lama.mine"}, "name: "),
        ({"data": "gone.csv"}, "data: Cannot read gone.csv"),
        ({"item": CLOZE}, "item.options: this is missing"),
        ({"item": RANKING | {"promt": "x"}}, "item: .*Did you mean 'prompt'"),
        ({"item": RANKING | {"prompt": "{{ country }"}}, "item.prompt: not a Jinja template"),
        ({"item": RANKING | {"prompt": "{{ land }} [MASK]"}}, "data: .*expected the columns city, land"),
        ({"item": RANKING | {"prompt": "{{ country }}"}}, r"item.prompt: .*\[MASK\].*rows.jsonl, row 1"),
        ({"item": RANKING | {"options": ["Paris", "Rome"]}}, "item.answer: 'Oslo' is not among.*row 3"),
        ({"item": RANKING | {"answer": "{{ city.__class__ }}"}}, "item.answer: .*unsafe"),
        ({"item": RANKING | {"answer": "{{ city * 999999999 }}"}}, "item.answer: .*too large"),
    ],
)
def test_a_mistake_is_named_by_file_and_field_before_a_model_loads(tiny_bert, capsys, fields, message):
    with pytest.raises(KnowprobeError, match=f"^mine.yaml: .*{message}"):
        knowprobe.run(tiny_bert, task(**fields))
    assert "Loading" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param("kind: " + "[" * 10_000 + "]" * 10_000, "nest.*Keep the data", id="deep"),
        ("kind: " + "[" * 40 + "]" * 40, "nested more than 32 deep"),
        pytest.param(
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "too many values",
            id="aliases",
        ),
        ("kind: a\nkind: b", "line 2: 'kind' is given twice"),
        ("item:\n  prompt: {{ a }}", "line 2: .*put a template in quotes"),
        ("kind: !!python/name:os.getcwd", "line 1"),
        ("tasks: [a.yaml]", "includes itself"),
        ("tasks: [{task: bear.small, groups: [P36]}, {task: bear.small, groups: [P19]}]", "twice"),
        ("tasks: [startr]", "tasks.0: .*Did you mean 'starter'"),
        ("tasks: [{task: bear, options: {templat: 0}}]", "tasks.0.options: .*Did you mean 'template'"),
    ],
)
def test_a_bad_document_is_refused(cli, content, message):
    Path("a.yaml").write_text(content)
    with pytest.raises(KnowprobeError, match=message):
        requested_tasks(RunConfig(tasks="a.yaml"))


def test_a_task_extends_a_benchmark_with_its_own_data(tiny_bert):
    Path("own/commonsense_qa").mkdir(parents=True)
    choices = [{"label": "A", "text": "Rome"}, {"label": "B", "text": "Oslo"}]
    row = {"question": {"stem": "Where?", "choices": choices}, "answerKey": "A"}
    Path("own/commonsense_qa/dev_rand_split.jsonl").write_text(json.dumps(row))
    Path("a.yaml").write_text("name: ours.quiz\nextends: commonsense_qa.zero_shot\ndata: own")
    result = knowprobe.run(tiny_bert, Path("a.yaml"), quiet=True).task("ours.quiz")
    assert (result.scored, result.partial, result.republish) == (1, (), False)


def test_a_suite_sets_limits_and_options_and_goes_on_without_data(cli, tiny_bert, tmp_path):
    shutil.copytree(EXAMPLES, "examples")
    members = ["examples/tasks/release.yaml", "tacred", {"task": task(), "options": {"scope": "sentence"}}]
    Path("all.yaml").write_text(yaml.safe_dump({"tasks": members, "limit": 3}))
    status, out, _ = cli("run", "-m", tiny_bert, "--tasks", "all.yaml", "--data-dir", tmp_path, "-o", "a")
    run = knowprobe.load("a")
    assert status == 0 and out.count("unavailable") == 2
    scored = {name: result.scored for name, result in run.tasks.items()}
    assert scored == {"custom.quiz": 3, "custom.geography": 3, "starter.facts": 100, "custom.mine": 3}
    assert run.task("custom.mine").options == {"scope": "sentence"}
    assert set(run.record.unavailable) == {"commonsense_qa.zero_shot", "tacred.finetuned"}
    assert str(tmp_path) not in Path("a/run.json").read_text()
    assert cli("verify", "a", "--tasks", "all.yaml")[0] == 0
    assert "shots=5" in cli("tasks", "all.yaml")[1]
    assert cli("run", "-m", tiny_bert, "--tasks", "all.yaml,tacred.finetuned", "--data-dir", tmp_path)[0] == 2


@pytest.mark.parametrize(
    ("ways", "fullest"),
    [
        ([{"limit": 5}, {}], (None, None)),
        ([{"limit": 5}, {"limit": 9}], (9, None)),
        ([{"groups": ["a"], "limit": 5}, {"groups": ["a", "b"]}], (None, ("a", "b"))),
        ([{"groups": ["a"]}, {"limit": 5}, {}], (None, None)),
        ([{"groups": ["a"]}, {"groups": ["b"]}], None),
        ([{"groups": ["a"], "limit": 5}, {"limit": 9}], None),
        ([{"options": {"template": 0}}, {}], None),
    ],
)
def test_of_suites_with_one_task_the_one_that_contains_the_others_counts(ways, fullest):
    for order in permutations(ways):
        files = [Path(f"{place}.yaml") for place in range(len(order))]
        for file, way in zip(files, order, strict=True):
            file.write_text(yaml.safe_dump({"tasks": [{"task": "bear.small", **way}]}))
        if fullest:
            assert [(it.limit, it.groups) for it in choose(files)] == [fullest]
        else:
            with pytest.raises(KnowprobeError, match=r"bear\.small twice"):
                choose(files)
        assert [(it.named, it.limit) for it in choose([*files, "bear.small"])] == [(True, None)]


def test_the_built_in_suites():
    plans = {name: [protocol for _, protocol in requested_tasks(RunConfig(tasks=name))] for name in suites()}
    assert set(plans) >= {"quick", "paper", "probes", "commonsense", "survey"}
    defaults = {name for name, it in definitions().items() if it.default and it.family != "starter"}
    assert {it.definition.name for it in plans["survey"]} >= defaults
    limits = {it.definition.name: it.limit for it in choose("quick,paper")}
    assert (limits["lama.trex"], limits["negated.trex"]) == (None, 410)
    assert not set(plans) & {it.family for it in definitions().values()}


def test_a_package_adds_a_task_with_its_reader_and_kind(tmp_path):
    files = {
        "extra-1.dist-info/METADATA": "Name: extra\nVersion: 1",
        "extra-1.dist-info/entry_points.txt": "[knowprobe.tasks]\nextra = extra\nbroken = gone\n"
        "[knowprobe.kinds]\nmine = extra:Mine",
        "extra/__init__.py": "from typing import ClassVar\nfrom knowprobe.data.facts import Dataset, Fact\n"
        "from knowprobe.kinds.ranking import Ranking\n"
        "class Mine(Ranking):\n    name: ClassVar = 'mine'\n"
        "def read(folder, *, word: str):\n"
        "    return Dataset([Fact('all', '', 'a', (word,), options=('a', 'b'), gold=0)], 1)",
        "extra/cars/definition.yaml": "{title: Cars, licence: MIT, citation: none, reader: 'extra:read',"
        " kind: mine,"
        " main: accuracy, variants: {makes: {summary: s, default: true, options: {word: Saab}}}}",
        "extra/suites/garage.yaml": "tasks: [cars]",
    }
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    path = os.pathsep.join([str(tmp_path), *sys.path])
    command = [sys.executable, "-m", "knowprobe", "prompts", "--task", "garage", "--set", "word=Volvo"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert json.loads(done.stdout)["prompt"] == "Volvo" and "plug-in broken" in done.stderr


@pytest.mark.parametrize(
    ("sizes", "clustered"), [([120], False), ([30] * 4, False), ([90, *[1] * 30], False), ([4] * 30, True)]
)
def test_a_gate_sees_a_drop_however_few_passages_the_questions_have(sizes, clustered):
    rows = [{"text": f"Town {it} is in Peru."} for it, size in enumerate(sizes) for _ in range(size)]
    Path("rows.jsonl").write_text("\n".join(json.dumps(row | {"n": n}) for n, row in enumerate(rows)))
    item = {"prompt": "Where, {{ n }}?", "context": "{{ text }}", "answer": "Peru"}
    file = task("extraction", item, method="as_is")
    ids = [it["id"] for it in knowprobe.prompts(file)]
    for reply in ("Peru", "Town"):
        Path("replies.json").write_text(json.dumps([{"id": it, "prediction": reply} for it in ids]))
        run = knowprobe.score(file, "replies.json", reply, output=reply)
    assert ("cluster" in run.items("custom.mine").column_names) == clustered
    assert knowprobe.gate("Peru", "Town").exit_code == 1
