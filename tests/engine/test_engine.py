"""Layouts, batches, rank correlation and rescoring in fp32."""

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import GPT2Config

from knowprobe.engine.batches import Batcher
from knowprobe.engine.packing import pack, paths_to
from knowprobe.engine.positions import PAD, OutputPositions, lengths_of, ranges
from knowprobe.engine.rescoring import Precision, safe_margin
from knowprobe.engine.tree_masks import tree_inputs
from knowprobe.errors import KnowprobeError
from knowprobe.models.fill_mask import spearman
from knowprobe.models.model import Model
from knowprobe.requests import BLANK, Fill, Score, Vocabulary
from support.asking import OPTIONS, answer_chunk, answers_to
from support.small_data import many_facts
from support.tiny import known_words, make_tiny

sequences = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=7), min_size=1, max_size=25)


def every_position(inputs):
    ids = np.array([row + [PAD] * (7 - len(row)) for row in inputs])
    return OutputPositions(ids, *ranges(np.zeros(len(ids), dtype=int), lengths_of(ids)))


@given(sequences, st.sampled_from(["chains", "trees"]), st.integers(1, 30))
def test_each_read_sees_its_own_prefix_and_nothing_else(inputs, sharing, width):
    reads = every_position(inputs)
    layout = pack(reads, sharing, width)
    tokens, depths = layout.block(np.arange(len(layout.starts)))
    visible = (
        tree_inputs(torch.as_tensor(depths), GPT2Config(), torch.float32)["attention_mask"][:, 0].numpy() == 0
    )
    for owner, position, node in zip(reads.inputs, reads.positions, layout.nodes, strict=True):
        row = np.searchsorted(layout.starts, node, side="right") - 1
        column = node - layout.starts[row]
        seen = visible[row, column] if sharing == "trees" else np.arange(tokens.shape[1]) <= column
        assert tokens[row, seen].tolist() == inputs[owner][: position + 1]
        assert depths[row, column] == position
        assert paths_to(depths, row[None], column[None])[0].tolist() == np.flatnonzero(seen).tolist()


@given(sequences)
def test_nothing_is_laid_out_twice(inputs):
    reads = every_position(inputs)
    prefixes = {tuple(row[: i + 1]) for row in inputs for i in range(len(row))}
    assert len(pack(reads, "trees", width=1000).tokens) == len(prefixes)
    assert len(pack(reads, "inputs").tokens) == sum(map(len, set(map(tuple, inputs))))


@given(st.lists(st.integers(1, 40), min_size=1, max_size=80), st.integers(1, 200), st.integers(1, 9))
def test_batches_hold_each_row_once_whatever_memory_there_is(widths, budget, room):
    widths, done = np.array(widths), []

    def work(rows):
        assert len(set(widths[rows])) == 1
        assert len(rows) == 1 or widths[rows].sum() <= budget
        if len(rows) > room:
            raise torch.OutOfMemoryError
        done.extend(rows)

    Batcher(budget).run(widths, work)
    assert sorted(done) == list(range(len(widths)))


def test_no_memory_for_one_row_is_a_refusal():
    with pytest.raises(KnowprobeError, match="Out of memory"):
        Batcher(100).run(np.array([3, 3]), lambda rows: torch.empty(2**60, dtype=torch.int8))


@given(st.integers(0, 1000), st.sampled_from([3, 10**6]))
def test_spearman_is_scipys(seed, levels):
    first, second = np.random.default_rng(seed).integers(levels, size=(2, 4, 50)).astype(np.float32)
    expected = [scipy.stats.spearmanr(x, y).statistic for x, y in zip(first, second, strict=True)]
    np.testing.assert_allclose(spearman(torch.tensor(first), torch.tensor(second)), expected, atol=1e-5)


@pytest.mark.parametrize(("name", "family"), [("bert", "masked"), ("llama", "causal"), ("t5", "seq2seq")])
def test_running_out_of_memory_gives_the_same_scores(name, family):
    module, tokenizer = make_tiny(name)
    requests = [Score(f"{subject} is in {BLANK}.", OPTIONS) for subject, _ in many_facts(60)]
    model = Model(module, tokenizer, family)
    expected, failures = answers_to(model, requests), []

    def exhaust(_, args):
        if len(args[0]) > 2:
            failures.append(len(args[0]))
            raise torch.OutOfMemoryError

    for layer in module.modules():
        if isinstance(layer, torch.nn.Embedding) and len(layer.weight) == len(tokenizer):
            layer.register_forward_pre_hook(exhaust)
    for answer, wanted in zip(answers_to(model, requests), expected, strict=True):
        np.testing.assert_allclose(answer.scores, wanted.scores, atol=1e-4)
    assert failures


def decisions(answer):
    if hasattr(answer, "rank"):
        return answer.top, answer.rank == 1, answer.rank <= 10, answer.first_if_filtered
    return answer.best, answer.best_per_character


@pytest.mark.parametrize(("name", "family"), [("bert", "masked"), ("gpt2", "causal")])
@pytest.mark.parametrize("kind", ["fill", "score"])
def test_the_guard_gives_fp32s_decisions_where_half_precision_does_not(name, family, kind):
    model = Model(*make_tiny(name), family)
    words = known_words()[:40]
    vocabulary = Vocabulary(tuple(words))
    requests = [
        Fill(f"{subject} {BLANK}.", vocabulary, words[i % 40], tuple(words[i % 7 :: 9]))
        if kind == "fill"
        else Score(f"{subject} {BLANK}.", tuple(words[i % 30 : i % 30 + 6]), per_character=True)
        for i, (subject, _) in enumerate(many_facts(2000))
    ]
    exact, half = (
        list(map(decisions, answers_to(model, requests, precision))) for precision in ("fp32", "bf16")
    )
    state, guarded = Precision(torch.bfloat16, rescores=True), {}
    for start in range(0, len(requests), 1000):
        answers, measured = answer_chunk(model, requests[start : start + 1000], state)
        state, guarded = state.merged([measured]), guarded | answers
    assert sum(a != b for a, b in zip(exact, half, strict=True)) > 2
    assert [decisions(guarded[request]) for request in requests] == exact
    assert state.rescored_tokens < state.half_tokens


def test_the_guard_gives_up_half_precision_that_is_too_noisy():
    def flatten(module):  # Every call is a close one.
        module.cls.predictions.decoder.weight.data[5:] = module.cls.predictions.decoder.weight.data[5]

    module, tokenizer = make_tiny("bert")
    flatten(module)
    model = Model(module, tokenizer, "masked")
    vocabulary = Vocabulary(tuple(known_words()))
    requests = [Fill(f"{subject} {BLANK}.", vocabulary, "Rome") for subject, _ in many_facts(400)]
    _, measured = answer_chunk(model, requests, Precision(torch.bfloat16, rescores=True))
    assert measured.dtype == torch.float32


@pytest.mark.parametrize("has_bf16", [False, True])
def test_what_overflows_in_fp16_is_scored_again_and_the_task_goes_on_in_bf16(has_bf16, monkeypatch):
    module, tokenizer = make_tiny("llama")
    module.model.layers[0].mlp.up_proj.weight.data *= 1e5
    model = Model(module, tokenizer, "causal")
    vocabulary = Vocabulary(tuple(known_words()))
    prompts = [f"{subject} {BLANK}." for subject, _ in many_facts(120)]
    requests = [
        *(Score(prompt, OPTIONS) for prompt in prompts),
        *(Fill(prompt, vocabulary, "Rome") for prompt in prompts),
    ]
    with pytest.raises(KnowprobeError, match="Use --precision auto"):
        answers_to(model, requests, "fp16")
    monkeypatch.setattr("knowprobe.engine.rescoring.has_fast_bf16", lambda device: has_bf16)
    guarded, measured = answer_chunk(model, requests, Precision(torch.float16, rescores=True))
    assert (measured.dtype == torch.bfloat16) == has_bf16
    assert [decisions(guarded[request]) for request in requests] == list(
        map(decisions, answers_to(model, requests))
    )


@pytest.mark.parametrize("freedom", [2.5, 4, 100])
def test_thesafe_margin_keeps_the_promise_for_light_and_heavy_tails(freedom):
    random = np.random.default_rng(0)
    margins, errors = random.exponential(0.6, 10**6), 0.01 * random.standard_t(freedom, 10**6)
    safe = safe_margin(errors[:400].tolist(), margins[:5000], 5000)
    assert ((margins > safe) & (errors > margins)).mean() < 1 / 2000
    assert (margins < safe).mean() < 0.35
