"""What a family of models has to say: how a request becomes inputs, and where the answer is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from knowprobe.engine.guard import Guard
from knowprobe.engine.reads import Ints, Reads, lengths_of, ranges
from knowprobe.errors import KnowprobeError
from knowprobe.knowledge.markup import length_of
from knowprobe.models.marks import is_added
from knowprobe.models.tokens import Encoded, Tokens
from knowprobe.requests import BLANK, Score, Skipped

TOO_LONG = Skipped("the prompt is longer than the model's context")


@dataclass(frozen=True)
class Sentences:
    """Prompts with each of their options filled in, and the tokens that the option became."""

    request: Score
    """The first of the requests, which all agree in scope and in `chat`."""
    prompts: Sequence[str]
    prompt_of: Ints
    encoded: Encoded
    first: Ints
    stop: Ints
    unknown: NDArray[np.bool_]
    """Whether the option has an unknown token, or no token at all."""

    @property
    def lengths(self) -> Ints:
        return lengths_of(self.encoded.ids)


@dataclass(frozen=True)
class Targets:
    """The reads whose log-probabilities add up to the options' scores."""

    reads: Reads
    tokens: Ints
    options: Ints
    """For each read, its option. Ascending."""


class Prompting(Protocol):
    def fill(self, prompts: Sequence[str]) -> Reads:
        """One read for each prompt, at its first blank."""

    def score(self, sentences: Sentences) -> Targets: ...

    def tokens_needed(self, request: Score) -> float:
        """Roughly how many tokens the network will run, from the text's length alone."""


def fill_in(tokens: Tokens, requests: Sequence[Score], *, words: bool) -> Sentences:
    """Tokenise whole sentences, so that an option has the ids that it has in its place."""
    texts: list[str] = []
    begins: list[int] = []
    ends: list[int] = []
    for request in requests:
        before, _, after = request.prompt.partition(BLANK)
        if request.chat:
            before = tokens.as_chat(before.rstrip())
        texts += [f"{before}{option}{after}" for option in request.options]
        # A space before the option is part of it, even where it becomes a token of its own.
        begins += [len(before.rstrip(" "))] * len(request.options)
        ends += [len(before) + len(option) for option in request.options]
    encoded = tokens.encode(texts, offsets=True, words=words)
    inside = (encoded.ends > np.array(begins)[:, None]) & (encoded.begins < np.array(ends)[:, None])
    first, count = inside.argmax(axis=1), inside.sum(axis=1)
    # GPT-2 calls its end-of-text token unknown, but no text becomes it.
    unknown = (inside & (encoded.ids == tokens.unknown)).any(axis=1) | (count == 0)
    prompt_of = np.repeat(np.arange(len(requests)), [len(request.options) for request in requests])
    return Sentences(
        requests[0],
        [request.prompt for request in requests],
        prompt_of,
        encoded,
        first,
        first + count,
        unknown,
    )


def scored_tokens(ids: Ints, first: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """The row and position of the tokens in each row's range, but for added knowledge, which is only read."""
    rows, positions = ranges(first, counts)
    own = ~is_added(ids[rows, positions])
    return rows[own], positions[own]


def estimate(text: str) -> float:
    """Tokens, at about four characters each."""
    return 1 + length_of(text) / 4


def too_long(reads: Reads, context: int) -> NDArray[np.bool_]:
    """For each read, whether its input exceeds the context. Nothing is ever cut to fit."""
    lengths = lengths_of(reads.ids)
    if reads.sources is not None:
        lengths = np.maximum(lengths, lengths_of(reads.sources)[reads.source_of])
    return lengths[reads.inputs] > context


def check_finite(scores: NDArray[np.floating], guard: Guard | None = None) -> None:
    if not np.isfinite(scores).all():
        overflow = guard and guard.dtype == torch.float16 and not guard.checks
        remedy = "Use --precision auto." if overflow else "Check its weights."
        raise KnowprobeError(f"The model gave scores that are NaN or infinite. {remedy}")
