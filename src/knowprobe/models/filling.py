"""Answers `Fill` requests: ranks a vocabulary at a blank."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from knowprobe import ties
from knowprobe.engine.guard import Floats, Guard
from knowprobe.engine.network import Network
from knowprobe.engine.reads import PAD, Ints, Reads
from knowprobe.engine.spearman import spearman
from knowprobe.errors import Unavailable
from knowprobe.models.family import TOO_LONG, Prompting, check_finite, too_long
from knowprobe.models.tokens import Tokens
from knowprobe.requests import BLANK, CUTOFFS, Answer, Fill, Filled, Skipped, Vocabulary


@dataclass(frozen=True)
class Candidates:
    """The words of a vocabulary that are one token of the model. Words that fall on one id share a column."""

    column: dict[str, int]
    words: list[str]
    """For each column, its first word."""
    scores: Callable[[Tensor], Tensor]

    @classmethod
    def of(cls, vocabulary: Vocabulary, tokens: Tokens, network: Network) -> Self:
        ids = tokens.single_tokens(vocabulary.words)
        usable = np.flatnonzero(ids != PAD)
        distinct, first, columns = np.unique(ids[usable], return_index=True, return_inverse=True)
        if len(distinct) < 2:
            raise Unavailable("fewer than two of its candidate words are single tokens of the model")
        words = [vocabulary.words[index] for index in usable]
        scores = network.head.over(torch.as_tensor(distinct, device=network.head_device))
        return cls(dict(zip(words, columns.tolist(), strict=True)), [words[index] for index in first], scores)

    @cached_property
    def hashes(self) -> ties.Hashes:
        return ties.hashes(self.words)


class FillJob:
    """Distinct requests with one vocabulary, tokenised and ready to run."""

    def __init__(
        self, requests: Sequence[Fill], candidates: Candidates, prompting: Prompting, context: int
    ) -> None:
        self._candidates, self._answers = candidates, dict[Fill, Answer]()
        for request in requests:
            if request.gold is not None and request.gold not in candidates.column:
                self._answers[request] = Skipped("the answer is not one token of the model")
            elif any(BLANK not in prompt for prompt in _prompts(request)):
                self._answers[request] = Skipped("the prompt has no blank")
        asked = [request for request in requests if request not in self._answers]
        prompts = list(dict.fromkeys(prompt for request in asked for prompt in _prompts(request)))
        reads = prompting.fill(prompts)
        fitting = np.flatnonzero(~too_long(reads, context))
        self._reads: Reads = reads.take(fitting)
        read_of = {prompts[index]: read for read, index in enumerate(fitting.tolist())}
        for request in asked:
            if any(prompt not in read_of for prompt in _prompts(request)):
                self._answers[request] = TOO_LONG

        self._asked = [request for request in asked if request not in self._answers]
        self._read = np.array([read_of[request.prompt] for request in self._asked], dtype=np.int64)
        self._against = np.array(
            [read_of.get(request.against or "", PAD) for request in self._asked], dtype=np.int64
        )
        self._gold = np.array(
            [candidates.column.get(request.gold or "", PAD) for request in self._asked], dtype=np.int64
        )
        # For each request: top column, rank, whether first if filtered, and margin.
        self._verdicts = np.zeros((len(self._asked), 4))

    def run(self, guard: Guard) -> dict[Fill, Answer]:
        if not self._asked:
            return self._answers
        network = guard.network
        states = network.states(self._reads, guard.dtype)
        self._judge(states, np.arange(len(self._asked)))

        def margins() -> Floats:
            result = np.full(len(self._reads), np.inf)
            np.minimum.at(result, self._read, np.nan_to_num(self._verdicts[:, 3], nan=-np.inf))
            return result

        def rescore(reads: Ints) -> Floats:
            exact, errors = network.states(self._reads.take(reads), torch.float32), []
            for part in self._blocks(states, len(reads)):
                best, rivals = self._candidates.scores(states[reads[part]]).topk(2)
                moved = best - self._candidates.scores(exact[part]).gather(1, rivals)
                errors.append(moved[:, 0] - moved[:, 1])
            states[reads] = exact
            self._judge(states, np.flatnonzero(np.isin(self._read, reads)))
            return torch.cat(errors).cpu().numpy().astype(np.float64)

        guard.settle(margins, rescore, len(self._reads))
        check_finite(self._verdicts[:, 3], guard)
        words, correlations = self._candidates.words, self._correlations(states).tolist()
        for request, (top, rank, filtered, _), rho in zip(
            self._asked, self._verdicts.tolist(), correlations, strict=True
        ):
            self._answers[request] = Filled(words[int(top)], int(rank), bool(filtered), rho)
        return self._answers

    def _blocks(self, states: Tensor, count: int) -> Iterator[slice]:
        """Score vectors are reduced a block at a time, and never kept."""
        size = max(1, (2**22 if states.is_cpu else 2**24) // len(self._candidates.words))
        return (slice(start, start + size) for start in range(0, count, size))

    def _judge(self, states: Tensor, chosen: Ints) -> None:
        for part in self._blocks(states, len(chosen)):
            requests = chosen[part]
            scores = self._candidates.scores(states[self._read[requests]])
            golds, others = self._gold[requests], self._others(requests)
            verdicts = _verdicts(
                scores, *(torch.as_tensor(ids, device=scores.device) for ids in (golds, others))
            )
            self._verdicts[requests] = verdicts[:, :4]
            for row in np.flatnonzero(verdicts[:, 4]):
                prompt = self._asked[requests[row]].prompt
                order = ties.order(scores[row].cpu().numpy(), prompt, self._candidates.hashes)
                filtered = order[~np.isin(order, others[row])]
                self._verdicts[requests[row], :3] = (
                    order[0],
                    1 + (order == golds[row]).argmax(),
                    filtered[0] == golds[row],
                )

    def _others(self, requests: Ints) -> Ints:
        """[request, word]: the columns of the other true answers, filled up with PAD."""
        column = self._candidates.column
        found = [
            {column[word] for word in self._asked[index].also_true if word in column}
            - {int(self._gold[index])}
            for index in requests
        ]
        others = np.full((len(found), max(1, *map(len, found))), PAD)
        for row, columns in enumerate(found):
            others[row, : len(columns)] = list(columns)
        return others

    def _correlations(self, states: Tensor) -> Floats:
        result = np.zeros(len(self._asked))
        paired = np.flatnonzero(self._against != PAD)
        for part in self._blocks(states, len(paired)):
            pair = (
                self._candidates.scores(states[reads[paired[part]]]) for reads in (self._read, self._against)
            )
            result[paired[part]] = spearman(*pair).cpu().numpy()
        return result


def _prompts(request: Fill) -> tuple[str, ...]:
    return (request.prompt,) if request.against is None else (request.prompt, request.against)


def _verdicts(scores: Tensor, golds: Tensor, others: Tensor) -> Floats:
    """For each row: top column, rank, whether first if filtered, margin, and whether a tie needs breaking."""
    best, columns = scores.topk(min(scores.shape[1], max(*CUTOFFS, others.shape[1] + 1) + 1))
    gold = scores.gather(1, golds.clamp(min=0)[:, None])
    # Counting through signs is several times faster than through booleans.
    signs = (scores - gold).sign_()
    unequal = signs.norm(p=1, dim=1)
    above = (unequal + signs.sum(dim=1)) / 2
    tied = (best[:, 0] == best[:, 1]) | ((golds != PAD) & (unequal < scores.shape[1] - 1))

    # The gold word is within a cut-off k if it beats the kth of its rivals.
    is_gold = columns == golds[:, None]
    rivals = best.masked_fill(is_gold, -torch.inf).sort(descending=True).values
    excused = is_gold | (columns[:, :, None] == others[:, None, :]).any(dim=2)
    false_rival = best.masked_fill(excused, -torch.inf).amax(dim=1, keepdim=True)
    thresholds = torch.cat([rivals[:, [min(k, rivals.shape[1]) - 1 for k in CUTOFFS]], false_rival], dim=1)
    gold_margin = (gold - thresholds).abs().amin(dim=1).masked_fill(golds == PAD, torch.inf)
    margin = torch.minimum(best[:, 0] - best[:, 1], gold_margin).masked_fill(
        ~scores.sum(dim=1).isfinite(), torch.nan
    )
    verdicts = torch.stack([columns[:, 0], above + 1, (gold > false_rival)[:, 0], margin, tied], dim=1)
    return verdicts.cpu().numpy().astype(np.float64)
