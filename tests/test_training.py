"""Fine-tuning, probes, episodes, tuned checkpoints and generation, on tasks that tiny models can learn."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from asking import answers_to
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from small_data import write_jsonl, write_questions
from tiny import CHAT, make_tiny, make_tokenizer, save_tiny

import knowprobe
from knowprobe import KnowprobeError
from knowprobe.evaluation.verify import verify
from knowprobe.models.checkpoint import locate
from knowprobe.models.encoder import Encoder, inputs_of, map_passages
from knowprobe.models.loading import load_model
from knowprobe.models.model import Model
from knowprobe.models.passages import with_mentions
from knowprobe.requests import Generate, Mention
from knowprobe.training import frozen, loop
from knowprobe.training.heads import Classifier, Labels

TYPES = {"Rome": ["location", "place"], "Oslo": ["person"], "Lima": []}
TYPING_CLASSES = ["entity", "event", "group", "location", "object", "organization", "person", "place", "time"]
QUICK = {"epochs": 12, "lr": 8e-3, "seeds": 1}
NARROW = {"initializer_range": 0.05}


def typing_rows(count, seed):
    """The type follows from the mention."""
    draw, rows = random.Random(seed), []
    for index in range(count):
        words = draw.choices(["is", "in", "of", "not"], k=draw.randint(3, 7))
        place = draw.randrange(len(words))
        words[place] = name = draw.choice(list(TYPES))
        start = len(" ".join([*words[:place], ""]))
        sentence = " ".join([*words, f"{seed}{index}"])
        rows.append(
            {"sent": sentence, "start": start, "end": start + len(name), "labels": TYPES[name], "ents": []}
        )
    return rows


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
    from knowprobe.data.facts import Fact
    from knowprobe.engine.batches import Batcher

    learner = Classifier(
        Model(*make_tiny("bert"), "masked"), Labels(("a", "b"), False, False, ("@",), 32), 1
    ).eval()
    batch = learner.examples(
        [
            Fact("", "", "", ("Rome " * (i + 1),), mentions=(Mention(0, 4),), labels=("ab"[i % 2],))
            for i in range(7)
        ]
    )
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


@pytest.fixture(scope="module", params=["bert", "roberta", "t5"])
def encoder_model(request):
    return Model(*make_tiny(request.param), "seq2seq" if request.param == "t5" else "masked")


@given(st.data(), st.integers(8, 40))
def test_markers_follow_roles_and_windows_keep_the_mentions(encoder_model, data, max_length):
    words = data.draw(st.lists(st.sampled_from(["Rome", "is", "zq", "#", "[MASK]"]), min_size=2, max_size=30))
    roles = data.draw(st.lists(st.integers(0, len(words) - 1), min_size=2, max_size=2, unique=True))
    starts = [len(" ".join([*words[:place], ""])) for place in roles]
    mentions = [Mention(start, start + len(words[place])) for start, place in zip(starts, roles, strict=True)]
    (passage,) = with_mentions(encoder_model, [(" ".join(words), mentions)], ["#", "$"], max_length)
    decode = encoder_model.tokenizer.decode
    for (first, stop), marker, place in zip(passage.spans, "#$", roles, strict=True):
        assert decode([passage.ids[first]]).strip() == marker
        assert decode(passage.ids[first:stop]).replace(" ", "") == f"{marker}{words[place]}{marker}"
    needed = max(stop for _, stop in passage.spans) - min(first for first, _ in passage.spans)
    assert len(passage.ids) <= max(max_length, needed + 2)


def test_frozen_features_are_the_mean_states_of_each_mention():
    module, tokenizer = make_tiny("bert")
    model, text = Model(module, tokenizer, "masked"), "New York is not in Rome"
    passages = with_mentions(model, [(text, [Mention(19, 23), Mention(0, 8)])], (), 64)
    states = module.bert(**tokenizer(text, return_tensors="pt")).last_hidden_state[0]
    expected = torch.cat([states[6], states[1:3].mean(dim=0)])
    torch.testing.assert_close(map_passages(model, Encoder(model, "mentions"), passages)[0], expected)


@pytest.mark.parametrize("several", [False, True])
def test_the_probe_reaches_the_optimum(several):
    import scipy.optimize
    import scipy.special

    random = np.random.default_rng(0)
    features, gold = random.normal(size=(80, 5)), random.integers(3, size=80)
    hot = np.eye(3)[gold]

    def objective(flat):
        weights = flat.reshape(6, 3)
        logits = features @ weights[:-1] + weights[-1]
        total = np.logaddexp(0, logits).sum(axis=1) if several else scipy.special.logsumexp(logits, axis=1)
        return (total - (hot * logits).sum(axis=1)).mean() + 0.05 * (weights[:-1] ** 2).sum()

    head = Labels(("a", "b", "c"), several, False, (), 8)
    targets = torch.tensor(hot, dtype=torch.float32) if several else torch.tensor(gold)
    found = frozen._fit(torch.tensor(features, dtype=torch.float32), targets, head, 0.1, torch.zeros(6, 3))
    assert objective(found.numpy()) == pytest.approx(
        scipy.optimize.minimize(objective, np.zeros(18)).fun, abs=1e-5
    )


def test_episodes_go_by_the_nearest_prototype_and_encode_each_sentence_once(shared):
    from knowprobe.data.readers import READERS

    model = Model(*make_tiny("bert", max_position_embeddings=512), "masked")
    facts = READERS["fewrel_episodes"](
        shared / "data", split="val_pubmed", ways=3, shots=2, episodes=30, seed=0
    ).facts
    encoded = []
    hook = model.module.bert.embeddings.register_forward_hook(
        lambda _, args, states: encoded.append(len(states))
    )
    answers = frozen.episodes(model, facts + facts, 512, lambda share: None)
    hook.remove()
    sentences = {(it.prompts, it.mentions) for fact in facts for it in (fact, *sum(fact.support, ()))}
    assert sum(encoded) <= len(sentences)

    def vector(fact):
        return Encoder(model, "mentions")(with_mentions(model, [(fact.prompts[0], fact.mentions)], (), 512))[
            0
        ].detach()

    for fact, answer in list(zip(facts, answers, strict=False))[:5]:
        expected = [
            -(vector(fact) - (vector(a) + vector(b)) / 2).square().sum().item() for a, b in fact.support
        ]
        assert answer.scores == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize(("name", "family"), [("llama", "causal"), ("t5", "seq2seq"), ("bart", "seq2seq")])
def test_generation_is_the_stock_loops_one_prompt_at_a_time(name, family, beams):
    module, tokenizer = make_tiny(name)
    module.generation_config.forced_eos_token_id = None
    requests = [
        Generate(f"{a} is in {b}", " =", 8, beams)
        for a in ("Rome", "Oslo", "New York")
        for b in ("Lima", "zq")
    ]
    newline = [index for index in range(len(tokenizer)) if "\n" in tokenizer.decode([index])]
    expected = []
    for request in requests:
        ids = tokenizer(request.prompt + " =" * (family == "causal"), return_tensors="pt")["input_ids"]
        written = module.generate(
            ids, max_new_tokens=8, num_beams=beams, eos_token_id=[tokenizer.eos_token_id, *newline]
        )[0]
        expected.append(
            tokenizer.decode(written[ids.shape[1] * (family == "causal") :], skip_special_tokens=True).strip()
        )
    # The checkpoint's own taste plays no part.
    module.generation_config.update(do_sample=True, repetition_penalty=5.0, no_repeat_ngram_size=1)
    assert [answer.text for answer in answers_to(Model(module, tokenizer, family), requests)] == expected


def test_generation_through_a_chat_template_and_beyond_the_context():
    module, tokenizer = make_tiny("llama", tokenizer=make_tokenizer("bpe", adds_start=True, chat=CHAT))
    model, request = Model(module, tokenizer, "causal"), Generate("Rome", " =", 4, chat=True)
    expected = tokenizer.apply_chat_template(
        [{"role": "user", "content": "Rome"}], add_generation_prompt=True
    )
    assert model.writer.prompts([request]) == [expected["input_ids"]]
    assert "longer than" in answers_to(model, [replace(request, prompt="in " * 254)])[0].reason


def test_a_tuned_luke_gets_what_its_own_tokenizer_would_give(tmp_path):
    spec = json.loads(make_tokenizer("roberta").backend_tokenizer.to_str())["model"]
    entities = {"[PAD]": 0, "[UNK]": 1, "[MASK]": 2, "[MASK2]": 3}
    tokenizer = transformers.LukeTokenizer(
        vocab=spec["vocab"],
        merges=list(map(tuple, spec["merges"])),
        entity_vocab=entities,
        task="entity_pair_classification",
    )
    config = make_tiny("luke", tokenizer=tokenizer)[0].config
    transformers.LukeForEntityPairClassification(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    model = load_model(locate(tmp_path))
    for text, spans in (
        ("Then Paris is in New York.", [(5, 10), (17, 25)]),
        ("Rome was not Oslo", [(13, 17), (0, 4)]),
    ):
        expected = tokenizer(text, entity_spans=spans)
        passages = with_mentions(model, [(text, [Mention(*span) for span in spans])], ("<ent>", "<ent2>"), 64)
        found = inputs_of(passages, model.module, 1)
        assert found["input_ids"][0].tolist() == expected["input_ids"]
        assert found["entity_ids"][0].tolist() == expected["entity_ids"]
        assert [list(range(*span)) for span in passages[0].spans] == [
            [it for it in places if it >= 0] for places in expected["entity_position_ids"]
        ]


def test_a_marker_is_the_vocabularys_own_token_or_is_refused(run):
    model = Model(*make_tiny("bert"), "masked")
    (passage,) = with_mentions(model, [("in Rome.", [Mention(3, 7)])], ["##a [SEP]"], 16)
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


def test_a_reply_does_not_open_with_a_new_line():
    module, tokenizer = make_tiny("phi")
    module.lm_head.bias.data[tokenizer("\n")["input_ids"] + tokenizer(" Rome")["input_ids"]] = torch.tensor(
        [90.0, 50.0]
    )
    assert answers_to(Model(module, tokenizer, "causal"), [Generate("Where?")])[0].text == "Rome"
