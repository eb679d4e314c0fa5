"""BLP against its authors' vectors, scores and ranks."""

import shutil

import numpy as np
import pytest
import torch

from knowprobe.data.benchmarks.graph_files import read_inductive
from knowprobe.data.graph import HEAD, TAIL
from knowprobe.training.bi_encoder import BiEncoder
from knowprobe.training.scoring_functions import SCORING_FUNCTIONS
from support.releases import Fixture

TASK = "wn18rr.inductive_as_is"


@pytest.fixture
def scripts(tmp_path):
    """A folder with a script for each of the fixture's files, in the form of the authors' own."""
    (folder := tmp_path / "scripts").mkdir()
    for number, name in enumerate(["transe", "distmult", "complex", "simple"], 199):
        for ending, file in (("-pretrained", f'"output/model-{number}.pt"'), ("", "None")):
            text = f"python train.py with \\\nmodel='blp' \\\nrel_model='{name}' \\\ncheckpoint={file} \\\n"
            (folder / f"blp-{name}-wn18rr{ending}.sh").write_text(text)
    return folder


@pytest.mark.parametrize("number", range(4))
def test_every_case(shared, task_data, scripts, command, number):
    fixture = Fixture(shared, "blp")
    case = fixture.cases[number]
    fixture.path, fixture.knowledge = case["file"], [*fixture.knowledge, scripts]
    dataset = read_inductive(task_data, graph="WN18RR")
    scorer = BiEncoder(fixture.load(), dataset, {"max_length": 32}, negatives=1, margin=1)
    scorer.load_head()
    passages = scorer.tokenizer.entities(np.arange(5))
    assert [list(it.ids) for it in passages] == [list(filter(None, it)) for it in case["inputs"]["input_ids"]]
    with torch.no_grad():
        vectors = scorer.eval().features(passages)
    heads, relations, tails = torch.tensor([fact.places for fact in dataset.facts]).T
    score, steps = SCORING_FUNCTIONS[case["name"]], scorer.relations[relations]

    rows = command(*fixture.options(), "--tasks", TASK).items(TASK).to_pylist()
    ranks = {(row["group"], row["slot"]): row["rank"] for row in rows}
    fixture.check(
        case,
        torch.ones(0),
        entity_vectors=vectors,
        head_scores=score(vectors[tails], steps, HEAD, vectors[heads], vectors).candidates,
        tail_scores=score(vectors[heads], steps, TAIL, vectors[tails], vectors).candidates,
        **{
            f"filtered_{slot}_ranks": torch.tensor(
                [ranks[it, slot] for _, it, _ in case["inputs"]["triples"]]
            )
            for slot in ("head", "tail")
        },
    )


def test_nothing_is_guessed(shared, task_data, scripts, refusal, tmp_path):
    fixture = Fixture(shared, "blp")
    assert "blp-*-pretrained.sh" in refusal(*fixture.options(), "--tasks", TASK)
    other = scripts / "blp-simple-wn18rr-pretrained.sh"
    assert "checkpoint=model-199.pt" in refusal(*fixture.options(), "--knowledge", other, "--tasks", TASK)
    (tmp_path / "rel_model.txt").write_text("rotate")
    message = refusal(*fixture.options(), "--knowledge", tmp_path / "rel_model.txt", "--tasks", TASK)
    assert "transe, distmult, complex, simple" in message
    fixture.knowledge = []
    assert "relations.txt and ind-train.tsv" in refusal(*fixture.options(), "--tasks", TASK)
    data = shutil.copytree(task_data / "blp/WN18RR", tmp_path / "data")
    fixture.knowledge = [task_data / "rel_model.txt", data]
    for names, message in (
        ("a\nb\n", "lists 2 distinct relations"),
        ("a\nb\nc\n", "no vector for the relation"),
    ):
        (data / "relations.txt").write_text(names)
        assert message in refusal(*fixture.options(), "--tasks", TASK)


def test_a_test_set_that_training_overlaps_is_refused(shared, task_data, command, refusal, tmp_path):
    """The usual splits have the same triples as BLP's, divided otherwise."""
    data = shutil.copytree(task_data / "blp/WN18RR", tmp_path / "data/wn18rr")
    (data / "relation2text.txt").write_text("borders\tin\ncapital_of\tof\npart_of\tin\n")
    for part in ("train", "dev", "test"):
        shutil.copyfile(data / f"ind-{part}.tsv", data / f"{part}.tsv")
    fixture = Fixture(shared, "blp")
    words = [*fixture.options(), "--knowledge", task_data / "rel_model.txt", "--data-dir", data.parent]
    assert command(*words, "--tasks", "wn18rr.bi_as_is").tasks["wn18rr.bi_as_is"].scored == 2
    (data / "test.tsv").write_text("Q3\tpart_of\tQ5\nQ1\tcapital_of\tQ2\nQ2\tcapital_of\tQ1\n")
    for variant in ("bi_as_is", "bi_untrained", "bi_finetuned"):
        assert "trained on 1 of the 3 test triples" in refusal(
            *words, "--tasks", f"wn18rr.{variant}", "--limit", 1
        )


def test_their_wikidata5m_ranks_the_test_splits_entities(task_data):
    dataset = read_inductive(task_data, graph="WN18RR", test_only=True)
    assert dataset.graph.entities == ["Q3", "Q4", "Q5"]
    assert dataset.graph.entity_texts[1:] == ["Italy is a country of large citys .", "Europe"]


def test_a_baseline_on_word_vectors_is_refused(refusal, tmp_path):
    torch.save({"embeddings.weight": torch.ones(3, 2), "rel_emb.weight": torch.ones(1, 2)}, tmp_path / "a.pt")
    assert "has no language model" in refusal("--model", tmp_path / "a.pt", "--tasks", TASK)
