"""Implements KG-BERT's cross-encoder, which reads the texts of a triple as one input."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from knowprobe import ties
from knowprobe.data.facts import Fact
from knowprobe.data.graph import HEAD, RELATION, TAIL, TRUTH_LABELS, Ints
from knowprobe.engine.rescoring import Floats
from knowprobe.errors import Unavailable
from knowprobe.models.encoder import map_passages
from knowprobe.models.passages import Passage
from knowprobe.requests import Answer, Labelled
from knowprobe.runner.progress import Advance
from knowprobe.runner.runner import Runner
from knowprobe.training.close_ranks import rescore_close_ranks
from knowprobe.training.graphs import GraphModel, pool_of, triples_of
from knowprobe.training.ranks import count_rivals, ranked
from knowprobe.training.task_model import Example
from knowprobe.training.triples import corrupted


class _CrossEncoder(GraphModel):
    def loss(self, examples: Sequence[Example]) -> Tensor:
        logits = self([example.passages[0] for example in examples])
        targets = torch.tensor([example.target[0] for example in examples], device=logits.device)
        return functional.cross_entropy(logits, targets)

    def adopt_stock_head(self) -> None:
        config = self.model.module.config
        if not type(self.model.module).__name__.endswith("ForSequenceClassification"):
            raise Unavailable("the checkpoint has no classification head")
        labels = tuple(str(config.id2label[index]) for index in range(config.num_labels))
        numbered = [label.removeprefix("LABEL_") for label in labels] == [
            str(it) for it in range(len(labels))
        ]
        if numbered and len(labels) != len(self.classes):
            raise Unavailable(
                f"the checkpoint's head has {len(labels):,} labels, where the task has {len(self.classes):,}"
            )
        self._columns = list(range(len(labels))) if numbered else self.adopt_saved_head(labels, ())

    def stock_logits(self, passages: Sequence[Passage]) -> Tensor:
        return super().stock_logits(passages)[:, self._columns]

    def _examples(self, triples: Ints, targets: Sequence[int]) -> list[Example | None]:
        return [Example((it,), (target,)) for it, target in zip(self.passages(triples), targets, strict=True)]

    def _logits(self, triples: Ints, advance: Advance, dtype: torch.dtype) -> Tensor:
        return map_passages(self.model, self, self.passages(triples), advance, dtype)


class RelationPredictor(_CrossEncoder):
    """Reads a head and a tail, and has a logit for each relation."""

    def passages(self, triples: Ints) -> list[Passage]:
        return self.tokenizer.triples(triples, (HEAD, TAIL))

    def examples(self, facts: Sequence[Fact]) -> list[Example | None]:
        triples = triples_of(facts)
        return self._examples(triples, triples[:, RELATION].tolist())

    def predict(
        self, facts: Sequence[Fact], runner: Runner, dtype: torch.dtype = torch.float32
    ) -> list[Answer]:
        def compute(block: Ints, advance: Advance) -> Tensor:
            scores = self._logits(block, advance, dtype)
            gold = scores[np.arange(len(block)), block[:, RELATION]]
            return count_rivals(self.graph, block, RELATION, np.arange(len(self.classes)), scores, gold)

        triples = triples_of(facts)
        counts = torch.cat(list(self._blocks(runner, "counts", triples, compute)))
        return [*ranked(self.graph, triples, (RELATION,), counts[None])]


class TripleClassifier(_CrossEncoder):
    """Reads a whole triple, and has a logit for false and one for true."""

    def __init__(self, *common: Any, negatives: int) -> None:
        super().__init__(*common, negatives=negatives)
        self.classes, self.passes_per_example = TRUTH_LABELS, 1 + negatives

    def passages(self, triples: Ints) -> list[Passage]:
        return self.tokenizer.triples(triples)

    def examples(self, facts: Sequence[Fact]) -> list[Example | None]:
        """Add false triples to each true one, by replacing either its head or its tail at random."""
        true, count = triples_of(facts), self.negatives
        slots = np.where(torch.rand(len(true)).numpy() < 0.5, HEAD, TAIL)
        false, usable = corrupted(
            true.repeat(count, 0), slots.repeat(count), pool_of(facts), self.graph.trained
        )
        return self._examples(np.concatenate([true, false[usable]]), [1] * len(true) + [0] * len(usable))

    def predict(
        self, facts: Sequence[Fact], runner: Runner, dtype: torch.dtype = torch.float32
    ) -> list[Answer]:
        logits = torch.cat(
            list(self._blocks(runner, "logits", triples_of(facts), partial(self._logits, dtype=dtype)))
        )
        return [
            Labelled((TRUTH_LABELS[ties.best(own, fact.prompts[0], TRUTH_LABELS)],))
            for fact, own in zip(facts, logits.numpy(), strict=True)
        ]


class LinkPredictor(TripleClassifier):
    """Ranks by the raw logit for true, as KG-BERT does. The probability can give another order."""

    advice_on_cost = "the bi-encoder (bi_finetuned), "

    def dtype_for(self, precision: str) -> torch.dtype:
        """Return 16 bits where they are faster, since `predict` scores close candidates again in fp32."""
        return torch.float32 if precision == "fp32" else self.model.precision("auto", math.inf).dtype

    def passes(self, facts: Sequence[Fact]) -> int:
        triples = triples_of(facts)
        return sum(len(_queries(triples, slot)[0]) for slot in (HEAD, TAIL)) * len(pool_of(facts))

    def predict(
        self, facts: Sequence[Fact], runner: Runner, dtype: torch.dtype = torch.float32
    ) -> list[Answer]:
        triples, pool = triples_of(facts), pool_of(facts)
        sides = [self._counts(triples, slot, pool, runner.part(0.5), dtype) for slot in (HEAD, TAIL)]
        return [*ranked(self.graph, triples, (HEAD, TAIL), torch.stack(sides))]

    def _counts(self, triples: Ints, slot: int, pool: Ints, runner: Runner, dtype: torch.dtype) -> Tensor:
        """Count each triple's rivals for the slot. Triples that differ only there share their passes."""
        queries, asked = _queries(triples, slot)
        order = np.argsort(asked, kind="stable")
        starts = np.searchsorted(asked[order], np.arange(len(queries) + 1))

        def compute(block: Ints, advance: Advance) -> Tensor:
            own = order[starts[block[0]] : starts[block[-1] + 1]]
            completed = queries[block].repeat(len(pool), 0)
            completed[:, slot] = np.tile(pool, len(block))
            rows, golds = asked[own] - block[0], np.searchsorted(pool, triples[own, slot])
            logits = self._true_logits(completed, advance, dtype).reshape(len(block), -1)
            if dtype != torch.float32:
                is_rival = np.ones((len(own), len(pool)), np.bool_)
                is_rival[self.graph.known.answers(triples[own], slot, pool)] = False
                rescore_close_ranks(
                    logits, rows, golds, is_rival, lambda it: self._true_logits(completed[it])
                )
            scores, gold = torch.from_numpy(logits[rows]), torch.from_numpy(logits[rows, golds])
            return count_rivals(self.graph, triples[own], slot, pool, scores, gold)

        blocks = self._blocks(runner, f"slot{slot}", np.arange(len(queries)), compute, len(pool))
        return torch.cat(list(blocks))[np.argsort(order)]

    def _true_logits(
        self, triples: Ints, advance: Advance = lambda share: None, dtype: torch.dtype = torch.float32
    ) -> Floats:
        return self._logits(triples, advance, dtype)[:, TRUTH_LABELS.index("true")].double().numpy()


def _queries(triples: Ints, slot: int) -> tuple[Ints, Ints]:
    """Return the triples that are distinct apart from the slot, and each triple's index among them."""
    queries, asked = np.unique(np.where(np.arange(3) == slot, 0, triples), axis=0, return_inverse=True)
    return queries, asked.ravel()
