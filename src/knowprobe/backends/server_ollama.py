"""Translates requests for replies into Ollama's own API, and its replies back into OpenAI's.

Behind its OpenAI endpoints, Ollama silently drops the shots and tokens that exceed its context, penalises
repetition, and puts a completion's prompt into the chat template. Only its own API can turn those off.
"""

from collections.abc import Mapping
from typing import Any

FINGERPRINT = "fp_ollama"
_GREEDY = {"temperature": 0, "repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}


def native_request(body: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the path and the body that ask Ollama's own API for this chat or completion."""
    options = _GREEDY | ({"num_predict": body["max_tokens"]} if "max_tokens" in body else {})
    native = {"options": options, "stream": False, "truncate": False, "shift": False}
    if "prompt" in body:
        return "/api/generate", native | {"prompt": body["prompt"], "raw": True}
    if "chat_template_kwargs" in body:
        native["think"] = body["chat_template_kwargs"]["enable_thinking"]
    return "/api/chat", native | {"messages": body["messages"]}


def openai_reply(reply: Any) -> dict[str, Any]:
    """Return a reply of Ollama's own API in the shape of a chat's or a completion's."""
    # Ollama breaks off a reply that repeats one token 30 times, and then gives no reason.
    choice = {"finish_reason": reply.get("done_reason") or "length"}
    if "message" in reply:
        choice["message"] = reply["message"] | {"reasoning": reply["message"].get("thinking")}
    else:
        choice["text"] = reply["response"]
    usage = {"prompt_tokens": reply.get("prompt_eval_count"), "completion_tokens": reply.get("eval_count")}
    return {"model": reply.get("model"), "choices": [choice], "usage": usage}
