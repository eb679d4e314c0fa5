"""The guard that chunks share."""

from types import SimpleNamespace

import numpy as np
import torch

from knowprobe.engine.waves import WaveGuard


def settle(guard, seed, noise):
    """How many of a made-up chunk's decisions differ from the exact ones afterwards."""
    draw = np.random.default_rng(seed)
    exact = draw.normal(size=2000)
    gaps = exact + noise * draw.standard_t(5, size=2000)
    guard.network.tokens_run += 2000

    def rescore(close):
        errors, gaps[close] = gaps[close] - exact[close], exact[close]
        guard.network.tokens_run += len(close)
        return errors

    guard.settle(lambda: np.abs(gaps), rescore, 2000)
    return int((gaps * exact < 0).sum())


def run(noise, order):
    guard = WaveGuard(SimpleNamespace(tokens_run=0, device=torch.device("cpu")), torch.bfloat16, checks=True)
    wrong = 0
    for wave in guard.waves(range(40)):
        lessons = {}
        for seed in order(wave):
            own = guard.for_chunk()
            wrong += settle(own, seed, noise) if own.measures else 0
            lessons[seed] = own.lesson
        guard.learn([lessons[seed] for seed in wave])
    return wrong, guard.errors, guard.dtype


def test_the_order_within_a_wave_changes_nothing_and_the_promise_holds():
    wrong, errors, dtype = run(0.02, list)
    assert (wrong, errors, dtype) == run(0.02, reversed)
    assert wrong <= 40  # 1 in 2,000. Unguarded, some 600 differ.
    assert dtype == torch.bfloat16


def test_half_precision_is_given_up_where_it_does_not_pay():
    assert run(0.5, list)[2] == torch.float32
