"""Implements KEPLER's bi-encoder, which scores a triple by the vectors of its entities' texts."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from knowprobe.data.facts import Fact
from knowprobe.data.graph import HEAD, RELATION, TAIL, Ints
from knowprobe.engine.batches import token_budget
from knowprobe.errors import Unavailable
from knowprobe.models.encoder import Encoder, map_passages
from knowprobe.models.families.prompting import check_finite
from knowprobe.models.keplm.networks.blp import Blp
from knowprobe.models.passages import Passage
from knowprobe.requests import Answer
from knowprobe.runner.progress import Advance
from knowprobe.runner.runner import Runner
from knowprobe.training.graphs import GraphModel, pool_of, triples_of
from knowprobe.training.ranks import count_rivals, merged, ranked
from knowprobe.training.scoring_functions import SCORING_FUNCTIONS
from knowprobe.training.task_model import Example, Workload
from knowprobe.training.triples import corrupted

# Relation vectors start from zero, so they are scaled by this to learn faster than the model.
_RELATION_SCALE = 20


class BiEncoder(GraphModel):
    """TransE over texts: a triple scores margin - |head + relation - tail|.

    An entity is the model's vector for its text. The relations' vectors are the rows of the linear layer.
    A BLP checkpoint that is scored as it is brings its own vectors and scoring function.
    """

    def __init__(self, *common: Any, negatives: int, margin: float) -> None:
        super().__init__(*common, negatives=negatives)
        # These names tell saved relation vectors from a saved classifier of relations.
        self.classes = [f"vector of {relation}" for relation in self.graph.relations]
        self.passes_per_example, self._margin = 2 + 2 * negatives, margin
        self._drawn_from = np.empty(0, np.int64)
        self._blp: Blp | None = None

    @property
    def relations(self) -> Tensor:
        if self._blp:
            return self._blp.relation_vectors(self.graph.relations)
        return _RELATION_SCALE * self.linear.weight

    def init_head(self) -> None:
        super().init_head()
        nn.init.zeros_(self.linear.weight)
        self.linear.bias.requires_grad_(False)

    def adopt_stock_head(self) -> None:
        if not isinstance(self.model, Blp):
            raise Unavailable("the checkpoint has no relation vectors, as BLP and one from --save have")
        self.model.relation_vectors(self.graph.relations)
        self._blp, self.encoder = self.model, Encoder(self.model, self.pooling)

    def features(self, passages: Sequence[Passage]) -> Tensor:
        """Return the vector of each entity's passage."""
        states = super().features(passages)
        return self._blp.entity_vectors(states) if self._blp else states

    def check(self, workload: Workload) -> list[str]:
        notes = super().check(workload)
        if not workload.trials and not self.relations.any():
            notes.append(
                "without training, the given entity is its own nearest candidate, "
                "so hits@1 is near 0 for every model."
            )
        return notes

    def passes(self, facts: Sequence[Fact]) -> int:
        return len(pool_of(facts))

    def passages(self, triples: Ints) -> list[Passage]:
        return self.tokenizer.entities(triples[:, ::2].ravel())

    def examples(self, facts: Sequence[Fact]) -> list[Example | None]:
        """Return placeholders of the right size, since `loss` draws each step's false triples itself."""
        triples, self._drawn_from = triples_of(facts), pool_of(facts)
        longest = max(self._sample(facts), key=lambda passage: len(passage.ids))
        return [Example((longest,) * self.passes_per_example, tuple(triple)) for triple in triples.tolist()]

    def loss(self, examples: Sequence[Example]) -> Tensor:
        """Return the mean of the logistic losses of the true and of the false triples, as KEPLER does."""
        true, count = np.array([example.target for example in examples]), 2 * self.negatives
        slots = np.resize([HEAD, TAIL], count * len(true))
        false, usable = corrupted(true.repeat(count, 0), slots, self._drawn_from, self.graph.trained)
        triples = np.concatenate([true, false[usable]])
        entities, places = np.unique(triples[:, ::2], return_inverse=True)
        vectors = self._vectors(entities)
        heads, tails = vectors[places.reshape(-1, 2).T.copy()]
        scores = self._margin - (heads + self.relations[triples[:, RELATION]] - tails).norm(dim=1)
        gain = functional.logsigmoid(scores[: len(true)]).sum()
        return -(gain + functional.logsigmoid(-scores[len(true) :]).sum() / count) / (2 * len(true))

    def _vectors(self, entities: Ints) -> Tensor:
        """Return the entities' vectors with their gradient, batching texts of similar length together."""
        passages = self.tokenizer.entities(entities)
        lengths = np.array([len(passage.ids) for passage in passages])
        order = np.argsort(lengths, kind="stable")
        count = 1 + lengths.sum() // token_budget(self.model.device)
        parts = [
            self.encoder([passages[it] for it in part]) for part in np.array_split(order, count) if len(part)
        ]
        return torch.cat(parts).to(self.linear.weight)[np.argsort(order)]

    @torch.no_grad()
    def predict(
        self, facts: Sequence[Fact], runner: Runner, dtype: torch.dtype = torch.float32
    ) -> list[Answer]:
        """Rank every candidate entity. Only the test triples' vectors and one block of others are held."""
        check_finite(self.relations.float().cpu().numpy())  # No rival would be ahead of a NaN.
        triples, pool = triples_of(facts), pool_of(facts)
        entities, places = np.unique(triples[:, ::2], return_inverse=True)
        passages, share = self.tokenizer.entities(entities), len(entities) / len(pool)
        # Entities that read the same get the very same vector, so that they tie.
        row_of = {passage: row for row, passage in enumerate(dict.fromkeys(passages))}
        distinct = list(row_of)

        def encode(block: Ints, advance: Advance) -> Tensor:
            return map_passages(self.model, self.features, [distinct[row] for row in block], advance, dtype)

        own = torch.cat(list(self._blocks(runner.part(share), "vectors", np.arange(len(distinct)), encode)))
        ends = np.array([row_of[passage] for passage in passages])[places.reshape(-1, 2)]

        def compute(block: Ints, advance: Advance) -> Tensor:
            passages = self.tokenizer.entities(block)
            rows = np.array([row_of.get(passage, -1) for passage in passages])
            vectors, new = own[rows], np.flatnonzero(rows < 0)
            if len(new):
                vectors[new] = map_passages(
                    self.model, self.features, [passages[it] for it in new], advance, dtype
                )
            return self._counts(triples, own, ends, block, vectors)

        blocks = self._blocks(runner.part(1 - share), "counts", pool, compute)
        return [*ranked(self.graph, triples, (HEAD, TAIL), reduce(merged, blocks))]

    def _counts(self, triples: Ints, own: Tensor, ends: Ints, candidates: Ints, vectors: Tensor) -> Tensor:
        """Return counts[slot, triple, column] among the candidates. own[ends] are the heads and the tails."""
        score = SCORING_FUNCTIONS[self._blp.scoring_function if self._blp else None]
        device = self.model.device
        device = torch.device("cpu") if device.type == "mps" else device  # It has no fp64.
        vectors, relations = vectors.to(device).double(), self.relations.to(device).double()
        size = max(1, self._scores_at_once // len(candidates))
        parts = []
        for start in range(0, len(triples), size):
            part = triples[start : start + size]
            heads, tails = own[ends[start : start + size].T.copy()].to(device).double()
            steps, sides = relations[part[:, RELATION]], []
            for slot, given, gold in ((HEAD, tails, heads), (TAIL, heads, tails)):
                scores = score(given, steps, slot, gold, vectors)
                sides.append(count_rivals(self.graph, part, slot, candidates, *scores))
            parts.append(torch.stack(sides))
        return torch.cat(parts, dim=1)
