"""Rank correlation between rows of scores, on their device."""

import torch
from torch import Tensor


def spearman(first: Tensor, second: Tensor) -> Tensor:
    """For each row. Ties take their mean rank, and a row of equal scores correlates with nothing."""
    x, y = _centred_ranks(first), _centred_ranks(second)
    return torch.cosine_similarity(x, y).clamp(-1, 1)


def _centred_ranks(scores: Tensor) -> Tensor:
    size = scores.shape[1]
    # numpy's sort is vectorised, and several times faster than torch's on a CPU.
    order = torch.from_numpy(scores.numpy().argsort(axis=1)) if scores.is_cpu else scores.argsort(dim=1)
    _, counts = (
        (scores.gather(1, order).diff(dim=1, prepend=scores[:, :1] + torch.inf) != 0)
        .flatten()
        .cumsum(0)
        .unique_consecutive(return_counts=True)
    )
    # Each run of equal scores has the mean of its places.
    middles = ((counts.cumsum(0) - counts) % size + (counts - size) / 2).float() / size
    ranks = middles.repeat_interleave(counts, output_size=scores.numel()).view_as(scores)
    return torch.empty_like(scores).scatter_(1, order, ranks)
