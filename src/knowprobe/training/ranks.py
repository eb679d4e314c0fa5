"""Blocks of scores to filtered ranks. No more than a block is ever held."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from knowprobe.data.graph import Graph, Ints
from knowprobe.hashing import digest
from knowprobe.kinds.completion import Ranked
from knowprobe.results.folder import replacing
from knowprobe.training.heads import Advance

Work = Callable[[Ints, Advance], Tensor]

# The columns of a tally, which has a row for each query. `BEST` is the rival with the highest score.
RIVALS, AHEAD, TIED, BEST, BEST_SCORE = range(5)


def tally(
    graph: Graph,
    queries: Ints,
    slot: int,
    candidates: Ints,
    scores: Tensor,
    gold: Tensor,
    slack: Tensor | float = 0.0,
) -> Tensor:
    """Compare scores[query, candidate], which are overwritten, with the gold's, on their own device.

    A difference of no more than `slack` is a tie.
    """
    rows, columns = (
        torch.from_numpy(it).to(scores.device) for it in graph.known.answers(queries, slot, candidates)
    )
    scores[rows, columns] = -torch.inf
    rivals = len(candidates) - rows.bincount(minlength=len(queries))
    ahead = (scores > (gold + slack)[:, None]).sum(dim=1)
    tied = (scores >= (gold - slack)[:, None]).sum(dim=1) - ahead
    highest, places = scores.max(dim=1)
    found = rivals, ahead, tied, torch.from_numpy(candidates)[places.cpu()], highest
    return torch.stack([it.cpu().double() for it in found], dim=1)


def merged(first: Tensor, second: Tensor) -> Tensor:
    """The tally of the same queries over both's candidates."""
    total = torch.where((second[..., BEST_SCORE] > first[..., BEST_SCORE])[..., None], second, first)
    total[..., :BEST] = first[..., :BEST] + second[..., :BEST]
    return total


def ranked(graph: Graph, triples: Ints, slots: tuple[int, ...], tallies: Tensor) -> list[Ranked]:
    """From tallies[slot, triple, column]. The gold is the prediction only if it is alone at the top."""
    answers = []
    for triple, own in zip(
        triples.tolist(), tallies[..., :BEST_SCORE].long().permute(1, 2, 0).tolist(), strict=True
    ):
        best = (
            graph.name(slot, own[BEST][side] if own[AHEAD][side] + own[TIED][side] else triple[slot])
            for side, slot in enumerate(slots)
        )
        answers.append(Ranked(tuple(best), tuple(own[RIVALS]), tuple(own[AHEAD]), tuple(own[TIED])))
    return answers


def part_of(advance: Advance, share: float) -> Advance:
    return lambda amount: advance(amount * share)


@dataclass(frozen=True)
class Journal:
    """Keeps each finished block of one model's work, so that a kill loses only the block in hand."""

    folder: Path | None = None

    def blocks(self, rows: Ints, size: int, compute: Work, advance: Advance, key: object) -> Iterator[Tensor]:
        """The result for each `size` rows. `key` stands for whatever else that depends on."""
        for start in range(0, len(rows), size):
            block = rows[start : start + size]
            own = part_of(advance, len(block) / len(rows))
            file = self.folder and self.folder / f"{digest(key, block.tolist())}.pt"
            if file and file.exists():
                result = torch.load(file, weights_only=True)
                own(1)
            else:
                result = compute(block, own)
                if file:
                    with replacing(file) as stream:
                        torch.save(result, stream)
            yield result

    def joined(self, rows: Ints, size: int, compute: Work, advance: Advance, key: object = None) -> Tensor:
        return torch.cat(list(self.blocks(rows, size, compute, advance, key)))
