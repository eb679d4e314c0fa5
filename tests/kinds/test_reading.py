"""SQuAD, stories and sentiment: their readers, their heads, and checkpoints that are already tuned."""

import csv
import json
import random

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score
from tokenizers.processors import TemplateProcessing

import knowprobe
from knowprobe import KnowprobeError
from knowprobe.data.benchmarks.entity_typing import read_open_entity
from knowprobe.data.benchmarks.mentions import labelled_sentence
from knowprobe.data.benchmarks.questions import read_squad
from knowprobe.data.benchmarks.sentiment import read_semeval2014, read_sst2
from knowprobe.data.benchmarks.stories import read_cosmosqa, read_story_cloze
from knowprobe.data.facts import Reading
from knowprobe.evaluation.verify import verify
from knowprobe.models.model import Model
from knowprobe.models.passages import windows
from knowprobe.requests import Mention
from knowprobe.training.spans import SpanExtractor
from support.plain_squad import plain_answer
from support.small_data import write_jsonl
from support.tiny import make_tiny, make_tokenizer, save_tiny

FILLER = ["is", "in", "of", "not", "was", "born"]
CITIES = {"Oslo": -1, "Lima": 0, "Rome": 1}
QUICK = {"epochs": 10, "lr": 8e-3, "seeds": 1}
STORY_COLUMNS = [
    "InputStoryid",
    *(f"InputSentence{n}" for n in range(1, 5)),
    *(f"RandomFifthSentenceQuiz{n}" for n in (1, 2)),
    "AnswerRightEnding",
]


def write_csv(file, rows, **form):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", newline="") as stream:
        csv.writer(stream, **form).writerows(rows)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """In every task, the answer follows from the name of a city."""
    folder, draw = tmp_path_factory.mktemp("data"), random.Random(0)

    def around(word, most=4):
        return " ".join([*draw.choices(FILLER, k=draw.randint(0, most)), word, *draw.choices(FILLER, k=most)])

    for training, count in ((True, 120), (False, 20)):
        paragraphs = []
        for i in range(count):
            context = around("New York", draw.choice([3, 20]))
            answers = [{"text": "New York", "answer_start": context.index("New")}]
            paragraphs.append({"context": context, "qas": [{"id": i, "question": "a?", "answers": answers}]})
        write_jsonl(
            folder / "squad" / f"{'train' if training else 'dev'}-v1.1.json",
            [{"data": [{"paragraphs": paragraphs}]}],
        )
        reviews = [(around(["Oslo", "Rome"][i % 2]), i % 2) for i in range(count)]
        write_csv(
            folder / "sst2" / f"{'train' if training else 'dev'}.tsv",
            [("sentence", "label"), *reviews],
            delimiter="\t",
        )
        for domain in ("Laptops", "Restaurants"):
            records = [
                [line]
                for city in draw.choices(list(CITIES), k=count)
                for line in (around("$T$"), city, CITIES[city])
            ]
            write_csv(
                folder / "semeval2014" / f"{domain}_{'Train' if training else 'Test_Gold'}.xml.seg", records
            )
        orders = [draw.sample([*CITIES, "Paris"], 4) for _ in range(count)]
        questions = [(i, around("a,"), "a?", *it, it.index("Rome")) for i, it in enumerate(orders)]
        header = ("id", "context", "question", *(f"answer{n}" for n in range(4)), "label")
        write_csv(folder / "cosmosqa" / ("train.csv" if training else "valid.csv"), [header, *questions])
        orders = [draw.sample(["Rome", "Oslo"], 2) for _ in range(count)]
        stories = [(i, around("a,"), *"aaa", *it, it.index("Rome") + 1) for i, it in enumerate(orders)]
        write_csv(folder / "story_cloze" / ("val.csv" if training else "test.csv"), [STORY_COLUMNS, *stories])
    write_csv(folder / "sst2/test.tsv", [("index", "sentence"), (0, "Rome"), (1, "Oslo")], delimiter="\t")
    return folder


def pairing_tokenizer():
    tokenizer = make_tokenizer("wordpiece")
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", tokenizer.cls_token_id), ("[SEP]", tokenizer.sep_token_id)],
    )
    tokenizer.model_input_names = ["input_ids", "token_type_ids", "attention_mask"]
    return tokenizer


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("bert"), "bert", initializer_range=0.05)


@pytest.fixture(scope="module")
def model():
    return Model(*make_tiny("bert", tokenizer=pairing_tokenizer()), "masked")


@pytest.fixture
def run(data, tmp_path):
    """Gives the task's record and its rows, once the run is verified."""
    outputs = (tmp_path / f"run{number}" for number in range(99))

    def call(model, task, data_dir=data, **arguments):
        found = knowprobe.run(model, task, data_dir=data_dir, output=next(outputs), quiet=True, **arguments)
        assert verify(found, data_dir) == {task: []}
        return found.tasks[task], found.items(task).to_pylist()

    return call


def stock(head, labels=(), **settings):
    module, tokenizer = make_tiny("bert", tokenizer=pairing_tokenizer())
    module.config.update({"id2label": dict(enumerate(labels)), **settings} if labels else {})
    return getattr(transformers, f"BertFor{head}")(module.config).eval(), tokenizer


def test_the_real_files_have_the_published_sizes(benchmarks):
    folder = benchmarks
    sst2, aspects = (
        read_sst2(folder, training=True),
        read_semeval2014(folder, domain="laptops", training=True),
    )
    assert (len(set(sst2.facts)), sst2.train_rows) == (872, 67349)
    assert (len(set(aspects.facts)), len(aspects.train), aspects.rows, aspects.train_rows) == (
        638,
        2328,
        1758,
        5936,
    )
    assert len(set(read_semeval2014(folder, prompted=True).facts)) == 1758
    assert len(set(read_cosmosqa(folder).facts)) == 2985
    assert len(set(read_squad(folder).facts)) == 1190
    assert sum(len(fact.links) for fact in read_open_entity(folder).facts) == 2669


def test_solved_examples_come_from_the_chosen_domain(benchmarks):
    laptops = {it.prompts[0] for it in read_semeval2014(benchmarks, domain="laptops", training=True).train}
    asked = read_semeval2014(benchmarks, domain="laptops", prompted=True, shots=1).facts
    assert {fact.shots[0].prompts[0].partition("\n")[0] for fact in asked} <= laptops


def test_links_move_with_the_brackets():
    links = [Mention(12, 17, "Q38"), Mention(24, 28, "Q1"), Mention(24, 99, "Q2"), Mention(0, 4)]
    fact = labelled_sentence("", "Rome -LRB- (Italy -RRB- city", [Mention(0, 4)], [], links=links)
    assert [(fact.prompts[0][it.start : it.end], it.entity) for it in fact.links] == [
        ("Italy", "Q38"),
        ("city", "Q1"),
    ]


@pytest.mark.parametrize(
    ("read", "file", "content", "message"),
    [
        (read_sst2, "sst2/dev.tsv", "sentence\tlabel\nfine\t2\n", "row 2"),
        (read_sst2, "sst2/dev.tsv", "sentence\tlabel\nfine\t1\t1\n", "more cells than the header"),
        (read_cosmosqa, "cosmosqa/valid.csv", 'id,context\n1,"cut off', "quotes do not pair up"),
        (
            read_story_cloze,
            "story_cloze/test.csv",
            ",".join(STORY_COLUMNS) + "\n1,a,b,c,d,e,f,0",
            "AnswerRightEnding",
        ),
        (read_semeval2014, "semeval2014/Laptops_Test_Gold.xml.seg", "$T$ is fine\nkey\n1\n$T$\n", "line 4"),
        (
            read_squad,
            "squad/dev-v1.1.json",
            '{"data": [{"paragraphs": [{"context": "a b", "qas": [{"id": "x", "question": "?", '
            '"answers": [{"text": "b", "answer_start": 0}]}]}]}]}',
            "id x: the answer is not at character 0",
        ),
    ],
)
def test_a_faulty_file_is_refused_with_its_place(tmp_path, read, file, content, message):
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text(content)
    with pytest.raises(KnowprobeError, match=message):
        read(tmp_path)


@given(st.integers(1, 60), st.integers(8, 40), st.integers(0, 50))
def test_windows_cover_the_context_and_keep_the_question(model, length, max_length, overlap):
    context, tokenizer = " ".join(random.Random(length).choices(FILLER, k=length)), model.tokenizer
    (found,) = windows(model, [("a?", context)], max_length, overlap)
    assert len({int(begin) for window in found for begin in window.begins}) == length
    for window in found:
        plain = tokenizer("a?", context[window.begins[0] : window.ends[-1]])
        assert window.passage.ids == tuple(plain["input_ids"])
        assert window.passage.segments == tuple(plain["token_type_ids"])
        assert len(window.passage.ids) <= max_length


def test_a_long_question_widens_its_window_or_is_left_out(model):
    wide, none, empty = windows(model, [("a " * 50, "in " * 50), ("a " * 250, "in"), ("a", " ")], 32, 8)
    assert ([len(it.passage.ids) for it in wide], none, empty) == ([103], [], [])


def test_targets_point_at_the_answer_only_where_a_window_has_all_of_it(model):
    context = "in " * 9 + "New York" + " of" * 12
    fact = Reading("all", "a", "New York", ("",), context=context, start=context.index("New"))
    (example,) = SpanExtractor(model, None, {"max_length": 14}, overlap=4, most_tokens=30).examples([fact])
    spans = zip(example.passages, example.target[::2], example.target[1::2], strict=True)
    texts = [model.tokenizer.decode(passage.ids[first : last + 1]) for passage, first, last in spans]
    assert texts == ["[CLS]", "New York", "[CLS]", "[CLS]"]


def test_the_loss_of_a_batch_is_the_mean_of_its_questions(model, data):
    learner = SpanExtractor(model, None, {"max_length": 24}, overlap=6, most_tokens=30).eval()
    learner.init_head()
    examples = learner.examples(read_squad(data).facts[:8])
    assert len({len(it.passages) for it in examples}) > 1
    alone = torch.stack([learner.loss([it]) for it in examples])
    assert learner.loss(examples).item() == pytest.approx(alone.mean().item(), abs=1e-5)


def test_a_stock_span_head_agrees_with_plain_code_over_many_windows(run, data):
    module, tokenizer = stock("QuestionAnswering")
    options = {"max_length": 20, "overlap": 5, "most_tokens": 4}
    _, rows = run(module, "squad.as_is", tokenizer=tokenizer, options=options)
    facts = read_squad(data).facts
    expected = [plain_answer(module, tokenizer, it.subject, it.context, **options) for it in facts]
    assert sorted(row["prediction"] for row in rows) == sorted(expected)


@pytest.mark.parametrize(
    ("family", "options"),
    [("squad", {"max_length": 32}), ("sst2", {}), ("semeval2014", {}), ("cosmosqa", {}), ("story_cloze", {})],
)
def test_a_model_learns_and_its_saved_head_answers_the_same(run, bert, tmp_path, family, options):
    record, rows = run(
        bert, f"{family}.finetuned", options=QUICK | options, precision="fp32", save=tmp_path / "kept"
    )
    assert record.metrics[record.main].value >= 0.9
    saved = tmp_path / "kept" / f"{family}.finetuned-seed0"
    _, again = run(saved, f"{family}.as_is", options=options)
    assert {it["item"]: it["prediction"] for it in again} == {it["item"]: it["prediction"] for it in rows}
    with pytest.raises(KnowprobeError, match=r"tuned for another"):
        run(saved, "sst2.as_is" if family != "sst2" else "squad.as_is")


@pytest.mark.parametrize("architecture", ["gpt2", "t5"])
@pytest.mark.parametrize("family", ["squad", "sst2"])
def test_other_families_can_be_tuned(run, tmp_path, architecture, family):
    checkpoint = save_tiny(tmp_path / "model", architecture)
    record, _ = run(checkpoint, f"{family}.finetuned", options={"epochs": 1, "seeds": 1, "train_limit": 12})
    assert record.scored == 20


@pytest.mark.parametrize("task", ["sst2.frozen", "semeval2014.frozen"])
def test_a_probe_finds_the_sentiment(run, bert, task):
    record, _ = run(bert, task)
    assert record.metrics["accuracy"].value >= 0.9


def test_hidden_labels_give_predictions_and_no_score(run, bert):
    record, rows = run(bert, "sst2.frozen", options={"split": "test"})
    assert not record.metrics
    assert {row["prediction"] for row in rows} <= {"negative", "positive"}


@pytest.mark.parametrize("family", ["sst2", "semeval2014", "cosmosqa", "story_cloze"])
@pytest.mark.parametrize("checkpoint", ["tiny_gpt", "tiny_bert"])
def test_options_are_ranked_after_solved_examples(run, request, checkpoint, family):
    record, rows = run(
        request.getfixturevalue(checkpoint), f"{family}.zero_shot", options={"shots": 1}, limit=4
    )
    assert (record.setting, record.scored) == ("few-shot", 4)
    assert all(row["prompt"].count("\n\n") == row["prompt"].count("[MASK]") == 1 for row in rows)


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["POSITIVE", "Negative", "neutral"], {}),
        (["LABEL_0", "LABEL_1", "LABEL_2"], {"head_labels": "positive,negative,neutral"}),
    ],
)
def test_a_stock_head_reads_the_aspect_as_a_second_segment(run, data, labels, options):
    module, tokenizer = stock("SequenceClassification", labels)
    facts = read_semeval2014(data).facts
    inputs = tokenizer(
        [it.prompts[0] for it in facts], [it.subject for it in facts], padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        module.classifier.bias -= module(**inputs).logits.mean(dim=0)
        expected = [["positive", "negative", "neutral"][it] for it in module(**inputs).logits.argmax(dim=1)]
    record, rows = run(module, "semeval2014.as_is", tokenizer=tokenizer, options=options)
    assert sorted((it["prompt"], it["prediction"]) for it in rows) == sorted(
        (fact.prompts[0], label) for fact, label in zip(facts, expected, strict=True)
    )
    macro = f1_score([it.answer for it in facts], expected, average="macro")
    assert record.metrics["macro_f1"].value == pytest.approx(macro)


@pytest.mark.parametrize(
    ("labels", "settings", "given_labels", "message"),
    [
        (["LABEL_0", "LABEL_1"], {}, [], "'LABEL_0'.*head_labels"),
        (["0", "1"], {}, [], "head_labels"),
        (["negative", "neutral", "positive"], {}, [], "'neutral', which the task lacks"),
        (["LABEL_0"], {}, "negative,positive", "head's 1 labels"),
        (["LABEL_0", "LABEL_1"], {}, "positive,positive", "once each"),
        (["NEGATIVE", "POSITIVE"], {}, "positive,negative", "'positive' for the head's label 'NEGATIVE'"),
        (["NEGATIVE", "POSITIVE"], {"label2id": {"NEGATIVE": 1, "POSITIVE": 0}}, [], "different orders"),
    ],
)
def test_labels_are_never_guessed(run, labels, settings, given_labels, message):
    module, tokenizer = stock("SequenceClassification", labels, **settings)
    with pytest.raises(KnowprobeError, match=message):
        run(module, "sst2.as_is", tokenizer=tokenizer, options={"head_labels": given_labels})


@pytest.mark.parametrize(
    ("task", "prediction", "score"),
    [("squad.finetuned", "York", 2 / 3), ("sst2.as_is", "positive", 0.5), ("cosmosqa.finetuned", "Rome", 1)],
)
def test_predictions_from_elsewhere_are_scored(cli, data, tmp_path, task, prediction, score):
    _, out, _ = cli("prompts", "--task", task, "--data-dir", data)
    write_jsonl(
        file := tmp_path / "out.jsonl",
        [{"id": json.loads(it)["id"], "prediction": prediction} for it in out.splitlines()],
    )
    words = "--task", task, "--predictions", file, "--name", "other", "--data-dir", data
    assert cli("score", *words, "-o", tmp_path / "run")[0] == 0
    record = knowprobe.load(tmp_path / "run").tasks[task]
    assert record.metrics[record.main].value == pytest.approx(score)
    assert verify(tmp_path / "run", data) == {task: []}


@pytest.mark.parametrize("task", ["squad.as_is", "semeval2014.as_is", "sst2.as_is"])
def test_the_prompts_hold_the_text_to_be_read(cli, data, task):
    _, out, _ = cli("prompts", "--task", task, "--data-dir", data, "--limit", 1)
    assert set(json.loads(out)["prompt"].split()) & set(FILLER)


def test_distilbert_agrees_with_plain_code_on_real_questions(run, benchmarks):
    name = "distilbert/distilbert-base-cased-distilled-squad"
    options = {"max_length": 96, "overlap": 24}
    record, rows = run(name, "squad.as_is", benchmarks, limit=8, options=options)
    assert "the data has 1,190 rows, where the benchmark has 10,570" in record.partial
    module = transformers.AutoModelForQuestionAnswering.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    facts = {fact.prompts[0]: fact for fact in read_squad(benchmarks).facts}
    for row in rows:
        fact = facts[row["prompt"]]
        assert row["prediction"] == plain_answer(module, tokenizer, fact.subject, fact.context, **options)


def test_distilbert_gets_794_of_sst2(run, benchmarks):
    _, rows = run("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "sst2.as_is", benchmarks)
    assert (sum(row["correct"] for row in rows), len(rows)) == (794, 872)
