"""Writes small question files into the working folder, and reads their facts."""

import json
from pathlib import Path

from knowprobe.data.fact_files import FactSource
from knowprobe.data.own_facts import read_facts
from knowprobe.requests import shown


def write(content, name=None):
    """A text is written as CSV, and a list as JSON Lines."""
    file = Path(name or ("a.csv" if isinstance(content, str) else "a.jsonl"))
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)), "utf-8")
    return file


def dataset(content, mode="rank", **columns):
    return read_facts(
        Path(), FactSource(content if isinstance(content, Path) else write(content), columns), mode=mode
    )


def facts(content, mode="rank", **columns):
    return dataset(content, mode, **columns).facts


def asked(content, **columns):
    return [shown(fact.prompts[0]) for fact in facts(content, **columns)]
