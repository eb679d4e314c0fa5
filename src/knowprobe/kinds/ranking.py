"""Tasks that rank whole answers, of any number of tokens."""

from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import NonNegativeInt

from knowprobe.data.facts import Dataset, Fact
from knowprobe.errors import KnowprobeError
from knowprobe.kinds.kind import Kind, Row
from knowprobe.metrics.metric import ECE, Metric
from knowprobe.requests import BLANK, Scope, Score, Scored


def _chosen(fact: Fact, answer: Scored, best: int | None) -> int | None:
    """Options that fall on the same tokens are merged, and the gold's spelling stands for its own."""
    return fact.gold if best in answer.spellings and fact.gold in answer.spellings else best


def _prediction(fact: Fact, answer: Scored) -> str:
    chosen = _chosen(fact, answer, answer.best)
    return "" if chosen is None else fact.options[chosen]


def _confidence(fact: Fact, answer: Scored) -> float | None:
    """The best option's share of the probability of all that may win. Its other spellings count as one."""
    scores, best = answer.scores, answer.best
    # These are no log-probabilities: only a choice was submitted.
    if scores[0] >= 0 and scores.min() == scores.max():
        return None
    if best is None:
        return 0.0
    odds = np.exp(np.minimum(scores - scores[best], 0))
    same = {fact.options[option] for option in (best, *answer.spellings)}
    if answer.unknown or len(same) > 1 or fact.options.count(fact.options[best]) > 1:
        odds[[*answer.unknown, *(index for index, option in enumerate(fact.options) if option in same)]] = 0
    odds[best] = 1
    return float(1 / odds.sum())


def _plausible(confidence: float | None, scores: NDArray[np.float64]) -> bool:
    """Whether the scores give this confidence, if options that tie with the best may be its spellings."""
    if confidence is None or not np.isfinite(scores).any():
        return not confidence
    odds = np.exp(scores - scores.max())
    return bool(1 / odds.sum() - 1e-3 <= confidence <= 1 / (1 + odds[odds < 0.999].sum()) + 1e-3)


class Ranking(Kind):
    scope: Scope = "answer"
    template: NonNegativeInt | Literal["all"] = "all"
    capitalise: bool = False
    """Whether the filled sentence's first character is put in upper case."""
    per_character: bool = False
    chat: bool = False

    name: ClassVar = "ranking"
    columns: ClassVar = {
        "scores": pa.list_(pa.float32()),
        "unknown": pa.list_(pa.int32()),
        "correct_per_character": pa.bool_(),
        "confidence": pa.float32(),
    }

    @property
    def metrics(self) -> dict[str, Metric]:
        normalised = {"accuracy_norm": Metric(("correct_per_character",))} if self.per_character else {}
        return {"accuracy": Metric(("correct",)), **normalised, "ece": ECE}

    def prompts(self, fact: Fact) -> tuple[str, ...]:
        prompts = fact.prompts
        if self.template != "all":
            if self.template >= len(prompts):
                raise KnowprobeError(
                    f"There is no template {self.template}. Use 0 to {len(prompts) - 1}, or all."
                )
            prompts = (prompts[self.template],)
        return tuple(map(_capitalised, prompts)) if self.capitalise else prompts

    def requests(self, fact: Fact, dataset: Dataset) -> tuple[Score, ...]:
        def options(prompt: str) -> tuple[str, ...]:
            return _all_capitalised(fact.options) if self.capitalise and prompt[0] == BLANK else fact.options

        return tuple(
            Score(prompt, options(prompt), self.scope, self.per_character, self.chat)
            for prompt in self.prompts(fact)
        )

    def rows(self, fact: Fact, answers: Sequence[Scored]) -> list[Row]:
        return [
            {
                "prediction": _prediction(fact, answer),
                "correct": _chosen(fact, answer, answer.best) == fact.gold,
                "scores": answer.scores.astype("float32"),
                "unknown": answer.unknown,
                "correct_per_character": _chosen(fact, answer, answer.best_per_character) == fact.gold
                if self.per_character
                else None,
                "confidence": _confidence(fact, answer),
            }
            for answer in answers
        ]

    def consistent(self, fact: Fact, row: Row) -> bool:
        scores, gold = np.array(row["scores"]), fact.gold or 0
        if len(scores) != len(fact.options):
            return False
        scores[[index for index in row["unknown"] if 0 <= index < len(scores)]] = -np.inf
        if not _plausible(row.get("confidence"), scores):
            return False
        ways = {"correct": scores}
        if self.per_character:
            ways["correct_per_character"] = scores / [max(1, len(option)) for option in fact.options]
        leads = {column: values[gold] - np.delete(values, gold).max() for column, values in ways.items()}
        # Scores are stored in fp32, and a tie may go either way.
        return all(not abs(lead) > 1e-3 or row[column] == (lead > 0) for column, lead in leads.items())


class RankingNegation(Kind):
    """A row is correct if negation changes which option is the best."""

    name: ClassVar = "ranking_negation"
    columns: ClassVar = {"scores": pa.list_(pa.float32()), "overlap": pa.bool_()}

    @property
    def metrics(self) -> dict[str, Metric]:
        return {"overlap": Metric(("overlap",), better="lower")}

    def requests(self, fact: Fact, dataset: Dataset) -> tuple[Score, Score]:
        return Score(fact.prompts[0], fact.options), Score(self.prompts(fact)[0], fact.options)

    def rows(self, fact: Fact, answers: Sequence[Scored]) -> list[Row]:
        plain, negated = answers
        same = plain.best == negated.best or plain.best in negated.spellings
        scores = negated.scores.astype("float32")
        return [
            {"prediction": _prediction(fact, negated), "correct": not same, "scores": scores, "overlap": same}
        ]

    def consistent(self, fact: Fact, row: Row) -> bool:
        return bool(row["overlap"] != row["correct"]) and len(row["scores"]) == len(fact.options)


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


@lru_cache(maxsize=256)
def _all_capitalised(options: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(_capitalised, options))
