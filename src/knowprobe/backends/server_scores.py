"""Answers `Score` requests from the log-probabilities that a server, such as vLLM, gives a prompt's tokens.

Tokens are matched with one another, and not by `text_offset`. vLLM adds that up from the decoded tokens, so
it is off after a start token and after a character that takes several tokens. A token's text depends on the
version: it is the vocabulary's entry in 0.8, the token decoded alone in 0.11, and in 0.36 empty where the
token ends inside a character.
"""

import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from knowprobe import ties
from knowprobe.backends.server_client import Client, Refused
from knowprobe.errors import KnowprobeError, Unavailable
from knowprobe.requests import BLANK, TOO_LONG, Message, Score, Scored, Skipped, touches_its_text

NO_LOGPROBS = (
    "the server does not return the log-probabilities of a prompt, which ranking needs. "
    "With --set mode=letters, a multiple-choice task lists its options and reads the reply"
)
NO_START = Skipped(
    "the server gives a text's first word no probability. "
    "With --base-model naming the model's checkpoint, its start token is put first"
)
_SAMPLE = "The capital of France is Paris"
_PROMPTS_PER_REQUEST = 64
_WHOLE_TEXT = ("sentence", "text")
# vLLM writes this in place of minus infinity.
_CLAMPED = -9999
# A certain token's log-probability may be rounded up to this. What is higher is a logit.
_HIGHEST = 0.01


class _Tokens(NamedTuple):
    """A prompt's tokens with their log-probabilities. The first token has None, since nothing precedes it."""

    texts: list[str]
    values: list[float | None]


class Scores:
    """`find_start` returns the text of the model's start token, or None if that is not known."""

    def __init__(self, client: Client, find_start: Callable[[], str | None]) -> None:
        self._client, self._start_token, self._lock = client, cache(find_start), threading.Lock()
        self._checked: set[bool] = set()
        self._scores_first_word = False

    def check(self, request: Score) -> None:
        """Refuse a server that does not return the prompt's own tokens. llama.cpp returns the next one."""
        if request.first_token:
            raise Unavailable("it cuts options to their first token, which needs the model's own tokenizer")
        if request.chat not in self._checked:
            try:
                self._check_chat() if request.chat else self._check_plain()
            except _NoLogprobs:
                raise Unavailable(NO_LOGPROBS) from None
            except Refused as error:
                if not (error.is_bad_request or error.is_unknown_endpoint or "echo" in error.text):
                    raise
                raise Unavailable(NO_LOGPROBS) from None
            self._checked.add(request.chat)
        if request.scope in _WHOLE_TEXT and request.chat:
            raise Unavailable("a served chat is scored only from its reply; use --set scope=answer")
        opens_with_blank = request.prompt.startswith(BLANK) and not request.chat and request.scope != "text"
        needs_start = request.scope == "sentence" or opens_with_blank
        if needs_start and not self._scores_first_word and not self._find_start():
            raise Unavailable(NO_START.reason)

    def answer(self, request: Score) -> Scored | Skipped:
        try:
            scores = self._in_chat(request) if request.chat else self._plain(request, "")
        except Refused as error:
            if not error.is_too_long:
                raise
            answer = self.answer(request.without_last_shot()) if request.optional_shots else TOO_LONG
            return replace(answer, fewer_shots=True) if isinstance(answer, Scored) else answer
        if scores is None:
            return NO_START
        values = np.array([sum(it) / (max(1, len(it)) if request.per_token else 1) for it in scores])
        # A text of one token has nothing to score if no start token precedes it, and so cannot win.
        unscored = tuple(place for place, it in enumerate(scores) if not it)
        eligible = Scored(values, unscored, None, None).eligible_scores
        best, per_character = (
            ties.best(it, request.prompt, request.options) if any(scores) else None
            for it in (eligible, eligible / [max(1, len(option)) for option in request.options])
        )
        spellings = () if best is None else (best,)
        return Scored(values, unscored, best, per_character if request.per_character else None, spellings)

    def _find_start(self) -> str | None:
        with self._lock:  # It imports transformers, which two threads cannot do at once.
            return self._start_token()

    def _check_plain(self) -> None:
        (tokens,) = self._echo([_SAMPLE], checking=True)
        # A vocabulary writes a space as Ġ or ▁.
        if not re.sub(r"[\sĠ▁]", "", "".join(tokens.texts)).endswith(_SAMPLE.replace(" ", "")):
            raise _NoLogprobs
        first = tokens.texts[0].strip()
        self._scores_first_word = tokens.values[0] is not None or not (first and _SAMPLE.startswith(first))

    def _check_chat(self) -> None:
        """Two replies that end in the same token have had their turn closed, as vLLM does for gpt-oss."""
        first, second = (self._chat((Message("user", _SAMPLE),), it, checking=True) for it in "AZ")
        if first.texts[-1] == second.texts[-1]:
            raise Unavailable(
                "the server adds tokens after a reply that it is to score; use --set mode=letters, "
                "or leave out --set chat, system and thinking"
            )

    def _plain(self, request: Score, start: str) -> list[list[float]] | None:
        """Return each option's log-probabilities, from its first token to the end of the text."""
        before, _, after = request.prompt.partition(BLANK)
        # A space before the option is part of it, even where it becomes a token of its own.
        context = start + ("" if request.scope in _WHOLE_TEXT else before.rstrip(" "))
        texts = [start + before + option + after for option in request.options]
        found = self._echo([context, *texts] if context else texts)
        if request.scope == "text":
            return [_known(it.values) for it in found]
        if context:
            given = found.pop(0)
            firsts = [_first_after(given.texts, it.texts) for it in found]
        else:
            firsts = [int(self._scores_first_word and it.values[0] is None) for it in found]
        if touches_its_text(request.prompt)[0]:
            # Options that merge with the text before them are all scored from where they first differ.
            firsts = [_shared([it.texts[: min(firsts)] for it in found])] * len(found)
        scored = [it.values[first:] for it, first in zip(found, firsts, strict=True)]
        if not any(None in values for values in scored):
            return list(map(_known, scored))
        return None if start or not (start := self._find_start() or "") else self._plain(request, start)

    def _in_chat(self, request: Score) -> list[list[float]]:
        """The reply begins where two replies with different first letters part."""
        after = request.prompt.partition(BLANK)[2]
        first = _shared([self._chat(request.messages, it).texts for it in "AZ"])
        replies = (self._chat(request.messages, option + after) for option in request.options)
        return [_known(it.values[first:]) for it in replies]

    def _echo(self, texts: Sequence[str], *, checking: bool = False) -> list[_Tokens]:
        found: list[_Tokens] = []
        for start in range(0, len(texts), _PROMPTS_PER_REQUEST):
            some = texts[start : start + _PROMPTS_PER_REQUEST]
            body = {"prompt": some, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
            found += self._client.post("/completions", body, partial(_read_echo, some, checking))
        return found

    def _chat(self, messages: Sequence[Message], reply: str, *, checking: bool = False) -> _Tokens:
        body = {
            "messages": [it._asdict() for it in (*messages, Message("assistant", reply))],
            **{"continue_final_message": True, "add_generation_prompt": False},
            "chat_template_kwargs": {"enable_thinking": False, "thinking": False},
            **{"prompt_logprobs": 0, "max_tokens": 1, "temperature": 0},
        }
        return self._client.post("/chat/completions", body, partial(_read_chat, checking))


class _NoLogprobs(Exception):
    """The reply to the check lacks the prompt's log-probabilities."""


def _read_echo(prompts: Sequence[str], checking: bool, reply: Any) -> list[_Tokens]:
    found = []
    for prompt, choice in zip(prompts, sorted(reply["choices"], key=lambda it: it["index"]), strict=True):
        logprobs = choice.get("logprobs") or {}
        texts, values = logprobs.get("tokens") or [], logprobs.get("token_logprobs") or []
        if len(texts) < 2 or len(values) != len(texts) or prompt.strip() not in choice["text"]:
            raise _NoLogprobs if checking else ValueError("the reply lacks the prompt")
        # The last token is the one that the model wrote. Some servers leave it out if it ends the text.
        is_left_out = choice["text"] == prompt and texts[-1].strip() and prompt.endswith(texts[-1].strip())
        found.append(_checked(texts, values) if is_left_out else _checked(texts[:-1], values[:-1]))
    return found


def _read_chat(checking: bool, reply: Any) -> _Tokens:
    """vLLM maps each token's id to its log-probability, and has None for the first token."""
    if not (positions := reply.get("prompt_logprobs")):
        raise _NoLogprobs if checking else ValueError("the reply lacks the prompt")
    pairs = [next(iter(it.items())) for it in positions[1:]]
    return _checked(["", *(token for token, _ in pairs)], [None, *(it["logprob"] for _, it in pairs)])


def _checked(texts: list[str], values: list[Any]) -> _Tokens:
    scored = np.array(values[values[0] is None :], float)
    if not (np.isfinite(scored) & (scored > _CLAMPED)).all():
        raise ValueError("a log-probability is not finite")
    if (scored > _HIGHEST).any():
        raise KnowprobeError(
            "The server returns logits in place of log-probabilities. Start vLLM without --logprobs-mode."
        )
    return _Tokens(texts, values)


def _known(values: Sequence[float | None]) -> list[float]:
    return [it for it in values if it is not None]


def _shared(rows: Sequence[Sequence[str]]) -> int:
    """Return the number of leading tokens in which all rows agree."""
    columns = enumerate(zip(*rows, strict=False))
    return next((place for place, column in columns if len(set(column)) > 1), min(map(len, rows)))


def _first_after(context: Sequence[str], whole: Sequence[str]) -> int:
    """Return the place of the first token of a whole text that reaches beyond the context at its start."""
    place = _shared([context, whole])
    # The context's end may be split differently once more follows, as two line breaks are.
    rest = "".join(context[place:])
    for end, text in enumerate(whole[place:], place + 1):
        if not (rest and rest.startswith(text)):
            break
        if text:  # A token without a text belongs to the next one that has one.
            rest, place = rest[len(text) :], end
    return place
