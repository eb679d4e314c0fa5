"""What reached the model of its entities or of added knowledge: for each row, and for a task."""

import pyarrow as pa
import pyarrow.compute as pc

from knowprobe.evaluation.planning.task import Task
from knowprobe.knowledge.informer import Informer
from knowprobe.metrics.metric import Metric
from knowprobe.metrics.sample import Sample
from knowprobe.results.record import Knowledge

COLUMNS = {"mentions": pa.int32(), "linked": pa.int32(), "answer_added": pa.bool_()}


def with_reach(rows: pa.Table, task: Task, informer: Informer) -> pa.Table:
    """The rows of items that the model has just answered, with what each was given."""
    if not informer.methods:
        return rows
    reached = [informer.reach(task.items[item]) for item in rows["item"].to_pylist()]
    for name, type_ in COLUMNS.items():
        rows = rows.append_column(name, pa.array([getattr(reach, name) for reach in reached], type_))
    return rows


def reach_of(rows: pa.Table, main: Metric) -> Knowledge | None:
    if "mentions" not in rows.column_names:
        return None
    scored = rows.filter(rows["skipped"].is_null())
    items = scored.group_by("item").aggregate([(name, "max") for name in COLUMNS])
    mentions, linked, added = (pc.sum(items[f"{name}_max"]).as_py() for name in COLUMNS)

    def score(chosen: pa.ChunkedArray) -> float | None:
        return Sample.of(scored.filter(chosen), main).score(main) if pc.any(chosen).as_py() else None

    leaked = scored["answer_added"].fill_null(False)
    return Knowledge(
        mentions=mentions or 0,
        linked=linked or 0,
        with_answer=added,
        score_with_answer=score(leaked),
        score_without_answer=None if added is None else score(pc.invert(leaked)),
    )
