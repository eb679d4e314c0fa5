"""A task of sums for served runs, with a scripted model that answers it."""

import json
import re
from collections import Counter

import knowprobe
from support.servers import Raw, chat

TASK, SIZE = "custom.sums", 40


def number_in(body):
    """The item that a request asks, or None for the first question that every run puts to a server."""
    found = re.search(r"What is (\d+) plus", json.dumps(body))
    return found and int(found[1])


def adder(offset=100, failing=()):
    def respond(path, body):
        if (number := number_in(body)) is None:
            return chat("It is tall.")
        return Raw(500) if number in failing else chat(str(number + offset))

    return respond


def run(server, name="m", **arguments):
    arguments = {"output": "run", "options": {"mode": "generate"}, "base_url": server.url} | arguments
    return knowprobe.run(name, facts="sums.csv", quiet=True, **arguments)


def accuracy(found):
    assert found.task(TASK).scored == SIZE
    return found.task(TASK).metrics["accuracy"].value


def asked(server):
    """How often each item was asked since the last call."""
    numbers, server.bodies = map(number_in, server.bodies), []
    return Counter(it for it in numbers if it is not None)


def command(server, *more):
    return [
        "run",
        "-m",
        "m",
        "--base-url",
        server.url,
        "--facts",
        "sums.csv",
        "--set",
        "mode=generate",
        *more,
    ]
