"""Finds the tokens of replies: greedily in the engine's own loop, or with transformers' `generate`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig

from knowprobe.engine.batches import Batcher
from knowprobe.engine.decoding import Decoder, generation_tokens, likeliest
from knowprobe.engine.network import Network
from knowprobe.engine.positions import PAD, Ints
from knowprobe.engine.self_check import UnsupportedPath, agree
from knowprobe.models.families.auto import decoder_start
from knowprobe.models.families.prompting import check_finite
from knowprobe.models.forward_inputs import InputBuilder
from knowprobe.models.tokens import PromptTokenizer

Prompts = Sequence[Sequence[int]]

# For `generate`, a prompt may be this much shorter than the longest of its batch.
_PADDING = 0.4
# The checks write this many tokens, after prompts of the next two lengths.
_CHECKED_TOKENS, _SHORT, _LONG = 3, 9, 11


@dataclass(frozen=True)
class Rules:
    """Says how a reply is searched for, and where it ends. Its last token is the one that ends it."""

    most_tokens: int
    beams: int = 1
    stops: tuple[int, ...] = ()
    stop_text: str | None = None
    not_first: tuple[int, ...] = ()
    """A reply may not begin with one of these tokens."""


class Search:
    def __init__(self, build_inputs: InputBuilder, tokens: PromptTokenizer, batch_size: int | None) -> None:
        self._module, self._build_inputs = build_inputs.module, build_inputs
        self._tokens, self._batch_size = tokens, batch_size
        self._has_own_loop: bool | None = None
        self._pads: bool | None = None

    def run(
        self, prompts: Prompts, rules: Rules, network: Network, dtype: torch.dtype, total: int
    ) -> list[list[int]]:
        """Returns the ids generated after each prompt. Progress is reported out of `total` prompts."""
        lengths, causal = np.array(list(map(len, prompts))), network.family == "causal"
        is_fast = np.full(len(prompts), rules.beams == 1)
        if (lengths + rules.most_tokens > network.passes.rope_switch).any():
            network.passes.note_rope_switch()
            is_fast &= lengths + rules.most_tokens <= network.passes.rope_switch
        if causal and self._module.generation_config.forced_bos_token_id is not None:
            is_fast &= lengths > 1  # `generate` forces that token after a prompt of one token.
        is_fast &= (
            is_fast.any() and network.runner.takes_ids_alone(_padded(prompts)) and self._loop_agrees(network)
        )

        found: dict[int, list[int]] = {}
        for search, chosen in (
            (self._greedy, np.flatnonzero(is_fast)),
            (self._stock, np.flatnonzero(~is_fast)),
        ):
            if len(chosen):
                replies = search([prompts[index] for index in chosen.tolist()], rules, network, dtype, total)
                found.update(zip(chosen.tolist(), replies, strict=True))
        return [found[index] for index in range(len(prompts))]

    def _greedy(
        self, prompts: Prompts, rules: Rules, network: Network, dtype: torch.dtype, total: int
    ) -> list[list[int]]:
        replies: list[list[int]] = [[] for _ in prompts]
        stops, not_first = set(rules.stops), torch.tensor(rules.not_first, dtype=torch.long)
        forced = None if network.family == "causal" else self._module.generation_config.forced_bos_token_id

        def choose(indices: Ints, states: Tensor, is_first: bool) -> Ints:
            values, best = likeliest(network, states, not_first if is_first else None)
            check_finite(values.cpu().numpy())
            tokens: Ints = (
                np.full_like(indices, forced) if is_first and forced is not None else best.cpu().numpy()
            )
            own = [replies[index] for index in indices.tolist()]
            for reply, token in zip(own, tokens.tolist(), strict=True):
                reply[0 if is_first else len(reply) :] = [token]
            ended = np.array([reply[-1] in stops or len(reply) == rules.most_tokens for reply in own])
            if rules.stop_text:
                ended |= self._has_written(rules.stop_text, own)
            if ended.any():
                network.on_batch(int(ended.sum()) / total)
            return np.where(ended, PAD, tokens)

        self._decode(Decoder(network, choose, rules.most_tokens, dtype, self._batch_size), prompts)
        return replies

    def _decode(self, decoder: Decoder, prompts: Prompts) -> None:
        if decoder.network.family == "causal":
            decoder.continue_prompts(_padded(prompts))
        else:
            decoder.answer_prompts(_padded(prompts), decoder_start(self._module))

    def _stock(
        self, prompts: Prompts, rules: Rules, network: Network, dtype: torch.dtype, total: int
    ) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in prompts]
        stops = set(rules.stops)

        def has_written(start: int, ids: Tensor, *_: Any, **__: Any) -> Tensor:
            text = rules.stop_text or ""
            endings = ids[:, start:][:, -len(text.encode()) - 1 :].tolist()
            return torch.tensor(self._has_written(text, endings), device=ids.device)

        def work(rows: Ints) -> None:
            inputs = self._inputs([prompts[index] for index in rows], network)
            # A causal model's output repeats a prompt that was given as ids.
            causal = network.family == "causal"
            start = inputs["attention_mask"].shape[1] * ("input_ids" in inputs) if causal else 1
            criteria = [partial(has_written, start)] if rules.stop_text else []
            with self._settings(rules, network), network.mixed_precision(dtype):
                written = self._module.generate(
                    **inputs, logits_processor=[_finite], stopping_criteria=criteria
                )
            for index, row in zip(rows, written[:, start:].tolist(), strict=True):
                found[index] = row[
                    : next((place + 1 for place, token in enumerate(row) if token in stops), None)
                ]
            network.on_batch(len(rows) / total)

        lengths = np.array(list(map(len, prompts)))
        padding = _PADDING if len(set(lengths)) > 1 and self._ignores_padding(network) else 0
        Batcher.of(generation_tokens(network.device) // rules.beams, self._batch_size).run(
            lengths, work, padding=padding, extra=rules.most_tokens, pads_up_to=network.passes.rope_switch
        )
        return found

    @contextmanager
    def _settings(self, rules: Rules, network: Network) -> Iterator[None]:
        """Within this context, `generate` follows the rules.

        A checkpoint's own settings for sampling and penalties would make its score incomparable.
        """
        stored = self._module.generation_config
        self._module.generation_config = GenerationConfig(
            do_sample=False,
            num_beams=rules.beams,
            max_new_tokens=rules.most_tokens,
            eos_token_id=list(rules.stops) or None,
            begin_suppress_tokens=list(rules.not_first) or None,
            pad_token_id=self._tokens.pad,
            decoder_start_token_id=None if network.family == "causal" else decoder_start(self._module),
            forced_bos_token_id=stored.forced_bos_token_id,
        )
        try:
            yield
        finally:
            self._module.generation_config = stored

    def _has_written(self, text: str, replies: Prompts) -> list[bool]:
        """Returns for each reply whether its last tokens hold the text."""
        endings = self._tokens.tokenizer.batch_decode([reply[-len(text.encode()) - 1 :] for reply in replies])
        return [text in ending for ending in endings]

    def _inputs(self, prompts: Prompts, network: Network) -> dict[str, Any]:
        """Returns the arguments for `generate`. A causal model's prompts are padded on the left."""
        ids = _padded(prompts, on_the_left=network.family == "causal")
        mask = torch.as_tensor(ids != PAD, dtype=torch.long, device=self._module.device)
        return self._build_inputs(ids) | {"attention_mask": mask}

    def _sample_prompts(self, network: Network) -> Prompts:
        """Returns two short prompts and then two long ones."""
        tokens = np.random.default_rng(0).choice(network.runner.sample[1:-1], (4, _LONG))
        if network.runner.context < _LONG + _CHECKED_TOKENS:
            raise UnsupportedPath("the model's context is too short for a check")
        return [*tokens[:2, :_SHORT].tolist(), *tokens[2:].tolist()]

    def _sample_steps(self, prompts: Prompts, network: Network) -> tuple[Tensor, Tensor]:
        """Returns the tokens, [prompt, step], and the logits of a few steps of `generate`."""
        # On MPS, transformers 5.17 fails if it is to return a seq2seq model's logits, so a hook keeps them.
        logits: list[Tensor] = []
        with (
            self._settings(Rules(_CHECKED_TOKENS), network),
            network.mixed_precision(torch.float32),
            self._module.register_forward_hook(lambda _, __, it: logits.append(it.logits[:, -1].clone())),
        ):
            written = self._module.generate(**self._inputs(prompts, network))
        return written[:, -_CHECKED_TOKENS:], torch.stack(logits, dim=1).float().to(written.device)

    def _ignores_padding(self, network: Network) -> bool:
        """True if padding changes no logit. It does with absolute positions or a recurrent state."""

        def agrees() -> bool:
            short, _, _, long = self._sample_prompts(network)
            padded, alone = (self._sample_steps(it, network)[1][0] for it in ([short[:4], long], [short[:4]]))
            return agree(padded, alone)

        if self._pads is None:
            self._pads = network.slow_paths.supports(
                agrees, otherwise="only prompts of equal length are answered in one batch"
            )
        return self._pads

    def _loop_agrees(self, network: Network) -> bool:
        if self._has_own_loop is None:
            self._has_own_loop = network.slow_paths.supports(
                partial(self._try_loop, network), otherwise="replies are written by transformers' generate"
            )
        return self._has_own_loop

    def _try_loop(self, network: Network) -> bool:
        """True if two prompts get the logits of `generate`, though they are padded and another row leaves."""
        prompts = self._sample_prompts(network)
        tokens, expected = self._sample_steps(prompts[:2], network)
        is_forced = (
            network.family != "causal" and self._module.generation_config.forced_bos_token_id is not None
        )
        if (tokens.to(expected.device) != expected.argmax(dim=2))[:, int(is_forced) :].any():
            raise UnsupportedPath("the model's generate does not take the likeliest token")
        script, limits = np.tile(tokens.cpu().numpy(), (2, 1)), _CHECKED_TOKENS - np.array([0, 0, 1, 0])
        found: list[list[Tensor]] = [[] for _ in prompts]

        def choose(indices: Ints, states: Tensor, is_first: bool) -> Ints:
            for index, state in zip(indices, states.to(network.head_device), strict=True):
                found[index][0 if is_first else len(found[index]) :] = [state]
            steps = np.array([len(found[index]) for index in indices])
            return np.where(steps < limits[indices], script[indices, steps - 1], PAD)

        self._decode(Decoder(network, choose, _CHECKED_TOKENS, torch.float32), prompts)
        logits = network.head.over(slice(None))(torch.stack([*found[0], *found[1]]))
        return agree(logits, expected.flatten(0, 1), network.runner.forward.tolerance)


def _padded(prompts: Prompts, *, on_the_left: bool = False) -> Ints:
    ids = np.full((len(prompts), max(map(len, prompts))), PAD)
    for row, prompt in zip(ids, prompts, strict=True):
        row[slice(len(row) - len(prompt), None) if on_the_left else slice(len(prompt))] = prompt
    return ids


def _finite(ids: Tensor, scores: Tensor) -> Tensor:
    check_finite(scores.amax(dim=1).cpu().numpy())
    return scores
