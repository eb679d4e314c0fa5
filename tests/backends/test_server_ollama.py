"""Ollama is asked through its own API, which neither cuts a prompt nor penalises repetition."""

import pytest

from support.served_sums import SIZE, TASK, accuracy, command, number_in, run
from support.servers import Raw, like_ollama, serving

pytestmark = pytest.mark.usefixtures("in_own_folder")


def add(texts, options, think):
    """Add correctly only without a penalty and a template, and reason unless that is turned off."""
    is_plain = options["repeat_penalty"] == 1 and "<user>" not in texts[-1]
    total = (number_in(texts[-1]) or 0) + 100
    return {"content": str(total * is_plain), **({} if think is False else {"thinking": "Hmm."})}


@pytest.mark.parametrize(
    ("options", "reply"),
    [({}, "<think>Hmm.</think>101"), ({"thinking": False}, "101"), ({"chat": False}, "101")],
)
def test_the_model_gets_the_plain_prompt_and_no_penalty(options, reply):
    with serving(like_ollama(add, 100)) as server:
        found = run(server, options={"mode": "generate", "most_tokens": 7, **options})
    assert (accuracy(found), found.items(TASK)["prediction"][1].as_py()) == (1, reply)
    assert found.model.usage.prompt_tokens == 10 * found.model.usage.requests
    assert {it["options"]["num_predict"] for it in server.bodies if number_in(it)} == {7}


def test_an_item_whose_shots_exceed_the_context_is_not_scored_without_them(tmp_path):
    with (tmp_path / "sums.csv").open("a") as file:
        file.write(f"\nWhat is 50 plus {'just ' * 80}100?,150")
    seen = []

    def write(texts, options, think):
        seen.extend([len(texts)] if number_in(texts) is not None else [])
        return add(texts, options, think)

    with serving(like_ollama(write, 100)) as server:
        result = run(server, options={"mode": "generate", "shots": 4, "instruction": ""}).task(TASK)
    assert set(seen) == {9}
    assert sum(result.skipped.values()) == SIZE + 1 - result.scored > 1


def test_a_reply_that_ollama_breaks_off_for_repeating_itself_is_truncated():
    broken_off = {
        0: {"model": "m", "message": {"role": "assistant", "content": "0" * 31}, "done": False},
        1: Raw(500, {"error": "prediction aborted, token repeat limit reached"}),
    }
    usual = like_ollama(add, 100)
    with serving(lambda path, body: broken_off.get(number_in(body)) or usual(path, body)) as server:
        assert run(server).items(TASK)["outcome"].to_pylist()[:3] == ["truncated", "truncated", "right"]


def test_a_gateway_that_passes_on_only_the_openai_endpoints_is_asked_there_with_a_note(cli):
    with serving(like_ollama(add, 100, has_own_api=False)) as server:
        status, _, err = cli(*command(server, "-o", "run"))
    assert (status, "/api is out of reach" in err, len(server.bodies) > SIZE) == (0, True, True)
