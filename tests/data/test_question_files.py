"""The rows of question files as people write them: options, letters and indices, lists and blanks."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import knowprobe
from knowprobe.data.cells import split_distinct
from knowprobe.errors import KnowprobeError
from knowprobe.requests import shown
from support.question_files import asked, facts, write

pytestmark = pytest.mark.usefixtures("in_a_new_folder")
CITIES = ("Oslo", "Rome", "Lima")


@pytest.mark.parametrize(
    ("options", "answers"),
    [
        ("A,B,C", ("B", "A")),
        ("option_a,option_b,option_c", ("b", "(a)")),
        ("Choice 1,Choice 2,Choice 3", ("2", "1")),
        ("ending0,ending1,ending2", ("1.0", "0.0")),
        ("option1,option2,option3", ("B", "A")),
        ("answer_a,answer_b,answer_c", ("answer_b", "Option A")),
        ("A,B,C", ("Rome", "Oslo")),
        ("A,B,C", ("B. Rome", "A) Oslo")),
    ],
)
def test_options_in_columns(options, answers):
    rows = f"Italy?,Oslo,Rome,Lima,{answers[0]}\nNorway?,Oslo,,Lima,{answers[1]}"
    italy, norway = facts(f"question,{options},answer\n{rows}")
    assert (italy.options, italy.answer, italy.gold) == (CITIES, "Rome", 1)
    assert (norway.options, norway.answer) == (("Oslo", "Lima"), "Oslo")


@pytest.mark.parametrize(
    "row",
    [
        {"choices": CITIES, "answer": "B"},
        {"choices": "['Oslo' 'Rome'\n 'Lima']", "answer": "B"},
        {"choices": "Oslo, Rome, Lima", "answer": "Rome"},
        {"choices": ["A. Oslo", "B. Rome", "C. Lima"], "answer": "B"},
        {"options": {"A": "Oslo", "B": "Rome", "C": "Lima"}, "answer": "B"},
        {"choices": {"text": CITIES, "label": ["1", "2", "3"]}, "answerKey": "2"},
        {"choices": "{'text': array(['Oslo', 'Rome', 'Lima'], dtype=object)}", "answerKey": "B"},
        {"mc1_targets": {"Oslo": 0, "Rome": 1, "Lima": 0}},
        {"mc1_targets": {"choices": CITIES, "labels": [0, 1, 0]}},
        {
            "question": {"stem": "Italy?", "choices": [{"text": it, "label": it[0]} for it in CITIES]},
            "answerKey": "R",
        },
    ],
)
def test_options_in_one_cell(row):
    (fact,) = facts([{"question": "Italy?"} | row])
    assert (fact.options, fact.answer, shown(fact.prompts[0])[:16]) == (CITIES, "Rome", "Question: Italy?")


def test_wrong_answers_become_options():
    for columns, cells in (("distractor2,distractor1", "Oslo,Lima"), ("Incorrect Answers", "Oslo; Lima")):
        (fact,) = facts(f"question,correct_answer,{columns}\nItaly?,Rome,{cells}")
        assert (fact.options, fact.answer) == (tuple(sorted(CITIES)), "Rome")


def indexed(*answers):
    return [{"question": f"Q{n}?", "choices": list("1234"), "answer": it} for n, it in enumerate(answers)]


def test_an_index_is_read_as_the_whole_file_shows_or_as_the_user_says():
    assert [it.answer for it in facts(indexed(1, 0))] == ["2", "1"]
    assert [it.answer for it in facts(indexed(1, 4))] == ["1", "4"]
    with pytest.raises(KnowprobeError, match=r"row 1: the answer 1 could be .*answer_from_0=answer` or"):
        facts(indexed(1, 3))
    assert [it.answer for it in facts(indexed(1, 3), answer_from_0="answer")] == ["2", "4"]
    assert [it.answer for it in facts(indexed(1, 3), answer_text="answer")] == ["1", "3"]
    with pytest.raises(KnowprobeError, match="row 3: the answer '-1' is none of its 4 options"):
        facts(indexed(0, 2, -1))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.data(), st.sampled_from(["answer_text", "answer_letter", "answer_from_0", "answer_from_1"]))
def test_an_answer_key_is_read_rightly_or_refused(tmp_path_factory, data, reading):
    options = st.lists(
        st.sampled_from(["0", "1", "2", "3", "A", "B", "Rome"]), min_size=2, max_size=4, unique=True
    )
    rows, golds = [], []
    for number, choices in enumerate(data.draw(st.lists(options, min_size=1, max_size=4))):
        gold = data.draw(st.integers(0, len(choices) - 1))
        keys = {"text": choices[gold], "letter": "ABCD"[gold], "from_0": gold, "from_1": gold + 1}
        rows.append({"question": f"Q{number}?", "choices": choices, "answer": keys[reading[7:]]})
        golds.append(gold)
    file = write(rows, tmp_path_factory.mktemp("key") / "a.jsonl")
    assert [it.gold for it in facts(file, **{reading: "answer"})] == golds
    try:
        assert [it.gold for it in facts(file)] == golds
    except KnowprobeError as error:
        assert f"--column {reading}=answer" in str(error)


def test_letters_are_not_ranked_without_their_options():
    sheet = "question,first,second,answer\nItaly?,Oslo,Rome,B\nNorway?,Oslo,Rome,A"
    with pytest.raises(KnowprobeError, match=r"no column of options.*'first', 'second'"):
        facts(sheet)
    assert [it.answer for it in facts(sheet, options="first,second")] == ["Rome", "Oslo"]
    assert [it.answer for it in facts(sheet, answer_text="answer")] == ["B", "A"]
    headless = facts(sheet.partition("\n")[2], question="#1", options="#2,#3", answer="#4")
    assert [it.answer for it in headless] == ["Rome", "Oslo"]


def test_each_row_of_a_quiz_has_its_own_right_options():
    first, second, both = facts('question,A,B,C,answer\nWhich?,Aa,aa,x,A\nWhich?,Aa,y,x,B\nAll?,p,q,r,"A, C"')
    assert (first.also_true, second.also_true, both.answer, both.also_true) == ((), (), "p", ("r",))


def test_a_model_that_writes_its_reply_sees_the_options():
    file = write(
        "question,A,B,C,answer\nThe capital of Italy?,Oslo,Rome,Lima,B\nPick Peru's.,Oslo,Rome,Lima,C"
    )
    generate = {"facts": file, "options": {"mode": "generate"}}
    lines = list(knowprobe.prompts(**generate))
    assert lines[0]["prompt"].endswith("The capital of Italy?\nA. Oslo\nB. Rome\nC. Lima")
    for number, (replies, right) in enumerate([(("B", "Lima"), True), (("A", "B. Rome"), False)]):
        rows = [{"id": line["id"], "prediction": it} for line, it in zip(lines, replies, strict=True)]
        run = knowprobe.score(None, write(rows), str(number), quiet=True, **generate)
        assert run.rows("custom.a")["correct"].to_pylist() == [right, right]


@pytest.mark.parametrize(
    ("column", "value", "expected"),
    [
        *(("answers", it, ("Roma", "Rome")) for it in ("Rome | Roma", "Rome; Roma", "['Rome', 'Roma']")),
        *(("answer", it, ("Roma", "Rome")) for it in ("Rome|Roma", "['Rome' 'Roma']", "('Rome', \"Roma\")")),
        (
            "obj_label",
            [{"chosen": "Rome", "alternative": ["Roma"]}, {"chosen": "Ostia"}],
            ("Ostia", "Roma", "Rome"),
        ),
        ("answer", {"value": "Rome", "aliases": ["Roma"]}, ("Roma", "Rome")),
        ("answers", {"text": ["Rome", "Roma"], "answer_start": [3, 9]}, ("Roma", "Rome")),
        *(("answer", it, (it,)) for it in ("|x|", "a || b", "P(A|B)", "[0, 1]", "a; b", '("Heroes")')),
        ("answers", "Washington, D.C.", ("Washington, D.C.",)),
    ],
)
def test_several_answers_in_a_cell(column, value, expected):
    assert facts([{"question": "Italy?", column: value}], "generate")[0].references == expected


@settings(max_examples=50, derandomize=True)
@given(st.lists(st.text("ab'\"\\|;, [é", min_size=1).map(str.strip).filter(bool), min_size=1, unique=True))
def test_a_list_comes_back_however_it_was_printed(texts):
    for printed in (json.dumps(texts), repr(texts), f"[{' '.join(map(repr, texts))}]"):
        assert split_distinct(printed) == tuple(texts)


@pytest.mark.parametrize(
    ("prompt", "subject", "expected"),
    [
        *(
            (f"Italy has {it}.", "", "Italy has [MASK].")
            for it in ("{}", "__", "_X_", "<mask>", "[blank]", "...")
        ),
        ("Italy has {}.", "Italy", "Italy has [MASK]."),
        ("Italy has {}.", "geography", "Italy has [MASK]."),
        ("{} has {}.", "Italy", "Italy has [MASK]."),
        ("{subject} has __.", "Italy", "Italy has [MASK]."),
        ("{} is located in", "Who Island", "Who Island is located in [MASK]"),
        ("Where is {}?", "Italy", "Question: Where is Italy?\nAnswer: [MASK]"),
        ("The capital of Norway is", "", "The capital of Norway is [MASK]"),
        ("意大利的首都是__。", "", "意大利的首都是[MASK]。"),
        ("挪威的首都是", "", "挪威的首都是[MASK]"),
        *(
            (it, "", f"Question: {it}\nAnswer: [MASK]")
            for it in ("What does {} mean?", "Explain __init__.", "Capital of Peru", "what is glass made of")
        ),
    ],
)
def test_blanks_subjects_and_unfinished_sentences(prompt, subject, expected):
    assert asked([{"prompt": prompt, "subject": subject, "answer": "x"}]) == [expected]


def test_the_file_or_the_user_says_whether_prompts_are_questions():
    sheet = "question,answer\nwho wrote it,a\nwhen was it,b\nthe wind blows from,c"
    assert all(it.startswith("Question: ") for it in asked(sheet))
    assert asked(sheet, sentence="question")[2] == "the wind blows from [MASK]"
    assert asked("text,answer\nOslo is in,Norway", question="text")[0].startswith("Question: ")


@pytest.mark.parametrize(
    ("template", "expected"),
    [("{} lies in", "Oslo lies in [MASK]"), ("Where is [S]?", "Question: Where is Oslo?\nAnswer: [MASK]")],
)
def test_a_template_may_be_unfinished_or_a_question(template, expected):
    assert asked(f"subject,relation,object,template\nOslo,in,Norway,{template}") == [expected]


@pytest.mark.parametrize(
    ("choices", "answer"),
    [
        ("A. Oslo B. Rome C. Lima", "B"),
        ("(a) Oslo, (b) Rome, (c) Lima", "Rome"),
        ("Oslo,Rome,Lima", "Rome"),
        ("Oslo | Rome | Lima", "ROME"),
    ],
)
def test_options_in_one_cell_and_an_answer_in_another_case(choices, answer):
    (fact,) = facts(f'question,choices,answer\nItaly?,"{choices}",{answer}')
    assert (fact.options, fact.answer) == (CITIES, "Rome")


def test_a_letter_beside_options_between_commas_is_refused_with_the_cause():
    with pytest.raises(KnowprobeError, match=r"Write them as a \| b"):
        facts('question,choices,answer\nItaly?,"Oslo, Rome",B')


def test_a_quiz_s_topic_is_not_put_into_its_notation():
    questions = ["Is Z[x] a field?", "What is E[Y]?", "What is {} in Python?", "A?", "B?"]
    rows = [{"subject": "algebra", "question": it, "choices": CITIES, "answer": "B"} for it in questions]
    assert [it.split("\n")[0] for it in asked(rows)] == [f"Question: {it}" for it in questions]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("The capital is...", "The capital is [MASK]"),
        ("The capital is ( ).", "The capital is [MASK]."),
        ("首都是\uff08\uff09。", "首都是[MASK]。"),
        ("What is f( )?", "Question: What is f( )?\nAnswer: [MASK]"),
    ],
)
def test_blanks_as_exams_write_them(prompt, expected):
    assert asked([{"prompt": prompt, "answer": "Rome"}]) == [expected]


def test_answers_that_only_commas_may_separate_are_refused():
    sheet = 'question,answers\nItaly?,"Rome, Roma"\nNorway?,"Oslo, Kristiania"\nPeru?,Lima'
    with pytest.raises(KnowprobeError, match="answer_text=answers"):
        facts(sheet)
    assert facts(sheet, answer_text="answers")[0].answer == "Rome, Roma"
