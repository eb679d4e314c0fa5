"""Knowledge graph completion: triple classification, and link prediction of a head, tail or relation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from knowprobe.data.facts import Dataset, Fact
from knowprobe.data.graph import HEAD, RELATION, TAIL, Graph, GraphDataset, Ints, TripleFact
from knowprobe.errors import KnowprobeError
from knowprobe.kinds.classification import Classification
from knowprobe.kinds.kind import Head, Kind, Row, agrees
from knowprobe.metrics.metric import Metric
from knowprobe.requests import Labelled

_SLOTS = {HEAD: "head", RELATION: "relation", TAIL: "tail"}
_HITS = {1: "correct", 3: "top_3", 10: "top_10"}


@dataclass(frozen=True, slots=True)
class Ranked(Labelled):
    """A link predictor's answer, with one value in each field for each slot. `labels` are the best ones."""

    rivals: tuple[int, ...]
    """How many candidates remain after filtering out those that make a true triple."""
    ahead: tuple[int, ...]
    """How many of the remaining candidates score higher than the gold."""
    tied: tuple[int, ...]
    """How many of the remaining candidates have the gold's score."""


class TripleClassification(Classification):
    """A classifier head says whether a triple is true or false."""

    negatives: int = Field(default=1, ge=1, le=100)
    """How many false triples training draws for each true one."""

    name: ClassVar = "verdict"
    multi_label: ClassVar = False
    columns: ClassVar = {"labels": pa.list_(pa.int16())}

    @property
    def metrics(self) -> dict[str, Metric]:
        return {"accuracy": Metric(("correct",))}

    def head(self, dataset: Dataset) -> Head:
        return Head("knowprobe.training.cross_encoder:TripleClassifier", {"negatives": self.negatives})

    def _statistics(self, predicted: Sequence[str], gold: Sequence[str]) -> Row:
        return {"correct": list(predicted) == list(gold)}


class LinkPrediction(Kind):
    """Ranks the candidates for a triple's missing part, in the filtered setting.

    A triple is one item, with a row for each slot that is asked for: its head and tail, or its relation.
    """

    missing: Literal["entity", "relation"] = "entity"
    encoder: Literal["cross", "bi"] = "cross"
    """`cross` reads a whole triple as one text, and `bi` embeds the entities separately."""
    negatives: int = Field(default=1, ge=1, le=100)
    """How many false triples training draws for each true one. The bi-encoder does so for each side."""
    margin: float = Field(default=4, gt=0, allow_inf_nan=False)
    """The distance at which the bi-encoder's loss takes a triple for as likely true as false."""

    name: ClassVar = "completion"
    columns: ClassVar = {
        "slot": pa.string(),
        **dict.fromkeys(("rivals", "ahead", "tied"), pa.int32()),
        **dict.fromkeys(("rank", "reciprocal_rank", "chance_rank"), pa.float64()),
        **dict.fromkeys(("top_3", "top_10"), pa.bool_()),
    }
    _graph: Graph

    @property
    def slots(self) -> tuple[int, ...]:
        """The positions in a triple that are predicted."""
        return (HEAD, TAIL) if self.missing == "entity" else (RELATION,)

    @property
    def metrics(self) -> dict[str, Metric]:
        return {
            "mrr": Metric(("reciprocal_rank",)),
            **{f"hits@{k}": Metric((column,)) for k, column in _HITS.items()},
            "mean_rank": Metric(("rank",), better="lower", share=False),
            "adjusted_rank": Metric(("rank", "chance_rank"), "ratio", better="lower", share=False),
        }

    def head(self, dataset: Dataset) -> Head:
        options = {"negatives": self.negatives}
        if self.encoder == "bi":
            return Head("knowprobe.training.bi_encoder:BiEncoder", {**options, "margin": self.margin})
        predictor = "LinkPredictor" if self.missing == "entity" else "RelationPredictor"
        return Head(f"knowprobe.training.cross_encoder:{predictor}", options)

    def on(self, dataset: Dataset) -> Self:
        bound = self.model_copy()
        bound._graph = graph_of(dataset)
        return bound

    def context(self, dataset: Dataset) -> str:
        return graph_of(dataset).fingerprint

    def prompts(self, fact: Fact) -> tuple[str, ...]:
        assert isinstance(fact, TripleFact)
        return tuple(
            " | ".join("?" if place == slot else it for place, it in enumerate(fact.names))
            for slot in self.slots
        )

    def requests(self, fact: Fact, dataset: Dataset) -> tuple[()]:
        raise KnowprobeError(
            "Link prediction needs a score for every candidate, so it cannot be scored from a file of "
            "predictions. Use `knowprobe run`."
        )

    def rows(self, fact: Fact, answers: Sequence[Ranked]) -> list[Row]:
        assert isinstance(fact, TripleFact)
        (it,) = answers
        return [
            {"slot": _SLOTS[slot], "gold": fact.names[slot], "prediction": best, **_rank_columns(*counts)}
            for slot, best, *counts in zip(self.slots, it.labels, it.rivals, it.ahead, it.tied, strict=True)
        ]

    def consistent(self, fact: Fact, row: Row) -> bool:
        assert isinstance(fact, TripleFact)
        slot = next((slot for slot in self.slots if _SLOTS[slot] == row["slot"]), None)
        ahead, tied = row["ahead"], row["tied"]
        if slot is None or ahead is None or tied is None:
            return False
        pool = candidates(self._graph, fact, slot)
        rivals = len(pool) - len(self._graph.known.answers(np.array([fact.places]), slot, pool)[0])
        is_possible = min(ahead, tied) >= 0 and ahead + tied <= rivals
        return is_possible and agrees(row, _rank_columns(rivals, ahead, tied))


def graph_of(dataset: Dataset) -> Graph:
    """Return the knowledge graph of a dataset of triples."""
    assert isinstance(dataset, GraphDataset)
    return dataset.graph


def candidates(graph: Graph, triple: TripleFact, slot: int) -> Ints:
    """Return the indices of the relations or entities that may fill this slot of the triple."""
    return np.arange(len(graph.relations)) if slot == RELATION else triple.pool


def _rank_columns(rivals: int, ahead: int, tied: int) -> Row:
    """Return a row's columns from the counts of `Ranked`. A tie counts as half a rank."""
    rank = 1 + ahead + tied / 2
    return {
        "rivals": rivals,
        "ahead": ahead,
        "tied": tied,
        "rank": rank,
        "reciprocal_rank": 1 / rank,
        "chance_rank": 1 + rivals / 2,
        **{column: rank <= k for k, column in _HITS.items()},
    }
