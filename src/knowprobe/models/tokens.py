"""Text to arrays of token ids, by the Rust tokenizer's batch call."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
from tokenizers import AddedToken, Tokenizer

from knowprobe.engine.reads import PAD, Ints, lengths_of
from knowprobe.errors import KnowprobeError, Unavailable
from knowprobe.requests import BLANK

# Stands for a blank among token ids, until the model's family puts its own token there.
BLANK_ID = -2


@dataclass(frozen=True)
class Encoded:
    """Texts without any special token. Each array is [text, position], filled up with PAD."""

    ids: Ints
    begins: Ints
    """The character at which each token begins; empty unless asked for, like the next two."""
    ends: Ints
    words: Ints

    def take(self, texts: Ints) -> Self:
        width = max(1, lengths_of(self.ids[texts]).max(initial=0))
        return type(self)(*(array[texts, :width] for array in (self.ids, self.begins, self.ends, self.words)))


class Tokens:
    """A private copy of a tokenizer, in which no text can become a special token."""

    def __init__(self, tokenizer: Any, blank: str | None) -> None:
        """`blank` is the token that the model has for a blank, whose way with spaces is copied."""
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise KnowprobeError(
                f"{type(tokenizer).__name__} has no Rust implementation, which knowprobe needs to find answers "
                "among tokens. Add a tokenizer.json to the checkpoint."
            )
        self.tokenizer = tokenizer
        self.unknown: int | None = tokenizer.unk_token_id
        self.pad: int = tokenizer.pad_token_id or 0
        spec = json.loads(tokenizer.backend_tokenizer.to_str())
        named = set(tokenizer.all_special_ids)
        self._specials = {
            token["content"]: token
            for token in spec["added_tokens"]
            if token["special"] or token["id"] in named
        }
        self.special_ids = named | {token["id"] for token in self._specials.values()}
        for token in self._specials.values():
            token["special"] = True
        self._backend = Tokenizer.from_str(json.dumps(spec | {"truncation": None, "padding": None}))
        self._aliases: dict[int, int] = {}
        if spec["model"]["type"] == "Unigram":
            self._hide_pieces(spec)
        self._backend.encode_special_tokens = True
        # The space before a blank belongs to the word that fills it.
        self._alias(BLANK, BLANK_ID, lstrip=True, rstrip=self._specials.get(blank, {}).get("rstrip", False))

        wrapped = tokenizer("a", return_special_tokens_mask=True)
        added, ids = wrapped["special_tokens_mask"], wrapped["input_ids"]
        self.opening: list[int] = ids[: added.index(0)]
        self.closing: list[int] = ids[len(ids) - added[::-1].index(0) :]
        self.first_segment: int = wrapped.get("token_type_ids", [0])[0]

    def encode(self, texts: Sequence[str], *, offsets: bool = False, words: bool = False) -> Encoded:
        batch = self._backend.encode_batch if offsets or words else self._backend.encode_batch_fast
        encodings = batch(texts, add_special_tokens=False)
        lengths = np.fromiter(map(len, encodings), np.int64, len(encodings))
        real = np.arange(max(1, lengths.max(initial=0))) < lengths[:, None]

        def spread(values: Iterable[int], each: int = 1) -> Ints:
            table = np.full((*real.shape, each), PAD)
            table[real] = np.fromiter(values, np.int64, each * lengths.sum()).reshape(-1, each)
            return table

        ids = spread(chain.from_iterable(encoding.ids for encoding in encodings))[..., 0]
        for alias, meant in self._aliases.items():
            ids[ids == alias] = meant
        begins = ends = word_ids = np.empty((len(texts), 0), dtype=np.int64)
        if offsets:
            pairs = spread(
                chain.from_iterable(chain.from_iterable(encoding.offsets for encoding in encodings)), 2
            )
            begins, ends = pairs[..., 0], pairs[..., 1]
        if words:
            word_ids = spread(chain.from_iterable(encoding.word_ids for encoding in encodings))[..., 0]
        return Encoded(ids, begins, ends, word_ids)

    def encode_pairs(self, pairs: Sequence[tuple[str, str]]) -> list[tuple[list[int], list[int]]]:
        """Ids with the tokenizer's special tokens, and segments if the model is given any."""
        segmented = "token_type_ids" in self.tokenizer.model_input_names
        return [(it.ids, it.type_ids if segmented else []) for it in self._backend.encode_batch_fast(pairs)]

    def single_tokens(self, words: Sequence[str]) -> Ints:
        """Each word's token in the middle of a sentence, or PAD where it is not one ordinary token."""
        lead = self.encode(["a"]).ids[0]
        ids = self.encode([f"a {word}" for word in words]).ids
        ids = np.pad(ids, ((0, 0), (0, 1)), constant_values=PAD)
        tokens = ids[:, len(lead)]
        single = (lengths_of(ids) == len(lead) + 1) & (ids[:, : len(lead)] == lead).all(axis=1)
        return np.where(single & ~np.isin(tokens, list(self.special_ids)), tokens, PAD)

    def as_chat(self, message: str) -> str:
        """The text up to the start of the reply to a user's message."""
        return self.chat_frame.replace(BLANK, message)

    @cached_property
    def chat_frame(self) -> str:
        """The chat template around a blank."""
        if not self.tokenizer.chat_template:
            raise Unavailable("the model has no chat template; leave out --set chat=true")
        frame = self.tokenizer.apply_chat_template(
            [{"role": "user", "content": BLANK}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        )
        return self.spelt(frame)

    def spelt(self, text: str) -> str:
        """A text of our own or of the checkpoint's, with its special tokens spelt so that they take effect."""

        def spell(match: re.Match[str]) -> str:
            token = self._specials[match[0]]
            alias = f"\ufdd1{token['id']}\ufdd1"
            self._alias(alias, token["id"], lstrip=token["lstrip"], rstrip=token["rstrip"])
            return alias

        names = sorted(self._specials, key=len, reverse=True)
        return re.sub("|".join(map(re.escape, names)), spell, text) if names else text

    def _alias(self, text: str, meant: int, *, lstrip: bool, rstrip: bool) -> None:
        self._backend.add_tokens(
            [AddedToken(text, lstrip=lstrip, rstrip=rstrip, normalized=False, special=False)]
        )
        self._aliases[self._backend.token_to_id(text)] = meant

    def _hide_pieces(self, spec: dict[str, Any]) -> None:
        """A Unigram model lists special tokens among its pieces, and would still find them in text."""
        for index, piece in enumerate(spec["model"]["vocab"]):
            if index in self.special_ids:
                piece[0] = f"\ufdd2{index}"
        self._backend.model = Tokenizer.from_str(json.dumps(spec)).model


def surround(ids: Ints, opening: Sequence[int], closing: Sequence[int] = ()) -> Ints:
    """Each row with tokens before and after it."""
    result = np.pad(ids, ((0, 0), (len(opening), len(closing))), constant_values=PAD)
    result[:, : len(opening)] = opening
    ends = len(opening) + lengths_of(ids)
    result[np.arange(len(ids))[:, None], ends[:, None] + np.arange(len(closing))] = closing
    return result
