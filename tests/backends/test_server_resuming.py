"""An interrupted served run goes on, and never mixes the answers of two models."""

import random
import signal
import subprocess
import sys
import threading
from itertools import count

import pytest

import knowprobe
from knowprobe import KnowprobeError
from support.served_sums import SIZE, TASK, accuracy, adder, asked, command, number_in, run
from support.servers import HANG, Raw, chat, error, serving

pytestmark = pytest.mark.usefixtures("in_own_folder")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_killed_run_asks_only_a_few_of_its_stored_items_again(stop):
    arrivals, reached = count(), threading.Event()

    def respond(path, body):
        if next(arrivals) <= 30:
            return adder()(path, body)
        reached.set()
        return HANG

    # A shell's background job ignores SIGINT, and a child would inherit that.
    start = "import runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    start += "runpy.run_module('knowprobe', run_name='__main__')"
    with serving(respond) as server:
        process = subprocess.Popen([sys.executable, "-c", start, *command(server, "--concurrency=1")])
        assert reached.wait(200)
        process.send_signal(stop)
        assert process.wait(200)
        server.respond, before = adder(), asked(server)
        found = run(server, output=None)
    assert accuracy(found) == 1
    assert len(before.keys() & asked(server).keys()) == 8 + 1  # The one more was under way.
    assert found.model.usage.requests == SIZE + 1
    assert list(found.path.parent.iterdir()) == [found.path]


def test_a_swapped_model_never_inherits_the_answers_of_an_interrupted_run():
    with serving(adder(failing=[9])) as server:
        for output in ("run", None):
            with pytest.raises(KnowprobeError, match="status 500"):
                run(server, output=output)
        server.respond = adder(offset=1000)
        with pytest.raises(KnowprobeError, match="may have another model"):
            run(server)
        assert accuracy(run(server, output=None)) == accuracy(run(server, overwrite=True)) == 0


def test_a_swap_shows_in_the_size_that_the_server_lists_but_one_close_call_is_none():
    with serving(adder(failing=[9]), [{"id": "m", "meta": {"size": 16}}]) as server:
        with pytest.raises(KnowprobeError):
            run(server, concurrency=1)
        server.respond, server.models[0]["meta"]["size"] = adder(), 4
        with pytest.raises(KnowprobeError, match="may have another model"):
            run(server)
        server.models[0]["meta"]["size"] = 16
        server.respond = lambda path, body: chat("139.") if number_in(body) == 8 else adder()(path, body)
        assert accuracy(run(server)) == 1


@pytest.mark.parametrize("sign", ["replies", "name", "size", "a close call"])
def test_a_swap_in_the_middle_of_a_run_gives_no_result(sign):
    def respond(path, body):
        number = number_in(body)
        if len(server.bodies) < SIZE / 2:
            return adder()(path, body)
        if sign == "size":
            server.models[0]["meta"]["size"] = 4
        elif sign == "name":
            return adder()(path, body) | {"model": "fallback"}
        elif number is None:
            return chat("It is white.")
        return adder(offset=1000 if sign == "replies" else 100)(path, body)

    with serving(respond, [{"id": "m", "meta": {"size": 16}}]) as server:
        if sign == "a close call":
            assert accuracy(run(server)) == 1
            return
        with pytest.raises(KnowprobeError, match="now come from" if sign == "name" else "of two models"):
            run(server)
        server.respond, server.models[0]["meta"]["size"] = adder(), 16
        if sign != "name":  # Only a name tells which answers came from the other model.
            with pytest.raises(KnowprobeError, match="may have another model"):
                run(server)
        assert accuracy(run(server, overwrite=sign != "name")) == 1


def test_a_model_that_never_repeats_itself_resumes_unless_it_is_swapped():
    def sampling(respond):
        def worded(path, body):
            if "temperature" in body:
                return error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
            if not isinstance(reply := respond(path, body), Raw):
                filler = draw.sample([a + b for a in "bcdfg" for b in "hjklmnpq"], 4)
                reply["choices"][0]["message"]["content"] += ". " + " ".join(filler)
            return reply

        return worded

    draw = random.Random(0)
    with serving(sampling(adder(failing=[9]))) as server:
        with pytest.raises(KnowprobeError, match="status 500"):
            run(server, concurrency=1)
        server.respond = sampling(adder(offset=1000))
        with pytest.raises(KnowprobeError, match="may have another model"):
            run(server, concurrency=1)
        server.respond = sampling(adder())
        assert accuracy(run(server, concurrency=1)) == 1


def test_a_finished_run_is_neither_reused_nor_replaced():
    with serving(adder()) as server:
        named, first = run(server), run(server, output=None)
        server.respond = adder(offset=1000)
        second = run(server, output=None)
        with pytest.raises(KnowprobeError, match="holds a finished run"):
            run(server)
    assert [accuracy(knowprobe.load(it.path)) for it in (named, first, second)] == [1, 1, 0]
    assert knowprobe.gate(first, second).exit_code == 1


def test_a_sweep_goes_on_where_a_model_failed_and_is_then_finished():
    def sweep():
        options = {"mode": "generate"}
        return knowprobe.sweep(
            ["a/m", "b/m"], facts="sums.csv", options=options, base_url=server.url, quiet=True
        )

    with serving(lambda path, body: adder(failing=[9] * (body["model"] == "b/m"))(path, body)) as server:
        first = sweep()
        server.respond, _ = adder(), asked(server)
        second = sweep()
        assert (list(first.failed), second.failed, second.runs[0].path) == (["b/m"], {}, first.runs[0].path)
        assert asked(server).total() < SIZE
        assert not {it.path for it in sweep().runs} & {it.path for it in second.runs}
        server.models = [{"id": "a/m"}]
        assert "does not call it b/m" in sweep().failed["b/m"]


def test_a_served_judge_resumes_and_its_verdicts_are_not_reused(cli):
    def judging(verdict, failing=()):
        return lambda path, body: Raw(500) if number_in(body) in failing else chat(verdict)

    with serving(adder()) as server, serving(judging("yes", [9])) as judge:
        words = command(server, "-o", "run", "--judge", "j", "--judge-base-url", judge.url, "--concurrency=1")
        assert cli(*words)[0] == 2
        judge.respond, _ = judging("yes"), (asked(server), asked(judge))
        assert cli(*words)[0] == 0
        assert max(asked(server).total(), asked(judge).total()) < SIZE / 2
        assert accuracy(found := knowprobe.load("run")) == 1
        assert found.record.command(TASK).endswith("--judge j --judge-base-url URL")
        judge.respond = judging("no")
        assert accuracy(knowprobe.judge("run", "j", judge_base_url=judge.url, facts="sums.csv")) == 0
        assert not asked(server)
