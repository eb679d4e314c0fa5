"""OpenAI-compatible servers on loopback: one that is scripted, and some that answer as others do."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG, DROP = object(), object()


@dataclass
class Raw:
    """A reply with any status. Without a body, it says that the status is an error."""

    status: int
    body: object = "An error"
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})


def error(status, message, **fields):
    return Raw(status, {"error": {"message": message, "code": status, **fields}})


def chat(content, finish="stop", **fields):
    message = {"role": "assistant", "content": content, **fields}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {"model": "m", "choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 2}}


class Server(ThreadingHTTPServer):
    """`respond` takes a request's path and body, and returns JSON, `Raw`, `HANG` or `DROP`."""

    request_queue_size = 256

    def __init__(self, respond, models):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond, self.models, self.url = respond, models, f"http://127.0.0.1:{self.server_port}/v1"
        self.bodies, self.headers, self.closing = [], [], threading.Event()

    def handle_error(self, request, address):
        """A client that has gone away is no fault."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        self.server.headers.append({name.title(): it for name, it in self.headers.items()})
        self._send(Raw(200, {"data": self.server.models}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.headers.append({name.title(): it for name, it in self.headers.items()})
        reply = self.server.respond(self.path.rpartition("/v1")[2], body)
        if reply is HANG:
            self.server.closing.wait()
        if reply in (HANG, DROP):
            self.close_connection = True
        else:
            self._send(reply if isinstance(reply, Raw) else Raw(200, reply))

    def _send(self, reply):
        content = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", **reply.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def serving(respond, models=()):
    with Server(respond, list(models)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


class LikeVllm:
    """Answers from a transformers checkpoint, one prompt at a time, in the shapes of vLLM's replies.

    As there, the first token has no log-probability, `text_offset` adds up the tokens' texts, and the
    checkpoint's repetition penalty is the default. `version` is "0.8", "0.11" or "0.36". They differ in a
    token's text, and only the last takes a prompt after which `max_tokens` more do not fit into the context.
    """

    def __init__(self, checkpoint, version="0.11"):
        import transformers

        self.version = version
        self.module = (
            transformers.AutoModelForCausalLM.from_pretrained(checkpoint).float().requires_grad_(False)
        )
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
        self.context, self.lock = self.module.config.max_position_embeddings, threading.Lock()
        self._written = {}

    def __call__(self, path, body):
        with self.lock:
            if path == "/completions":
                texts = [body["prompt"]] if isinstance(body["prompt"], str) else body["prompt"]
                prompts = self.tokenizer(texts).input_ids
            elif not self.tokenizer.chat_template:
                return error(400, "As of transformers v4.44, default chat template is no longer allowed.")
            else:
                how = {"add_generation_prompt": True, "continue_final_message": False}
                how = {name: body.get(name, default) for name, default in how.items()}
                prompts = [self.tokenizer.apply_chat_template(body["messages"], **how)["input_ids"]]
            room = self.context - max(map(len, prompts))
            limit = body.get("max_tokens") or (16 if path == "/completions" else room)
            if room < 1 or (limit > room and self.version != "0.36"):
                return error(400, f"This model's maximum context length is {self.context} tokens.")
            if path == "/completions" and body.get("max_tokens", 16) is None and self.version != "0.36":
                return Raw(500, "Internal Server Error")
            penalty = body.get("repetition_penalty") or self.module.generation_config.repetition_penalty or 1
            written = [self._write(ids, min(limit, room), penalty) for ids in prompts]
            usage = {"prompt_tokens": sum(map(len, prompts)), "completion_tokens": sum(map(len, written))}
            if path == "/completions":
                choices = [
                    self._completion(body, *it) for it in enumerate(zip(texts, prompts, written, strict=True))
                ]
                return {"choices": choices, "usage": usage}
            reply = chat(self._text(written[0]), self._ending(written[0])) | {"usage": usage}
            if "prompt_logprobs" in body:
                pairs = zip(prompts[0][1:], self._logprobs(prompts[0]), strict=True)
                reply["prompt_logprobs"] = [None, *({token: {"logprob": value}} for token, value in pairs)]
            return reply

    def _completion(self, body, index, parts):
        text, ids, written = parts
        choice = {"index": index, "text": self._text(written), "finish_reason": self._ending(written)}
        if not body.get("echo"):
            return choice
        tokens = self._token_texts(ids + written)
        logprobs = {
            "tokens": tokens,
            "token_logprobs": [None, *self._logprobs(ids + written)],
            "text_offset": [sum(map(len, tokens[:place])) for place in range(len(tokens))],
        }
        return choice | {"text": text + choice["text"], "logprobs": logprobs}

    def _token_texts(self, ids):
        first, *rest = ids
        if self.version == "0.8":
            return [self.tokenizer.decode(first), *self.tokenizer.convert_ids_to_tokens(rest)]
        texts, unfinished = [self.tokenizer.decode(first)], [first] * self._ends_inside_a_character([first])
        for token in rest:
            unfinished = [*unfinished, token] if self.version == "0.36" else [token]
            if self.version == "0.36" and self._ends_inside_a_character(unfinished):
                texts.append("")
            else:
                texts.append(self.tokenizer.decode(unfinished))
                unfinished = []
        return texts

    def _ends_inside_a_character(self, ids):
        return self.tokenizer.decode(ids).endswith("\N{REPLACEMENT CHARACTER}")

    def _logprobs(self, ids):
        import torch

        values = self.module(torch.tensor([ids])).logits[0].log_softmax(-1)
        return values[range(len(ids) - 1), ids[1:]].tolist()

    def _write(self, ids, limit, penalty):
        import torch

        written = self._written.setdefault((penalty, *ids), [])
        while len(written) < limit and self.tokenizer.eos_token_id not in written:
            logits = self.module(torch.tensor([seen := ids + written])).logits[0, -1]
            logits[seen] = torch.where(logits[seen] > 0, logits[seen] / penalty, logits[seen] * penalty)
            written.append(int(logits.argmax()))
        return written[:limit]

    def _text(self, written):
        return self.tokenizer.decode(written, skip_special_tokens=True)

    def _ending(self, written):
        return "stop" if written[-1] == self.tokenizer.eos_token_id else "length"


def like_ollama(write, context, *, has_own_api=True):
    """Return a `respond` that reads requests as Ollama does. `context` is counted in words.

    `write` takes the texts that the model gets, the options and `think`, and returns the message.
    """

    def respond(path, body):
        is_own = path.startswith("/api/")
        if is_own and not has_own_api:
            return Raw(404)
        texts = [it["content"] for it in body.get("messages", ())] or [body["prompt"]]
        if "prompt" in body and not (is_own and body.get("raw")):
            texts = [f"<user>{body['prompt']}</user>"]
        while len(" ".join(texts).split()) > context:
            if is_own and body.get("truncate") is False:
                return Raw(400, {"error": "the input length exceeds the context length"})
            texts = texts[1:] or [" ".join(texts[0].split()[-context:])]
        options = {"repeat_penalty": 1.1} | (body["options"] if is_own else {})
        message = {"role": "assistant", **write(texts, options, body.get("think") if is_own else None)}
        if not is_own:
            return chat(message["content"]) | {"system_fingerprint": "fp_ollama"}
        assert body["stream"] is False
        written = {"message": message} if path == "/api/chat" else {"response": message["content"]}
        counts = {"prompt_eval_count": 10, "eval_count": 2}
        return {"model": "m", **written, "done": True, "done_reason": "stop", **counts}

    return respond
