"""The forms of users' files of questions, predictions and knowledge: JSON, gzip, folders and damage."""

import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import knowprobe
from knowprobe.catalog.lookup import choose
from knowprobe.config import RunConfig
from knowprobe.data import fact_files
from knowprobe.data.predictions import read_with_ids
from knowprobe.errors import KnowprobeError
from knowprobe.evaluation import prefetch
from knowprobe.evaluation.evaluate import Evaluator
from knowprobe.knowledge.retrieval import PassageIndex
from knowprobe.knowledge.sources import read_knowledge
from knowprobe.knowledge.triples import TripleIndex
from knowprobe.requests import shown
from support.question_files import dataset, facts, write

pytestmark = pytest.mark.usefixtures("in_a_new_folder")
PAIR = [{"question": "Italy?", "answer": "Rome"}, {"question": "Peru?", "answer": "Lima"}]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("b.csv", "problem,Best Answer,relation_ids\nItaly?,Rome,\nPeru?,Lima,"),
        ("b.csv", "question,answer,relation_id,subject_id\nItaly?,Rome,P1,Q1\nPeru?,Lima,P2,Q2"),
        ("b.json", json.dumps(PAIR)),
        ("b.jsonl", json.dumps(PAIR, indent=2)),
        ("b.json", json.dumps({"version": 1, "data": PAIR})),
        ("b.json", json.dumps(dict(zip("xy", PAIR, strict=True)), indent=1)),
        ("b.json", '{"question":{"0":"Italy?","1":"Peru?"},"answer":{"0":"Rome","1":"Lima"}}'),
    ],
)
def test_every_form_gives_the_same_facts(name, content, packed):
    file = Path(name + ".gz" * packed)
    file.write_bytes(gzip.compress(content.encode()) if packed else content.encode())
    assert facts(file) == facts(PAIR)
    assert choose((), file)[0].definition.name == "custom.b"


def test_a_long_first_line_does_not_make_one_document_of_json_lines():
    assert facts([{"note": "," * 5000} | row for row in PAIR]) == facts(PAIR)


def test_any_column_or_nested_field_can_be_named():
    rows = [
        {
            "q": {"en": "Italy?", "de": "Italien?"},
            "gold": [{"w": "Rome"}, {"w": "Roma"}],
            "meta": "{'t': 'geo'}",
        }
    ]
    pq.write_table(pa.Table.from_pylist(rows), "a.parquet")
    with pytest.raises(KnowprobeError, match=r"It has 'q', 'gold', 'meta'.*`--column prompt=NAME`"):
        facts(rows)
    for source in (rows, Path("a.parquet")):
        found = dataset(source, "generate", prompt="q.en", answer="gold.w", group="meta.t")
        assert [(it.group, it.prompts, it.references) for it in found.facts] == [
            ("geo", ("Italy?",), ("Roma", "Rome"))
        ]
        assert found.notes == ("Columns left unread: 'q.de'. `--column ROLE=NAME` reads one.",)
    for columns, message in (
        ({"answer": "gold"}, "object with the keys 'w'"),
        ({"answer": "gold.0.w", "group": "meta.x"}, "no row has 'meta.x'"),
        ({"anser": "gold"}, "Did you mean 'answer'"),
    ):
        with pytest.raises(KnowprobeError, match=message):
            facts(rows, prompt="q.en", **columns)


def test_a_folder_has_a_file_for_each_relation():
    write("subject,object\nItaly,Rome\nPeru,Lima", "kb/capital.csv")
    write([{"sub_label": "Oslo", "obj_label": "Norway"}], "kb/P17.jsonl")
    write([{"relation": "P17", "template": "[X] lies in [Y]."}], "kb/relations.jsonl")
    for name in ("README.txt", "notes.tsv", "._capital.csv"):
        write("Made in spring.\nBy us.", f"kb/{name}")
    found = dataset(Path("kb"))
    assert [(it.group, shown(it.prompts[0])) for it in found.facts[:2]] == [
        ("P17", "Oslo lies in [MASK]."),
        ("capital", "The capital of Italy is [MASK]."),
    ]
    assert "'notes.tsv'" in found.notes[0]
    write("subject,thing\na,b", "kb/more.csv")
    with pytest.raises(KnowprobeError, match=r"more.csv, row 1: expected"):
        dataset(Path("kb"))


def test_each_file_is_one_task():
    def names(*paths):
        return [
            it.definition.name.removeprefix("custom.") for it in choose((), [write(PAIR, it) for it in paths])
        ]

    assert names("a.json", "b.json", "./a.json", Path("a.json").absolute()) == ["a", "b"]
    assert names("en/test.json", "de/test.json", "b.json") == ["en_test", "de_test", "b"]
    assert names("a.json", "a.jsonl") == ["a_json", "a_jsonl"]


def test_several_files_with_named_columns_run_verify_and_keep_a_baseline(tiny_bert, capsys):
    files = [write(PAIR), write("q,answer,note\nItaly?,Rome,x\nPeru?,Lima,y", "b.csv")]
    given = {"facts": files, "columns": {"question": "q"}}
    run = knowprobe.run(tiny_bert, output="old", **given)
    assert "custom.b: Columns left unread: 'note'" in capsys.readouterr().err
    assert "--facts b.csv --column question=q" in run.record.command("custom.b")
    assert knowprobe.verify(run, facts=files) == {"custom.a": [], "custom.b": []}
    write("q,answer\nItaly?,Rome\nPeru?,Lima\nNorway?,Oslo", "b.csv")
    lines = knowprobe.prompts("custom.b", baseline="old", **given)
    assert [len(line["options"]) for line in lines] == [2, 2, 3]
    with pytest.raises(KnowprobeError, match=r"Name one task with --task: custom\.a, custom\.b"):
        list(knowprobe.prompts(**given))


def test_limits_and_damage_are_refused(monkeypatch):
    Path("huge.csv.gz").write_bytes(gzip.compress(b"question,answer" + b"\n" * 2**25))
    Path("cut.csv.gz").write_bytes(gzip.compress(b"question,answer\na?,b")[:-6])
    write('[{"question": "a?", "answer": ' + "[" * 40 + "]" * 40 + "}]", "deep.json")
    write('[\n{"question": "a?", "answer": "b"},\n]', "comma.json")
    monkeypatch.setattr(fact_files, "MOST_FILES", 1)
    for name, message in {
        "huge.csv.gz": "more than 200 times its size",
        "cut.csv.gz": "not a whole gzip file",
        "deep.json": "nested more than 32 deep",
        "comma.json": "not valid JSON",
        "absent.csv": "Cannot read absent.csv",
        ".": "more than 1 tables",
    }.items():
        with pytest.raises(KnowprobeError, match=message):
            list(knowprobe.prompts(facts=name))


def test_a_file_keeps_the_ids_that_version_0_2_gave_it():
    file = write(
        "question,answer,choices,label,query\n"
        "What does {} mean in Python?,dict,set | dict | list,1,q\n"
        "Capital of France,Paris,Rome; Oslo,0,q\n"
        'What is 2+2?,4,"[3, 4, 5]",1,q\n'
        "Ice is ___.,P(A|B),,1,q\n"
        'Which is a pipe?,a | b,"[""a | b"", ""a & b""]",1,q\n'
    )
    (task,) = Evaluator(RunConfig(facts=file, quiet=True)).plan.tasks
    assert (task.protocol_hash, task.signature) == ("0dd58097aa8e54e9", "eb60aa612f121b54")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.csv", 'prediction,id\n"Sure,\n\nRome",07\n,b'),
        ("p.csv", 'id,prediction\n07,"Sure,\n\nRome"\nb,'),
        ("p.csv", ',answer,ID,response\n0,gold,07,"Sure,\n\nRome"\n1,gold,b,'),
        ("p", 'id\tlabel\tconfidence\n07\t"Sure,\n\nRome"\t0.5\nb\t\t1'),
        ("p.json", json.dumps([{"id": "07", "reply": "Sure,\n\nRome"}, {"id": "b", "reply": ""}], indent=1)),
    ],
)
def test_predictions_in_any_table(name, content):
    Path(f"{name}.gz").write_bytes(gzip.compress(content.encode("utf-16")))
    for file in (write(content, name), Path(f"{name}.gz")):
        assert [(it.id, it.value) for it in read_with_ids(file)] == [("07", "Sure,\n\nRome"), ("b", "")]


def test_the_gold_is_not_taken_for_the_prediction():
    with pytest.raises(KnowprobeError, match="Call the one with the predictions 'prediction'"):
        read_with_ids(write("id,label,model_answer\n1,a,b"))


def test_a_long_reply_is_scored():
    generate = {"facts": write(PAIR[:1]), "options": {"mode": "generate"}}
    (line,) = knowprobe.prompts(**generate)
    file = write(f"reply,id\n{'Let me see. ' * 250}It is Rome.,{line['id']}")
    assert knowprobe.score(None, file, "long", quiet=True, **generate).rows("custom.a")["correct"][0].as_py()


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        ("subject\trelation\tobject\nItaly\tcapital\tRome", TripleIndex),
        ("tail,head,relation\nRome,Italy,capital", TripleIndex),
        ("Italy\tcapital\tRome\nPeru\tcapital\tLima", TripleIndex),
        ("Rome is the subject, and the object, of this text.\nLima is not.", PassageIndex),
    ],
)
def test_a_text_file_of_knowledge(content, kind):
    found = read_knowledge([write(content, "triples.txt")])
    assert isinstance(found, kind)
    assert kind is PassageIndex or found.about(0, "", 1)[0].branch == "capital Rome"


@pytest.mark.parametrize(
    "answer",
    [
        "{{ o | map(attribute='x') | list }}",
        "{{ o | map('int') }}",
        "{{ [o.x] }}",
        "a {{ o | map('upper') }}",
    ],
)
def test_a_template_that_fails_on_a_row_names_file_field_and_row(answer):
    write([{"q": "Italy?", "o": ["Rome"]}])
    task = {"kind": "answering", "data": "a.jsonl", "item": {"prompt": "{{ q }}", "answer": answer}}
    with pytest.raises(KnowprobeError, match=r"t.yaml: item.answer: .*a.jsonl, row 1"):
        list(knowprobe.prompts(write(json.dumps(task), "t.yaml")))


def test_data_check_tells_a_faulty_file_from_a_missing_download(tmp_path):
    chosen = choose("tacred.as_is,commonsense_qa.zero_shot", write("question,answer\nItaly?,"))
    found = list(prefetch.check([it.definition for it in chosen], tmp_path, None, None))
    assert [it.state for it in found] == ["by hand", "missing", "unreadable"]
    assert "row 2: it has no object" in found[2].remark
