"""Graph completion against a brute-force ranking with plain transformers."""

import itertools
import json
import random
import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from scipy.stats import rankdata

import knowprobe
from knowprobe.data.graph import Graph, TripleSet
from knowprobe.errors import KnowprobeError
from knowprobe.evaluation.verify import verify
from knowprobe.training import bi_encoder, graphs, ranks
from knowprobe.training.triples import corrupted
from support.tiny import make_tiny, save_tiny

# Two entities read the same, and one is too long for KG-BERT's 15 tokens.
TEXTS = [
    "Rome",
    "Oslo",
    "Paris",
    "Lima",
    "New York",
    "Delhi",
    "Rome",
    "a Turkey",
    "Zurich is not in Oslo " * 3,
]
ENTITIES = {f"0{place}": text.strip() for place, text in enumerate(TEXTS)}
RELATIONS = {"near": "is in", "born": "was born in", "capital": "capital"}
TRIPLES = random.Random(0).sample(list(itertools.product(ENTITIES, RELATIONS, ENTITIES)), 70)
SPLITS = {"train": TRIPLES[:45], "dev": TRIPLES[45:50], "test": TRIPLES[50:]}
QUICK = {"epochs": 1, "seeds": 1}


def write(file, rows):
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    false = [it for it in itertools.product(ENTITIES, RELATIONS, ENTITIES) if it not in TRIPLES][::9]
    for graph in ("umls", "wn11"):
        write(folder / graph / "entity2text.txt", ENTITIES.items())
        write(folder / graph / "relation2text.txt", RELATIONS.items())
        for name, rows in SPLITS.items():
            if graph == "wn11" and name != "train":
                rows = [*((*it, "1") for it in rows), *((*it, "-1") for it in false)]
            write(folder / graph / f"{name}.tsv", rows)
    return folder


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setitem(graphs.PASSES, "cpu", 4)
    monkeypatch.setitem(graphs.SCORES, "cpu", 28)


@pytest.fixture
def run(data, tmp_path):
    def call(model, task, into="run", **more):
        more.setdefault("data_dir", data)
        return knowprobe.run(model, task, output=tmp_path / into, device="cpu", **more)

    return call


def kg_bert(folder, labels=2, change=lambda module: None, **settings):
    masked, tokenizer = make_tiny("bert", num_labels=labels, **settings)
    module = transformers.BertForSequenceClassification(masked.config).eval()
    with torch.no_grad():
        change(module)
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return module, tokenizer


@torch.no_grad()
def kg_bert_logits(module, tokenizer, texts, length=15):
    parts = [tokenizer.tokenize(text) for text in texts]
    while sum(map(len, parts)) > length - 1 - len(parts):
        longest = [part for part in parts if len(part) == max(map(len, parts))]
        (longest[0] if len(longest) == 1 or len(parts[-1]) == 1 else parts[-1]).pop()
    tokens, segments = ["[CLS]"], [0]
    for part, segment in zip(parts, (0, 1, 0), strict=False):
        tokens += [*part, "[SEP]"]
        segments += [segment] * (len(part) + 1)
    ids = torch.tensor([tokenizer.convert_tokens_to_ids(tokens)])
    return module(input_ids=ids, token_type_ids=torch.tensor([segments])).logits[0]


def brute_force(score, slots=(0, 2), test=SPLITS["test"], entities=ENTITIES):
    """Every rank, and how many candidates it is among."""
    found = []
    for triple, slot in itertools.product(test, slots):
        others = [(*triple[:slot], it, *triple[slot + 1 :]) for it in (RELATIONS if slot == 1 else entities)]
        listed = [triple, *(it for it in others if it not in TRIPLES)]
        found.append((rankdata([-float(score(*it)) for it in listed], "average")[0], len(listed)))
    return found


def assert_ranks(result, task, expected):
    rows = result.rows(task).to_pylist()
    assert [(row["rank"], row["rivals"] + 1) for row in rows] == expected
    found, sizes = np.array(expected).T
    assert {name: it.value for name, it in result.task(task).metrics.items()} == pytest.approx(
        {
            "mrr": (1 / found).mean(),
            **{f"hits@{k}": (found <= k).mean() for k in (1, 3, 10)},
            "mean_rank": found.mean(),
            "adjusted_rank": found.mean() / ((sizes + 1) / 2).mean(),
        }
    )


def transe(folder, relations=None):
    module, tokenizer = (
        it.from_pretrained(folder) for it in (transformers.AutoModel, transformers.AutoTokenizer)
    )
    with torch.no_grad():
        vectors = {
            key: module(**tokenizer(text, return_tensors="pt"))[0][0, 0].double()
            for key, text in ENTITIES.items()
        }
    steps = dict(zip(RELATIONS, [0] * 3 if relations is None else relations, strict=True))
    return lambda head, relation, tail: -(vectors[head] + steps[relation] - vectors[tail]).norm()


@given(st.data(), st.integers(1, 7), st.integers(1, 3), st.integers(0, 2), st.integers(1, 8))
def test_tallies_of_any_blocks_give_the_mean_tied_rank(data, entities, relations, slot, size):
    shape = (entities, relations, entities)
    known = data.draw(st.lists(st.tuples(*(st.integers(0, it - 1) for it in shape)), min_size=1, max_size=30))
    scores = np.random.default_rng(data.draw(st.integers(0, 99))).integers(3, size=shape).astype(float)
    pool = np.array(sorted(data.draw(st.sets(st.integers(0, shape[slot] - 1), min_size=1))))
    queries, true = np.array(known), TripleSet(np.array(known), entities, relations)
    graph = Graph([], [], [], [], true, true)

    def completed(triple, candidates):
        return [(*triple[:slot], it, *triple[slot + 1 :]) for it in candidates]

    total = None
    for start in range(0, len(pool), size):
        block = pool[start : start + size]
        table = torch.tensor([[scores[it] for it in completed(triple, block)] for triple in known])
        part = ranks.count_rivals(graph, queries, slot, block, table, torch.tensor(scores[tuple(queries.T)]))
        total = part if total is None else ranks.merged(total, part)
    for triple, (count, ahead, tied, best, _) in zip(known, total.tolist(), strict=True):
        rivals = [scores[it] for it in completed(triple, pool) if it not in known]
        assert (count, 1 + ahead + tied / 2) == (
            len(rivals),
            rankdata(-np.array([scores[triple], *rivals]))[0],
        )
        assert not rivals or scores[completed(triple, [int(best)])[0]] == max(rivals)


@given(
    st.sets(st.tuples(st.integers(0, 3), st.integers(0, 1), st.integers(0, 3)), min_size=1),
    st.sampled_from([0, 2]),
)
def test_a_drawn_triple_is_false_and_differs_in_its_slot_alone(known, slot):
    true = np.array(sorted(known))
    torch.manual_seed(0)
    drawn, usable = corrupted(true, np.full(len(true), slot), np.arange(4), TripleSet(true, 4, 2))
    possible = [
        any((*it[:slot], other, *it[slot + 1 :]) not in known for other in range(4)) for it in sorted(known)
    ]
    assert usable.tolist() == np.flatnonzero(possible).tolist()
    assert not known & set(map(tuple, drawn[usable].tolist()))
    assert (np.delete(drawn, slot, 1) == np.delete(true, slot, 1)).all()


@pytest.mark.parametrize("block", [4, 30])
def test_a_kg_bert_checkpoint_ranks_by_its_raw_logit(run, data, tmp_path, monkeypatch, block):
    monkeypatch.setitem(graphs.PASSES, "cpu", block)
    module, tokenizer = kg_bert(tmp_path / "model")

    def logits(head, relation, tail):
        return kg_bert_logits(module, tokenizer, [ENTITIES[head], RELATIONS[relation], ENTITIES[tail]])

    result, expected = run(tmp_path / "model", "umls.as_is"), brute_force(lambda *it: logits(*it)[1])
    assert_ranks(result, "umls.as_is", expected)
    assert expected != brute_force(lambda *it: logits(*it).softmax(0)[1])
    assert any(rank % 1 for rank, _ in expected)
    assert verify(result, data) == {"umls.as_is": []}
    assert "the data has 45 training rows, where the benchmark has 5,216" in result.task("umls.as_is").partial


def test_a_folder_from_kg_bert_s_own_code_runs_as_it_is(run, tmp_path):
    module, tokenizer = kg_bert(tmp_path / "model")
    old, vocabulary = tmp_path / "old", tokenizer.get_vocab()
    write(old / "vocab.txt", [[token] for token in sorted(vocabulary, key=vocabulary.get)])
    torch.save(module.state_dict(), old / "pytorch_model.bin")
    sizes = {
        key: value for key, value in module.config.to_dict().items() if re.search("size|^num_|^max_pos", key)
    }
    (old / "config.json").write_text(json.dumps(sizes))
    found, expected = (run(tmp_path / it, "umls.as_is", f"of-{it}", limit=3) for it in ("old", "model"))
    assert found.items("umls.as_is").equals(expected.items("umls.as_is"))


@pytest.mark.parametrize("order", [None, ["capital", "near", "born"]])
def test_relations_are_ranked_by_a_head_in_the_files_order_or_its_own(run, tmp_path, order):
    named = {"id2label": dict(enumerate(order))} if order else {}
    module, tokenizer = kg_bert(tmp_path / "model", 3, **named)

    def score(head, relation, tail):
        logits = kg_bert_logits(module, tokenizer, [ENTITIES[head], ENTITIES[tail]])
        return logits[list(order or RELATIONS).index(relation)]

    assert_ranks(
        run(tmp_path / "model", "umls.relation_as_is"), "umls.relation_as_is", brute_force(score, [1])
    )


def test_triples_are_classified_as_by_plain_transformers_or_from_elsewhere(run, data, tmp_path, cli):
    module, tokenizer = kg_bert(tmp_path / "model")
    rows = [line.split("\t") for line in (data / "wn11/test.tsv").read_text().splitlines()]
    said = [
        kg_bert_logits(module, tokenizer, [ENTITIES[head], RELATIONS[relation], ENTITIES[tail]], 20).argmax()
        for head, relation, tail, _ in rows
    ]
    expected = [bool(verdict) == (row[3] == "1") for verdict, row in zip(said, rows, strict=True)]
    result = run(tmp_path / "model", "wn11.as_is")
    assert result.rows("wn11.as_is")["correct"].to_pylist() == expected
    assert verify(result, data) == {"wn11.as_is": []}

    task = ("--task", "wn11.finetuned", "--data-dir", data)
    asked = [json.loads(line) for line in cli("prompts", *task)[1].splitlines()]
    assert asked[0]["prompt"] == f"{ENTITIES[rows[0][0]]} | {RELATIONS[rows[0][1]]} | {ENTITIES[rows[0][2]]}"
    file = tmp_path / "yes.jsonl"
    file.write_text("".join(json.dumps({"id": it["id"], "prediction": "true"}) + "\n" for it in asked))
    _, out, _ = cli("score", *task, "--predictions", file, "--name", "yes", "-o", tmp_path / "yes", "--json")
    assert json.loads(out)["tasks"]["wn11.finetuned"]["metrics"]["accuracy"]["value"] == 20 / len(rows)
    status, _, err = cli("prompts", "--task", "umls.as_is", "--data-dir", data)
    assert (status, "cannot be scored from a file" in " ".join(err.split())) == (2, True)


def test_the_untrained_bi_encoder_reads_each_text_once(run, tiny_bert, monkeypatch, capfd):
    read, real = [], bi_encoder.map_passages

    def counting(model, function, passages, *more):
        read.extend(passages)
        return real(model, function, passages, *more)

    monkeypatch.setattr(bi_encoder, "map_passages", counting)
    assert_ranks(run(tiny_bert, "umls.bi_untrained"), "umls.bi_untrained", brute_force(transe(tiny_bert)))
    assert len(read) == len(set(TEXTS))
    assert "hits@1 is near 0 for every model" in capfd.readouterr().err

    # Few entities are those of the items, so the others come in later blocks.
    read.clear()
    few = (
        run(tiny_bert, "umls.bi_untrained", "few", limit=2, groups="near")
        .items("umls.bi_untrained")
        .to_pylist()
    )
    assert len(set(TEXTS)) <= len(read) <= len(TEXTS)
    whole = run(tiny_bert, "umls.bi_untrained").items("umls.bi_untrained").to_pylist()
    assert [row["group"] for row in few] == ["near"] * 4
    assert all(row in whole for row in few)


@pytest.mark.parametrize("task", ["umls.as_is", "umls.bi_untrained", "umls.relation_as_is"])
def test_a_constant_scorer_lands_at_chance(run, tmp_path, task):
    def constant(module):
        norm = module.bert.encoder.layer[-1].output.LayerNorm
        norm.weight.zero_()
        norm.bias.normal_()
        module.classifier.weight.zero_()

    kg_bert(tmp_path / "model", 3 if "relation" in task else 2, constant)
    result = run(tmp_path / "model", task)
    assert_ranks(result, task, brute_force(lambda *_: 0, [1] if "relation" in task else [0, 2]))
    assert result.task(task).metrics["adjusted_rank"].value == 1


def test_a_tuned_bi_encoder_is_transe_and_can_be_scored_again(run, data, tiny_bert, tmp_path):
    tuned = run(
        tiny_bert, "umls.bi_finetuned", options=QUICK | {"lr": 0.003, "epochs": 2}, save=tmp_path / "kept"
    )
    saved = tmp_path / "kept/umls.bi_finetuned-seed0"
    relations = 20 * load_file(saved / "knowprobe_head.safetensors")["weight"]
    expected = brute_force(transe(saved, relations))
    assert expected != brute_force(transe(saved))
    assert_ranks(tuned, "umls.bi_finetuned", expected)
    assert_ranks(run(saved, "umls.bi_as_is", "again"), "umls.bi_as_is", expected)
    assert verify(tuned, data) == {"umls.bi_finetuned": []}
    with pytest.raises(KnowprobeError, match="for another task"):
        run(saved, "umls.as_is", "again")

    head = saved / "knowprobe_head.safetensors"
    with safe_open(head, "pt") as file:
        described = file.metadata()
    save_file({name: it * torch.nan for name, it in load_file(head).items()}, head, described)
    with pytest.raises(KnowprobeError, match="NaN"):
        run(saved, "umls.bi_as_is", "broken")


@pytest.mark.parametrize(
    ("architecture", "task"),
    [("bert", "umls."), ("gpt2", "umls.relation_"), ("roberta", "wn11."), ("t5", "umls.bi_")],
)
def test_what_is_saved_gives_the_rows_of_its_training(run, tmp_path, architecture, task):
    model = save_tiny(tmp_path / "model", architecture)
    tuned = run(model, f"{task}finetuned", options=QUICK, save=tmp_path / "kept").items(f"{task}finetuned")
    again = run(tmp_path / f"kept/{task}finetuned-seed0", f"{task}as_is", "again").items(f"{task}as_is")
    assert again.drop_columns("id").to_pylist() == tuned.drop_columns(["id", "seed"]).to_pylist()


def test_a_saved_model_is_not_given_other_inputs_than_it_was_tuned_on(run, data, tiny_bert, tmp_path):
    own = shutil.copytree(data, tmp_path / "data")
    write(own / "umls/entity2textlong.txt", [(name, f"{text} is a city") for name, text in ENTITIES.items()])
    inputs, saved = {"descriptions": True, "max_length": 40}, tmp_path / "umls.relation_finetuned-seed0"
    tuned = run(tiny_bert, "umls.relation_finetuned", options=QUICK | inputs, data_dir=own, save=tmp_path)
    with pytest.raises(KnowprobeError, match="add --set descriptions=true --set max_length=40"):
        run(saved, "umls.relation_as_is", "default", data_dir=own)
    again = run(saved, "umls.relation_as_is", "again", options=inputs, data_dir=own)
    assert again.items("umls.relation_as_is")["rank"] == tuned.items("umls.relation_finetuned")["rank"]


@pytest.mark.parametrize("task", ["umls.finetuned", "umls.bi_finetuned", "umls.relation_finetuned"])
def test_training_learns_a_graph(run, tiny_bert, tmp_path, task):
    names = ["Rome", "Oslo", "Paris", "Lima", "Delhi", "Zurich"]
    rows = [
        (names[it], name, names[it + 2 * step]) for step, name in [(1, "near"), (2, "born")] for it in (0, 1)
    ]
    write(tmp_path / "umls/entity2text.txt", zip(names, names, strict=True))
    write(tmp_path / "umls/relation2text.txt", RELATIONS.items())
    for split in SPLITS:
        write(tmp_path / f"umls/{split}.tsv", rows * (8 if split == "train" else 1))
    options = {"seeds": 1, "epochs": 100 if task == "umls.finetuned" else 50, "lr": 0.003, "batch": 64}
    assert run(tiny_bert, task, data_dir=tmp_path, options=options).task(task).metrics["mrr"].value > 0.85


@pytest.mark.parametrize("task", ["umls.finetuned", "umls.as_is", "umls.bi_untrained"])
def test_a_ranking_that_is_cut_off_goes_on_where_it_was(run, tmp_path, monkeypatch, capfd, task):
    kg_bert(tmp_path / "model")
    monkeypatch.setitem(graphs.PASSES, "cpu", 4 if "bi_" in task else 60)
    calls, stop, real = [], None, graphs.GraphModel._blocks

    def counting(self, runner, name, rows, compute, *more):
        def counted(*arguments):
            if len(calls) == stop:
                raise KeyboardInterrupt
            calls.append(arguments)
            return compute(*arguments)

        return real(self, runner, name, rows, counted, *more)

    monkeypatch.setattr(graphs.GraphModel, "_blocks", counting)
    options = QUICK if task == "umls.finetuned" else {}
    whole, needed = run(tmp_path / "model", task, "whole", options=options).items(task), len(calls)
    calls.clear()
    stop = needed // 2
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "model", task, options=options)
    stop = None
    capfd.readouterr()
    assert run(tmp_path / "model", task, options=options).items(task).equals(whole)
    assert len(calls) == needed > 1
    assert "training on" not in capfd.readouterr().err


def test_the_cost_is_said_first_and_too_much_is_refused(run, tiny_bert, monkeypatch, capfd):
    monkeypatch.setitem(graphs.PASSES, "cpu", 999)
    test = SPLITS["test"]
    passes = 2 * len(ENTITIES) * (len({it[:2] for it in test}) + len({it[1:] for it in test}))
    cost = f"up to {passes} passes of the model to answer and {2 * 45 * 6} to train, roughly"
    monkeypatch.setenv("KNOWPROBE_MOST_PASSES", str(passes - 1))
    with pytest.raises(KnowprobeError, match=f"{cost}.*KNOWPROBE_MOST_PASSES={passes}"):
        run(tiny_bert, "umls", options=QUICK | {"seeds": 2})
    monkeypatch.setenv("KNOWPROBE_MOST_PASSES", str(passes))
    run(tiny_bert, "umls", options=QUICK | {"seeds": 2})
    assert cost in capfd.readouterr().err.partition("training on")[0]


def test_nobody_starts_wn18rr_with_the_cross_encoder_unawares(benchmarks, tmp_path, cli):
    kg_bert(tmp_path / "model")
    words = ("--tasks", "wn18rr.as_is", "--data-dir", benchmarks, "-o", tmp_path / "run")
    status, _, err = cli("run", "--model", tmp_path / "model", *words)
    assert status == 2
    assert "234,030,188 passes" in err


@pytest.mark.parametrize(
    ("task", "labels", "message"),
    [
        ("umls.as_is", {"labels": 3}, "has 3 labels, where the task has 2"),
        ("wn11.as_is", {"id2label": {0: "NEGATIVE", 1: "POSITIVE"}}, "lacks the label 'false'"),
        ("umls.bi_as_is", {}, "no relation vectors"),
    ],
)
def test_a_head_for_something_else_is_refused(run, tmp_path, task, labels, message):
    kg_bert(tmp_path / "model", **labels)
    with pytest.raises(KnowprobeError, match=message):
        run(tmp_path / "model", task)


def test_the_gate_and_verify_see_changed_ranks(run, data, tiny_bert, tmp_path, cli):
    task = "umls.bi_untrained"
    run(tiny_bert, task)
    assert cli("gate", tmp_path / "run", tmp_path / "run")[0] == 0
    better = run(tiny_bert, task, "better").path
    file = better / f"items/{task}.parquet"
    rows = pq.read_table(file)
    place = rows.column_names.index("reciprocal_rank")
    pq.write_table(rows.set_column(place, "reciprocal_rank", pa.array([1.0] * len(rows))), file)
    assert "contradicts" in verify(better, data)[task][0]
    assert cli("gate", better, tmp_path / "run")[0] == 1


def test_wikidata5m_ranks_a_split_s_own_entities_only_when_inductive(run, tiny_bert, tmp_path):
    folder, unseen = tmp_path / "wikidata5m", list(ENTITIES)[:5]
    write(folder / "wikidata5m_text.txt", ENTITIES.items())
    write(folder / "wikidata5m_relation.txt", [(key, text, "an alias") for key, text in RELATIONS.items()])
    inside = [it for it in TRIPLES if {it[0], it[2]} <= set(unseen)]
    outside = [it for it in TRIPLES if not {it[0], it[2]} & set(unseen)]
    for setting, parts in {"transductive": SPLITS.values(), "inductive": (outside, outside, inside)}.items():
        for name, rows in zip(("train", "valid", "test"), parts, strict=True):
            write(folder / f"wikidata5m_{setting}_{name}.txt", rows)
    tasks = "wikidata5m.bi_untrained", "wikidata5m.inductive_untrained", "wikidata5m.inductive_finetuned"
    result, score = run(tiny_bert, tasks, data_dir=tmp_path, options={"train_limit": 5}), transe(tiny_bert)
    assert_ranks(result, tasks[0], brute_force(score))
    assert_ranks(result, tasks[1], brute_force(score, test=inside, entities=unseen))
    assert result.task(tasks[1]).group_labels["near"] == "is in"
    assert verify(result, tmp_path) == {task: [] for task in tasks}
