"""The two ways to score a graph's triples: KG-BERT's cross-encoder, and KEPLER's bi-encoder."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial, reduce
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from knowprobe import ties
from knowprobe.data.facts import Fact
from knowprobe.data.graph import HEAD, RELATION, TAIL, VERDICTS, Graph, Ints, Triple
from knowprobe.engine.batches import token_budget
from knowprobe.hashing import digest
from knowprobe.kinds.completion import Completion, Verdict
from knowprobe.models.encoder import Encoder, map_passages
from knowprobe.models.families.prompting import check_finite
from knowprobe.models.model import Model
from knowprobe.models.passages import Passage
from knowprobe.requests import Answer, Labelled
from knowprobe.training.heads import Advance, Example, Logits
from knowprobe.training.learners import Learner, new_linear, save_head
from knowprobe.training.ranks import Journal, merged, part_of, ranked, tally
from knowprobe.training.triples import Wording, corrupted

# How many passes make a block, which is what a kill loses, and how many scores are compared at once.
PASSES = {"cpu": 2**13, "other": 2**16}
SCORES = {"cpu": 2**21, "other": 2**26}
# Distances are computed in fp64, whose rounding stays below this share of the squared lengths.
_ROUNDING = 1e-12
# Relation vectors start from nothing, so they have to learn this much faster than the model.
_RELATION_PACE = 20


class GraphLearner(Learner):
    """The model's vector for a passage, and a table with a row for each of `classes`."""

    def __init__(self, model: Model, graph: Graph, kind: Completion | Verdict, max_length: int) -> None:
        super().__init__(model)
        self.graph, self.kind, self.journal = graph, kind, Journal()
        self.wording, self.encoder = Wording(model, graph, max_length), Encoder(model, "whole")
        self.dropout, self.table = nn.Dropout(0.1), new_linear(model, self.encoder, 0, len(self.classes))
        self.logits: Logits = self._own_logits
        """A checkpoint's own classifier may take its place."""
        size = "cpu" if model.device.type == "cpu" else "other"
        self._passes, self._scores = PASSES[size], SCORES[size]

    @property
    def classes(self) -> Sequence[str]:
        return self.graph.relations

    @property
    def passes_to_learn(self) -> int:
        """For one training triple."""
        return 1

    def passes(self, facts: Sequence[Fact]) -> int:
        """The most that `answers` takes. Passages that turn out the same are run once."""
        return len(facts)

    @abstractmethod
    def passages(self, triples: Ints) -> list[Passage]:
        """What the model reads of them."""

    def sample(self, facts: Sequence[Fact]) -> list[Passage]:
        return self.passages(_triples(facts[:: 1 + len(facts) // 256]))

    def save(self, folder: Path) -> None:
        super().save(folder)
        save_head(self.table, self.classes, (), folder)

    def _own_logits(self, passages: Sequence[Passage]) -> Tensor:
        logits: Tensor = self.table(self.dropout(self.encoder(passages).to(self.table.weight)))
        return logits.float()


class _CrossEncoder(GraphLearner):
    def loss(self, examples: Sequence[Example]) -> Tensor:
        logits = self.logits([example.passages[0] for example in examples])
        targets = torch.tensor([example.target[0] for example in examples], device=logits.device)
        return functional.cross_entropy(logits, targets)

    def _examples(self, triples: Ints, targets: Sequence[int]) -> list[Example | None]:
        return [Example((it,), (target,)) for it, target in zip(self.passages(triples), targets, strict=True)]

    def _logits_of(self, triples: Ints, advance: Advance, dtype: torch.dtype) -> Tensor:
        return map_passages(self.model, self.logits, self.passages(triples), advance, dtype)


class RelationPredictor(_CrossEncoder):
    """Reads a head and a tail, and has a logit for each relation."""

    def passages(self, triples: Ints) -> list[Passage]:
        return self.wording.triples(triples, (HEAD, TAIL))

    def examples(self, facts: Sequence[Fact]) -> list[Example | None]:
        triples = _triples(facts)
        return self._examples(triples, triples[:, RELATION].tolist())

    def answers(self, facts: Sequence[Fact], advance: Advance, dtype: torch.dtype) -> list[Answer]:
        def compute(block: Ints, advance: Advance) -> Tensor:
            scores = self._logits_of(block, advance, dtype)
            gold = scores[np.arange(len(block)), block[:, RELATION]]
            return tally(self.graph, block, RELATION, np.arange(len(self.classes)), scores, gold)

        triples = _triples(facts)
        tallies = self.journal.joined(triples, self._passes, compute, advance)
        return [*ranked(self.graph, triples, (RELATION,), tallies[None])]


class TripleClassifier(_CrossEncoder):
    """Reads a whole triple, and has a logit for false and one for true."""

    @property
    def classes(self) -> Sequence[str]:
        return VERDICTS

    @property
    def passes_to_learn(self) -> int:
        return 1 + self.kind.negatives

    def passages(self, triples: Ints) -> list[Passage]:
        return self.wording.triples(triples)

    def examples(self, facts: Sequence[Fact]) -> list[Example | None]:
        """A coin says for each triple whether its false ones get another head or another tail."""
        true, count = _triples(facts), self.kind.negatives
        slots = np.where(torch.rand(len(true)).numpy() < 0.5, HEAD, TAIL)
        false, usable = corrupted(
            true.repeat(count, 0), slots.repeat(count), _pool(facts), self.graph.trained
        )
        return self._examples(np.concatenate([true, false[usable]]), [1] * len(true) + [0] * len(usable))

    def answers(self, facts: Sequence[Fact], advance: Advance, dtype: torch.dtype) -> list[Answer]:
        logits = self.journal.joined(
            _triples(facts), self._passes, partial(self._logits_of, dtype=dtype), advance
        )
        return [
            Labelled((VERDICTS[ties.best(own, fact.prompts[0], VERDICTS)],))
            for fact, own in zip(facts, logits.numpy(), strict=True)
        ]


class LinkPredictor(TripleClassifier):
    """Ranks by the raw logit for true, as KG-BERT does. The probability can give another order."""

    def passes(self, facts: Sequence[Fact]) -> int:
        triples = _triples(facts)
        return sum(len(_queries(triples, slot)[0]) for slot in (HEAD, TAIL)) * len(_pool(facts))

    def answers(self, facts: Sequence[Fact], advance: Advance, dtype: torch.dtype) -> list[Answer]:
        triples, pool = _triples(facts), _pool(facts)
        sides = [self._side(triples, slot, pool, part_of(advance, 0.5), dtype) for slot in (HEAD, TAIL)]
        return [*ranked(self.graph, triples, (HEAD, TAIL), torch.stack(sides))]

    def _side(self, triples: Ints, slot: int, pool: Ints, advance: Advance, dtype: torch.dtype) -> Tensor:
        """Triples that differ only in the slot ask one query, whose candidates are scored once."""
        queries, asked = _queries(triples, slot)
        order = np.argsort(asked, kind="stable")
        starts = np.searchsorted(asked[order], np.arange(len(queries) + 1))

        def compute(block: Ints, advance: Advance) -> Tensor:
            own = order[starts[block[0]] : starts[block[-1] + 1]]
            completed = queries[block].repeat(len(pool), 0)
            completed[:, slot] = np.tile(pool, len(block))
            logits = self._logits_of(completed, advance, dtype)[:, VERDICTS.index("true")]
            scores = logits.reshape(len(block), -1)[asked[own] - block[0]]
            gold = scores[np.arange(len(own)), np.searchsorted(pool, triples[own, slot])]
            return tally(self.graph, triples[own], slot, pool, scores, gold)

        size, key = max(1, self._passes // len(pool)), (slot, digest(triples.tolist()))
        return self.journal.joined(np.arange(len(queries)), size, compute, advance, key)[np.argsort(order)]


class BiEncoder(GraphLearner):
    """TransE over texts: a triple scores margin - |head + relation - tail|.

    An entity is the model's vector for its text. A relation has a vector of its own, zero before training.
    """

    def __init__(self, model: Model, graph: Graph, kind: Completion, max_length: int) -> None:
        super().__init__(model, graph, kind, max_length)
        nn.init.zeros_(self.table.weight)
        self.table.bias.requires_grad_(False)
        self._margin, self._drawn_from = kind.margin, np.empty(0, np.int64)

    @property
    def classes(self) -> Sequence[str]:
        """Named so that no classifier of relations is taken for these, nor the reverse."""
        return [f"vector of {relation}" for relation in self.graph.relations]

    @property
    def relations(self) -> Tensor:
        return _RELATION_PACE * self.table.weight

    @property
    def passes_to_learn(self) -> int:
        return 2 + 2 * self.kind.negatives

    def passes(self, facts: Sequence[Fact]) -> int:
        return len(_pool(facts))

    def passages(self, triples: Ints) -> list[Passage]:
        return self.wording.entities(triples[:, ::2].ravel())

    def examples(self, facts: Sequence[Fact]) -> list[Example | None]:
        """Each step draws false triples and tokenises its texts. A long text holds their room."""
        triples, self._drawn_from = _triples(facts), _pool(facts)
        room = (max(self.sample(facts), key=lambda passage: len(passage.ids)),) * self.passes_to_learn
        return [Example(room, tuple(triple)) for triple in triples.tolist()]

    def loss(self, examples: Sequence[Example]) -> Tensor:
        """KEPLER's: the mean of the logistic losses of true and of false triples."""
        true, count = np.array([example.target for example in examples]), 2 * self.kind.negatives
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
        """With their gradient. Texts of like length go together, which spares most of the padding."""
        passages = self.wording.entities(entities)
        lengths = np.array([len(passage.ids) for passage in passages])
        order, count = (
            np.argsort(lengths, kind="stable"),
            1 + lengths.sum() // token_budget(self.model.device),
        )
        parts = [
            self.encoder([passages[it] for it in part]) for part in np.array_split(order, count) if len(part)
        ]
        return torch.cat(parts).to(self.table.weight)[np.argsort(order)]

    @torch.no_grad()
    def answers(self, facts: Sequence[Fact], advance: Advance, dtype: torch.dtype) -> list[Answer]:
        """The triples' own entities are encoded first. The others pass through in blocks."""
        check_finite(self.relations.float().cpu().numpy())  # No rival would be ahead of a NaN.
        triples, pool = _triples(facts), _pool(facts)
        entities, places = np.unique(triples[:, ::2], return_inverse=True)
        passages, share = self.wording.entities(entities), len(entities) / len(pool)
        # Entities that read the same get the very same vector, so that they tie.
        row_of = {passage: row for row, passage in enumerate(dict.fromkeys(passages))}
        distinct, key = list(row_of), digest(triples.tolist())

        def encode(block: Ints, advance: Advance) -> Tensor:
            return map_passages(self.model, self.encoder, [distinct[row] for row in block], advance, dtype)

        own = self.journal.joined(
            np.arange(len(distinct)), self._passes, encode, part_of(advance, share), key
        )
        ends = np.array([row_of[passage] for passage in passages])[places.reshape(-1, 2)]

        def compute(block: Ints, advance: Advance) -> Tensor:
            passages = self.wording.entities(block)
            rows = np.array([row_of.get(passage, -1) for passage in passages])
            vectors, new = own[rows], np.flatnonzero(rows < 0)
            if len(new):
                vectors[new] = map_passages(
                    self.model, self.encoder, [passages[it] for it in new], advance, dtype
                )
            else:
                advance(1)
            return self._tally(triples, own, ends, block, vectors)

        blocks = self.journal.blocks(pool, self._passes, compute, part_of(advance, 1 - share), (key, "ranks"))
        return [*ranked(self.graph, triples, (HEAD, TAIL), reduce(merged, blocks))]

    def _tally(self, triples: Ints, own: Tensor, ends: Ints, candidates: Ints, vectors: Tensor) -> Tensor:
        """[slot, triple, column]. own[ends] are the triples' heads and tails."""
        device = self.table.weight.device
        device = torch.device("cpu") if device.type == "mps" else device  # It has no fp64.
        vectors, relations = vectors.to(device).double(), self.relations.to(device).double()
        squares, size = vectors.square().sum(dim=1), max(1, self._scores // len(candidates))
        parts = []
        for start in range(0, len(triples), size):
            part = triples[start : start + size]
            heads, tails = own[ends[start : start + size].T.copy()].to(device).double()
            steps, sides = relations[part[:, RELATION]], []
            for slot, query, gold in ((HEAD, tails - steps, heads), (TAIL, heads + steps, tails)):
                # Minus the squared distance, but for the query's own square, which is the same for all.
                scores = torch.addmm(squares, query, vectors.T, beta=-1, alpha=2)
                slack = _ROUNDING * (query.square() + gold.square()).sum(dim=1)
                score = ((2 * query - gold) * gold).sum(dim=1)
                sides.append(tally(self.graph, part, slot, candidates, scores, score, slack))
            parts.append(torch.stack(sides))
        return torch.cat(parts, dim=1)


def learner_for(model: Model, graph: Graph, kind: Completion | Verdict, max_length: int) -> GraphLearner:
    if isinstance(kind, Verdict):
        return TripleClassifier(model, graph, kind, max_length)
    if kind.encoder == "bi":
        return BiEncoder(model, graph, kind, max_length)
    return (LinkPredictor if kind.missing == "entity" else RelationPredictor)(model, graph, kind, max_length)


def _triples(facts: Sequence[Fact]) -> Ints:
    return np.array([fact.places for fact in facts if isinstance(fact, Triple)], np.int64)


def _pool(facts: Sequence[Fact]) -> Ints:
    assert isinstance(facts[0], Triple)
    return facts[0].pool


def _queries(triples: Ints, slot: int) -> tuple[Ints, Ints]:
    """The distinct triples once the slot is blanked, and which of them each triple is."""
    queries, asked = np.unique(np.where(np.arange(3) == slot, 0, triples), axis=0, return_inverse=True)
    return queries, asked.ravel()
