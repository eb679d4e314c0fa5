"""Answers `Generate` requests through a server's endpoints for chats and for completions."""

import re
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from knowprobe.backends import server_ollama
from knowprobe.backends.server_client import Client, Refused
from knowprobe.errors import Unavailable
from knowprobe.grading.reasoning import has_reasoning
from knowprobe.requests import (
    LINE_TOKENS,
    REASONING_TOKENS,
    REPLY_TOKENS,
    TOO_LONG,
    Generate,
    Generated,
    Skipped,
    first_line,
)

# The reply shows what the server takes. The question is open, so that other weights word it differently.
PROBE = Generate("Describe a lighthouse in one short sentence.", chat=True, fallback="A lighthouse is")
FILTERED = Skipped("the server's content filter stopped the request")
_NO_CHAT = re.compile(r"chat[ _]template|not a chat model|not support.{0,20}chat", re.IGNORECASE)
# Servers apply a checkpoint's own penalties even at temperature 0, and local runs apply none.
# The first name is vLLM's, and the second is that of llama.cpp and Ollama.
_NO_PENALTIES = {"repetition_penalty": 1, "repeat_penalty": 1, "frequency_penalty": 0}
# Only these servers are also sent a presence penalty, since TGI reads 0 as a repetition penalty of 2.
_TAKE_PRESENCE_PENALTY = ("vllm", "llamacpp")
# No server that cuts a prompt to its context leaves fewer tokens than this.
_SMALLEST_CONTEXT = 1000


class _Reply(NamedTuple):
    answer: Generated | Skipped
    reasons: bool = False
    """Whether the model has reasoned, even if the server does not show how."""
    model: str = ""
    """The server's own name for the model."""
    is_ollama: bool = False


class Replies:
    """Finds out by a first question whether the model chats and reasons, and which parameters it takes.

    `owner` is the model's `owned_by` in the server's list, where vLLM and llama.cpp name themselves.
    """

    def __init__(self, client: Client, owner: object) -> None:
        self._client, self._limit_name = client, "max_tokens"
        self._switches: dict[bool | None, dict[str, Any]] = {None: {}}
        self.chats, self.is_sampled, self._reasons = True, False, False
        self._penalties = _NO_PENALTIES | ({"presence_penalty": 0} if owner in _TAKE_PRESENCE_PENALTY else {})
        self.uses_ollamas_api = False
        probe = self._probe()
        self.is_ollama = probe.is_ollama
        if self.is_ollama:
            probe = self._probe_ollamas_api() or probe
        self._reasons = probe.reasons or self._limit_name != "max_tokens"
        self.probe, self.model = probe.answer, probe.model

    def check(self, request: Generate) -> None:
        if request.beams > 1:
            raise Unavailable("a server does no beam search; use --set beams=1")
        if (asked := self.as_asked(request)).chat and not self.chats:
            raise Unavailable("the served model does not chat; leave out --set chat, system and thinking")
        if asked.thinking is not None and asked.thinking not in self._switches:
            self._switches[asked.thinking] = self._switch(asked.thinking)

    def as_asked(self, request: Generate) -> Generate:
        """Return the request as plain text, if the model cannot chat and the task allows that."""
        if request.fallback is not None and not self.chats:
            return Generate(request.fallback, "", request.most_tokens)
        return request

    def answer(self, request: Generate) -> Generated | Skipped:
        request = self.as_asked(request)
        return self._reply(request, self._switches[request.thinking]).answer

    def _probe(self) -> _Reply:
        """Ask the first question, and adapt to each refusal of a parameter or of the chat endpoint."""
        try:
            reply = self._reply(self.as_asked(PROBE), {})
        except Refused as error:
            if self.chats and (error.is_unknown_endpoint or _NO_CHAT.search(error.text)):
                self.chats = False
            elif error.is_bad_request and self._penalties:
                self._penalties = {}
            elif error.is_bad_request and self._limit_name == "max_tokens" and "max_tokens" in error.text:
                self._limit_name = "max_completion_tokens"
            elif error.is_bad_request and not self.is_sampled and "temperature" in error.text:
                self.is_sampled = True
            else:
                raise
            return self._probe()
        # If the chat template opens the reasoning, only its end shows, and the limit may have cut that off.
        if self.chats and _is_cut(reply) and not reply.reasons:
            longer = self._send(replace(PROBE, most_tokens=REASONING_TOKENS), {})
            return longer if longer.reasons else reply
        return reply

    def _probe_ollamas_api(self) -> _Reply | None:
        """Go over to Ollama's own API, and ask the first question there. A gateway may not pass that on."""
        self.uses_ollamas_api = True
        try:
            self._send(replace(self.as_asked(PROBE), most_tokens=1), {})
        except Refused as error:
            if not (error.is_unknown_endpoint or error.status in (401, 403)):
                raise
            self.uses_ollamas_api = False
            return None
        return self._probe()

    def _switch(self, thinking: bool) -> dict[str, Any]:
        """Return the first parameters that have the effect: those of vLLM and llama.cpp, or else OpenAI's."""
        in_template = {"chat_template_kwargs": {"enable_thinking": thinking, "thinking": thinking}}
        for switch in (in_template, {"reasoning_effort": "medium" if thinking else "none"}, {}):
            try:
                limit = REASONING_TOKENS if thinking or self._reasons else REPLY_TOKENS
                if self._send(replace(PROBE, most_tokens=limit), switch).reasons == thinking:
                    return switch
            except Refused as error:
                if not error.is_bad_request:
                    raise
        raise Unavailable(
            f"the server cannot turn thinking {'on' if thinking else 'off'}; leave out --set thinking"
        )

    def _reply(self, request: Generate, switch: dict[str, Any]) -> _Reply:
        """Ask under the token limit that a local model would have."""
        if request.most_tokens or not request.chat:
            return self._send(replace(request, most_tokens=request.most_tokens or LINE_TOKENS), switch)
        if not (self._reasons if request.thinking is None else request.thinking):
            reply = self._send(replace(request, most_tokens=REPLY_TOKENS), switch)
            if not (reply.reasons and _is_cut(reply)):  # Some models reason only about hard questions.
                return reply
        return self._send(replace(request, most_tokens=REASONING_TOKENS), switch)

    def _send(self, request: Generate, switch: dict[str, Any]) -> _Reply:
        """Ask under the request's token limit or, as a local model does, with what room the context has."""
        if reply := self._post(request, switch):
            return reply
        # Older versions of vLLM refuse a limit that the context has no room for.
        if request.chat:
            return self._post(replace(request, most_tokens=None), switch) or _Reply(TOO_LONG)
        # A completion cannot do without a limit, so the largest that fits is found by bisection.
        longest, fits, refused = _Reply(TOO_LONG), 0, request.most_tokens or LINE_TOKENS
        while refused - fits > 1:
            limit = (fits + refused) // 2
            if reply := self._post(replace(request, most_tokens=limit), switch):
                longest, fits = reply, limit
            else:
                refused = limit
        return longest

    def _post(self, request: Generate, switch: dict[str, Any]) -> _Reply | None:
        """Send one request. Return None if the server says that it exceeds the context."""
        body: dict[str, Any] = self._penalties | switch
        if request.most_tokens:
            body[self._limit_name] = request.most_tokens
        if not self.is_sampled:
            body["temperature"] = 0
        if request.chat:
            path, body["messages"] = "/chat/completions", [it._asdict() for it in request.messages]
        else:
            path, body["prompt"] = "/completions", request.prompt + request.cue
        read = partial(self._read, request)
        try:
            if self.uses_ollamas_api:
                return self._client.post(
                    *server_ollama.native_request(body), read, server_ollama.openai_reply
                )
            return self._client.post(path, body, read)
        except Refused as error:
            if error.is_filtered:
                return _Reply(FILTERED)
            if error.is_cut_off:
                return _Reply(Generated("", truncated=True), reasons=error.is_bad_request)
            if error.is_too_long:
                return None
            raise

    def _read(self, request: Generate, reply: Any) -> _Reply:
        (choice,), usage = reply["choices"], reply.get("usage") or {}
        if (ending := choice.get("finish_reason")) in ("abort", "error"):
            raise ValueError("the server gave the request up")
        if ending == "content_filter":
            return _Reply(FILTERED)
        # Old versions of llama.cpp and Ollama cut a prompt silently. A whole one has a token for each word.
        if (read := usage.get("prompt_tokens") or 0) >= _SMALLEST_CONTEXT and read < sum(
            len(it.content.split()) for it in request.messages
        ):
            return _Reply(TOO_LONG)
        is_cut, model = ending == "length", str(reply.get("model"))
        is_ollama = reply.get("system_fingerprint") == server_ollama.FINGERPRINT
        if not request.chat:
            return _Reply(
                first_line(self._storable(choice["text"]).lstrip(), is_cut), False, model, is_ollama
            )
        text = self._storable(_text_of(choice["message"], is_cut)).strip()
        is_hidden = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or (
            is_cut and not text
        )
        return _Reply(Generated(text, is_cut), bool(is_hidden or has_reasoning(text)), model, is_ollama)

    def _storable(self, text: str) -> str:
        """JSON can hold half of a surrogate pair, which Parquet cannot."""
        return self._client.address.without_key(text).encode(errors="replace").decode()


def _is_cut(reply: _Reply) -> bool:
    return isinstance(reply.answer, Generated) and reply.answer.truncated


def _text_of(message: Any, is_cut: bool) -> str:
    """Return a chat message as a local model writes it, with any reasoning first and between markers."""
    reasoning = message.get("reasoning_content") or message.get("reasoning") or ""
    if not message.keys() & {"role", "content"}:
        raise KeyError("content")
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part["type"] == "text")
    closing = "" if is_cut and not content else "</think>"
    return "".join(["<think>", reasoning, closing, content] if reasoning.strip() else [content])
