"""Served runs against scripted servers: requests, failures and reasoning."""

import threading
from contextlib import nullcontext

import pytest

import knowprobe
from knowprobe import KnowprobeError
from knowprobe.backends import server_client
from knowprobe.runner.progress import Reporter
from support.served_sums import SIZE, TASK, accuracy, adder, command, number_in, run
from support.servers import DROP, HANG, Raw, chat, error, serving

pytestmark = pytest.mark.usefixtures("in_own_folder")


def test_requests_are_concurrent_and_their_tokens_are_counted():
    together = threading.Barrier(SIZE // 2, timeout=60)

    def respond(path, body):
        if number_in(body) is not None:
            together.wait()
        return adder()(path, body)

    with serving(respond) as server:
        found = run(server, concurrency=SIZE // 2)
    assert accuracy(found) == 1
    assert list(dict(found.model.usage).values()) == [SIZE + 1, 10 * (SIZE + 1), 2 * (SIZE + 1)]
    assert "--model m --base-url URL --facts sums.csv" in found.record.command(TASK)


FAULTS = {
    "429": Raw(429),
    "500": Raw(500),
    "a hang": HANG,
    "a broken connection": DROP,
    "malformed JSON": Raw(200, '{"choices": [{"mess'),
    "no choice": {"choices": []},
    "an error with status 200": {"error": {"message": "Overloaded"}},
    "a number for a text": chat(7),
    "an aborted request": chat("1", "abort"),
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_failure_is_tried_again_and_is_never_a_wrong_answer(fault, cli, monkeypatch):
    monkeypatch.setattr(server_client, "RETRIES", 2)
    failures = {3: 1, 9: 99}

    def respond(path, body):
        if failures.get(number := number_in(body)):
            failures[number] -= 1
            return fault
        return adder()(path, body)

    with serving(respond) as server:
        words = command(server, "-o", "run", "--timeout", 1 if fault is HANG else 60)
        status, _, err = cli(*words)
        assert (status, "the same command goes on" in err, "Traceback" in err) == (2, True, False)
        failures.clear()
        assert cli(*words)[0] == 0
    assert accuracy(knowprobe.load("run")) == 1


def test_what_the_server_will_not_read_is_counted_and_not_scored():
    refusals = {
        0: error(400, "This model's maximum context length is 2048 tokens. However, you requested 3583."),
        1: error(400, "request (3031 tokens) exceeds the available context size (1024 tokens)"),
        2: chat(None, "content_filter"),
    }
    with serving(lambda path, body: refusals.get(number_in(body)) or adder()(path, body)) as server:
        result = run(server).task(TASK)
    assert (result.scored, sorted(result.skipped.values())) == (SIZE - 3, [1, 2])
    assert result.metrics["accuracy"].value == 1


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_in_a_field_of_its_own_is_kept_and_earns_nothing(field):
    def respond(path, body):
        if (number := number_in(body)) is None:
            return chat("It is tall.")
        thought = {field: f"Perhaps {number + 100}."}
        if number < 10 or body["max_tokens"] < 1000:
            return chat(None, "length", **thought)
        return chat("0" if number < 20 else str(number + 100), **thought)

    with serving(respond) as server:
        rows = run(server).items(TASK)
    assert rows["outcome"].to_pylist() == ["truncated"] * 10 + ["wrong"] * 10 + ["right"] * 20
    assert rows["prediction"][20].as_py() == "<think>Perhaps 120.</think>120"


def test_a_model_that_refuses_temperature_and_max_tokens_is_marked_as_sampled(cli):
    def respond(path, body):
        if "repetition_penalty" in body:
            return error(400, "Unknown parameter: 'repetition_penalty'.")
        if "max_tokens" in body:
            return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if "temperature" in body:
            return error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
        return adder()(path, body)

    with serving(respond) as server:
        status, out, _ = cli(*command(server, "-o", "run"))
    assert (status, "refuses temperature 0" in out, accuracy(knowprobe.load("run"))) == (0, True, 1)
    assert server.bodies[-1]["max_completion_tokens"] == 4096


@pytest.mark.parametrize(("owner", "presence"), [("vllm", 0), ("llamacpp", 0), ("an-organisation", None)])
def test_a_presence_penalty_goes_only_to_servers_that_read_zero_as_none(owner, presence):
    with serving(adder(), [{"id": "m", "owned_by": owner}]) as server:
        run(server, limit=1)
    assert {(it["repetition_penalty"], it.get("presence_penalty")) for it in server.bodies} == {(1, presence)}


def test_an_error_in_place_of_a_reply_that_is_cut_off_counts_as_truncated():
    def respond(path, body):
        if body["max_tokens"] < 1000 or number_in(body) == 0:
            return error(
                400, "Could not finish the message because max_tokens or model output limit was reached."
            )
        return adder()(path, body)

    with serving(respond) as server:
        assert run(server).items(TASK)["outcome"].to_pylist() == ["truncated"] + ["right"] * (SIZE - 1)


@pytest.mark.parametrize("switch", ["chat_template_kwargs", "reasoning_effort", None])
def test_thinking_is_turned_off_or_refused(switch):
    def respond(path, body):
        return adder()(path, body) if switch in body else chat("0", reasoning="Hmm.")

    with serving(respond) as server:
        if switch:
            assert accuracy(run(server, options={"mode": "generate", "thinking": False})) == 1
        else:
            with pytest.raises(KnowprobeError, match="cannot turn thinking off"):
                run(server, options={"mode": "generate", "thinking": False})


def test_a_base_model_without_a_chat_endpoint_continues_plain_text():
    def respond(path, body):
        text = f"\n {(number_in(body) or 0) + 100}\nWhat is"
        return (
            {"choices": [{"text": text, "finish_reason": "length"}]} if path == "/completions" else Raw(404)
        )

    with serving(respond) as server:
        found = run(server)
        with pytest.raises(KnowprobeError, match="does not chat"):
            run(server, output="other", options={"mode": "generate", "system": "Add."})
    assert (accuracy(found), found.items(TASK)["prediction"][1].as_py()) == (1, "101")


def test_progress_first_moves_once_as_many_replies_have_come_as_are_asked_at_a_time(monkeypatch):
    shares = []
    monkeypatch.setattr(Reporter, "progress", lambda *_: nullcontext(shares.append))
    with serving(adder()) as server:
        run(server, concurrency=16)
    assert shares == pytest.approx([0.4, 0.4, 0.2])


def test_what_a_server_cannot_do_is_refused(cli):
    with serving(adder()) as server:
        for more, message in [
            (["--precision", "fp16"], "--precision is for a local model"),
            (["--set", "beams=2"], "no beam search"),
            (["--concurrency", "0"], "concurrency is 0"),
            (["--judge-base-url", server.url], "goes with --judge"),
        ]:
            status, _, err = cli(*command(server, *more))
            assert (status, message in err) == (2, True), err
