"""Made-up outcomes and subsets for the tests of a board."""

from knowprobe.metrics.metric import Metric
from support.made_up import digest, write_run

SHARE = Metric(("correct",))


def hits(right, size=100):
    return [True] * right + [False] * (size - right)


def first(rows, limit):
    """What `--limit` takes of one group: the items with the lowest ids."""
    return rows.sort_by("item").slice(0, limit)


def write_limited(path, task, rows, limit, **fields):
    partial = {"partial": (f"{limit} of the items",), "subset": {"limit": limit}}
    whole = {"signature": digest(task, sorted(rows["id"].to_pylist())), "total": len(rows)}
    return write_run(path, {task: first(rows, limit)}, **partial | whole | fields)
