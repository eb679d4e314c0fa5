"""Fine-tuning, probes and tuned checkpoints, on tasks that tiny models can learn."""

import json
import random

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

import knowprobe
from knowprobe import KnowprobeError
from knowprobe.evaluation.verify import verify
from knowprobe.models.model import Model
from knowprobe.models.passages import with_mentions
from knowprobe.requests import Encode, Mention
from knowprobe.training import loop
from knowprobe.training.classification import Classifier
from support.small_data import TYPES, typing_rows, write_jsonl, write_questions
from support.tiny import make_tiny, make_tokenizer, save_tiny

TYPING_CLASSES = ["entity", "event", "group", "location", "object", "organization", "person", "place", "time"]
QUICK = {"epochs": 12, "lr": 8e-3, "seeds": 1}
NARROW = {"initializer_range": 0.05}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "open_entity").mkdir()
    for seed, (split, count) in enumerate({"train": 320, "dev": 30, "test": 60}.items()):
        (folder / "open_entity" / f"{split}.json").write_text(json.dumps(typing_rows(count, seed)))
    draw = random.Random(0)
    for file, count in {
        "train_rand_split": 100,
        "dev_rand_split": 30,
        "test_rand_split_no_answers": 2,
    }.items():
        orders = [draw.sample(["Rome", "Oslo", "Lima", "Paris", "Delhi"], 5) for _ in range(count)]
        write_questions(
            folder, [(f"{file[0]} {i}?", it, "ABCDE"[it.index("Rome")]) for i, it in enumerate(orders)], file
        )
    (folder / "commonsense_qa" / "inhouse_split_qids.txt").write_text("train_rand_split0\n")
    sets = [
        {"concept_set": f"{name}_N#w{i}_N", "scene": [f"{name} is a capital."]}
        for i in range(40)
        for name in TYPES
    ]
    write_jsonl(folder / "commongen" / "commongen.train.jsonl", sets[12:])
    write_jsonl(folder / "commongen" / "commongen.dev.jsonl", sets[:12])
    return folder


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("bert"), "bert", **NARROW)


@pytest.fixture
def run(bert, data, tmp_path):
    def call(task="open_entity", model=bert, output="run", options=QUICK, **arguments):
        return knowprobe.run(
            model, task, output=tmp_path / output, options=options, **{"data_dir": data} | arguments
        )

    return call


def score_of(result, metric=None):
    (task,) = result.tasks.values()
    return task.metrics[metric or task.main].value


def predictions(result):
    return result.items(next(iter(result.tasks)))["prediction"].to_pylist()


@pytest.mark.parametrize("name", ["bert", "luke", "gpt2", "t5"])
def test_each_family_learns_to_type_and_its_saved_model_scores_the_same(run, data, tmp_path, name):
    model = save_tiny(tmp_path / "model", name, **({} if name == "t5" else NARROW))
    tuned = run(model=model, save=tmp_path / "kept")
    assert score_of(tuned) == 1
    assert verify(tuned.path, data) == {"open_entity.finetuned": []}
    again = run("open_entity.as_is", tmp_path / "kept" / "open_entity.finetuned-seed0", "again", {})
    assert predictions(again) == predictions(tuned)


@pytest.mark.parametrize("name", ["bert", "llama", "bart"])
def test_each_family_learns_to_choose(run, tmp_path, name):
    tuned = run(
        "commonsense_qa.finetuned",
        save_tiny(tmp_path / "model", name),
        options=QUICK | {"epochs": 6, "lr": 3e-3},
        save=tmp_path / "kept",
    )
    assert score_of(tuned) == 1
    assert score_of(run("commonsense_qa.as_is", next((tmp_path / "kept").iterdir()), "again", {})) == 1


@pytest.mark.parametrize("name", ["gpt2", "t5", "bart"])
def test_each_family_learns_to_write(run, tmp_path, name):
    model = save_tiny(
        tmp_path / "model", name, **{"gpt2": NARROW, "t5": {}, "bart": {"init_std": 0.05}}[name]
    )
    options = QUICK | {"epochs": 25, "lr": 1e-2, "beams": 2, "batch": 16, "instruction": "{words}"}
    tuned = run("commongen.finetuned", model, options=options).items("commongen.finetuned").to_pylist()
    assert [row["prediction"] for row in tuned] == [
        f"{row['prompt'].split()[0]} is a capital." for row in tuned
    ]


def test_training_leaves_the_model_and_the_callers_random_state_alone(run):
    torch.manual_seed(7)
    alone = run("open_entity.frozen", output="alone", options={})
    expected = torch.rand(3)
    torch.manual_seed(7)
    after = run("open_entity.finetuned,open_entity.frozen", options={"epochs": 1, "lr": 0.1, "seeds": 1})
    assert torch.equal(torch.rand(3), expected)
    assert after.items("open_entity.frozen") == alone.items("open_entity.frozen")
    assert score_of(alone) == 1


def test_seeds_differ_and_repeat(run):
    first, second = (run(output=name, options={"epochs": 1, "lr": 1e-7, "seeds": 2}) for name in "ab")
    task, rows = first.tasks["open_entity.finetuned"], first.items("open_entity.finetuned")
    assert (task.scored, len(rows)) == (60, 120)
    assert rows == second.items("open_entity.finetuned")
    assert predictions(first)[::2] != predictions(first)[1::2]


def test_the_best_rate_on_held_out_data_serves_every_seed(run):
    record = run(options=QUICK | {"lr": "1e-7,8e-3", "seeds": 2}).record
    tuning = record.tasks["open_entity.finetuned"].tuning
    assert [(it.seed, it.chosen["lr"]) for it in tuning] == [(0, 8e-3), (1, 8e-3)]
    assert "--set lr=1e-07,0.008" in record.command("open_entity.finetuned")


@pytest.mark.parametrize("task", ["open_entity.finetuned", "open_entity.frozen"])
def test_shuffled_test_labels_change_no_prediction(run, data, tmp_path, task):
    (other := tmp_path / "data" / "open_entity").mkdir(parents=True)
    for file in (data / "open_entity").iterdir():
        rows = json.loads(file.read_text())
        if file.stem == "test":
            rows = [row | {"labels": wrong["labels"]} for row, wrong in zip(rows, rows[::-1], strict=True)]
        (other / file.name).write_text(json.dumps(rows))
    options = QUICK | {"epochs": 3} if task.endswith("finetuned") else {}
    assert predictions(run(task, options=options)) == predictions(
        run(task, output="b", options=options, data_dir=other.parent)
    )


def test_an_interrupted_training_resumes_to_the_same_weights(run, monkeypatch, tmp_path):
    options, steps, accumulate = QUICK | {"epochs": 2, "seeds": 2, "train_limit": 64}, [], loop._accumulate
    whole = run(output="whole", options=options, save=tmp_path / "a")

    def counted(*arguments):
        steps.append(1)
        if len(steps) == 8 + 6:
            raise KeyboardInterrupt
        accumulate(*arguments)

    monkeypatch.setattr(loop, "SAVE_EVERY", 0)
    monkeypatch.setattr(loop, "_accumulate", counted)
    with pytest.raises(KeyboardInterrupt):
        run(options=options, save=tmp_path / "b")
    resumed = run(options=options, save=tmp_path / "b")
    assert len(steps) == 2 * 8 + 1
    assert resumed.items("open_entity.finetuned") == whole.items("open_entity.finetuned")
    first, second = (
        load_file(tmp_path / name / "open_entity.finetuned-seed1" / "model.safetensors") for name in "ab"
    )
    assert all(torch.equal(first[name], second[name]) for name in first)
    assert not list(resumed.path.rglob("*.pt"))


def test_a_batch_that_does_not_fit_gives_the_same_gradient():
    from knowprobe.data.facts import Dataset, Fact
    from knowprobe.engine.batches import Batcher

    facts = [
        Fact("", "", "", ("Rome " * (i + 1),), mentions=(Mention(0, 4),), labels=("ab"[i % 2],))
        for i in range(7)
    ]
    learner = Classifier(
        Model(*make_tiny("bert"), "masked"),
        Dataset(facts, 7, classes=("a", "b")),
        {"max_length": 32, "markers": ["@"]},
    )
    learner.init_head()
    batch = learner.eval().examples(facts)
    loop._accumulate(learner, batch, Batcher(np.inf), None)
    expected, loss = learner.linear.weight.grad.clone(), learner.loss
    learner.zero_grad()

    def cramped(examples):
        if len(examples) > 2:
            loss(examples).backward()
            raise torch.OutOfMemoryError
        return loss(examples)

    learner.loss = cramped
    loop._accumulate(learner, batch, Batcher(np.inf), None)
    torch.testing.assert_close(learner.linear.weight.grad, expected)


def test_a_bare_encoder_does_the_tasks_that_need_no_head(run, bert, tmp_path):
    transformers.AutoModel.from_pretrained(bert).save_pretrained(tmp_path / "bare")
    make_tokenizer("wordpiece").save_pretrained(tmp_path / "bare")
    result = run("starter,commongen,open_entity.frozen", tmp_path / "bare", options={})
    assert list(result.tasks) == ["open_entity.frozen"]
    assert "cls.predictions" in result.record.unavailable["starter.facts"]
    assert "does not write" in result.record.unavailable["commongen.prompted"]


def stock_head(folder, name, auto, **settings):
    module, tokenizer = make_tiny(name, **settings)
    tuned = getattr(transformers, auto)._from_config(module.config).eval()
    tuned.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return tuned, tokenizer


@pytest.mark.parametrize(
    ("name", "auto"), [("bert", "BertForSequenceClassification"), ("gpt2", "GPT2ForSequenceClassification")]
)
def test_a_stock_classifier_is_scored_in_its_own_order_of_labels(run, tmp_path, name, auto):
    labels = [label.upper() for label in reversed(TYPING_CLASSES)]
    module, tokenizer = stock_head(tmp_path / "model", name, auto, id2label=dict(enumerate(labels)))
    expected = []
    for row in typing_rows(60, 2):
        text, start, end = row["sent"], row["start"], row["end"]
        logits = module(
            **tokenizer(f"{text[:start]}@ {text[start:end]} @{text[end:]}", return_tensors="pt")
        ).logits[0]
        expected.append({label.lower() for label, logit in zip(labels, logits, strict=True) if logit > 0})
    found = predictions(run("open_entity.as_is", tmp_path / "model", options={}))
    assert [set(text.replace(",", " ").split()) for text in found] == expected


def test_a_stock_multiple_choice_head_is_scored_as_it_is(run, tmp_path):
    module, tokenizer = stock_head(tmp_path / "model", "bert", "BertForMultipleChoice")
    row = (
        run("commonsense_qa.as_is", tmp_path / "model", options={})
        .items("commonsense_qa.as_is")
        .to_pylist()[0]
    )
    options = ["Rome", "Oslo", "Lima", "Paris", "Delhi"]
    inputs = tokenizer(["d 0?"] * 5, options, return_tensors="pt")
    scores = module(**{key: ids[None] for key, ids in inputs.items()}).logits[0].log_softmax(dim=0)
    assert sorted(row["scores"]) == pytest.approx(sorted(scores.tolist()), abs=1e-4)
    assert row["prediction"] == options[scores.argmax()]


def test_a_head_with_other_labels_or_none_is_refused(run, tmp_path):
    stock_head(tmp_path / "model", "bert", "BertForSequenceClassification", num_labels=9)
    with pytest.raises(KnowprobeError, match="LABEL_0"):
        run("open_entity.as_is", tmp_path / "model", options={})
    with pytest.raises(KnowprobeError, match="no head that predicts words"):
        run("starter", tmp_path / "model", options={})
    with pytest.raises(KnowprobeError, match="no classification head"):
        run("open_entity.as_is", options={})


def test_a_marker_is_the_vocabularys_own_token_or_is_refused(run):
    model = Model(*make_tiny("bert"), "masked")
    (passage,) = with_mentions(model, [Encode("in Rome.", (Mention(3, 7),), 16)], ["##a [SEP]"])
    assert model.tokenizer.convert_ids_to_tokens(passage.ids[1:-1]) == ["in", "##a", "Rome", "[SEP]", "."]
    with pytest.raises(KnowprobeError, match="does not know the marker"):
        run(options={"markers": "。"})


def test_saving_loses_no_model(run, tmp_path):
    options, kept = {"epochs": 1, "seeds": 1, "train_limit": 8}, tmp_path / "kept"
    run(options=options, save=kept)
    saved = kept / "open_entity.finetuned-seed0"
    refusals = {
        "exists": {"save": kept},
        "is being tuned": {"save": kept, "model": saved, "overwrite": True},
        "Cannot save": {"save": saved / "config.json" / "below"},
    }
    for message, arguments in refusals.items():
        with pytest.raises(KnowprobeError, match=message):
            run(output="other", options=options, **arguments)
    with pytest.raises(KnowprobeError, match="no model to save"):
        run(options=options, save=tmp_path / "new")
    with pytest.raises(KnowprobeError, match="another kind of task"):
        run("commonsense_qa.as_is", saved, "other", {})


def test_runs_with_other_seeds_are_compared_but_not_mixed(run):
    options = {"epochs": 1, "train_limit": 8}
    one = run(options=options | {"seeds": 1}, limit=10)
    with pytest.raises(KnowprobeError, match="seeds=1"):
        run(options=options | {"seeds": 2})
    extended = run(options=options | {"seeds": 1})
    assert (one.tasks["open_entity.finetuned"].scored, len(extended.rows("open_entity.finetuned"))) == (
        10,
        60,
    )
    assert knowprobe.compare(extended, run(output="two", options=options | {"seeds": 2, "seed": 5})).tasks


def test_a_bare_encoder_is_not_saved_with_a_random_head_for_words(data, tmp_path):
    module, tokenizer = make_tiny("bert")
    module.bert.save_pretrained(tmp_path / "bare")
    tokenizer.save_pretrained(tmp_path / "bare")
    options = {"epochs": 1, "seeds": 1, "train_limit": 8}
    arguments = {"data_dir": data, "options": options, "save": tmp_path / "saved"}
    tuned = knowprobe.run(tmp_path / "bare", "open_entity", output=tmp_path / "a", **arguments)
    (saved,) = (tmp_path / "saved").iterdir()
    again = knowprobe.run(saved, "open_entity.as_is", output=tmp_path / "b", data_dir=data)
    assert (
        again.items("open_entity.as_is")["prediction"] == tuned.items("open_entity.finetuned")["prediction"]
    )
    with pytest.raises(KnowprobeError, match="lacks the weights that predict words"):
        knowprobe.run(saved, "starter.facts", output=tmp_path / "c")
