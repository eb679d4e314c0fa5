"""Sends requests to an OpenAI-compatible server, and turns whatever goes wrong into a message."""

import json
import re
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any, TypeVar

import httpx2
import openai

from knowprobe import __version__
from knowprobe.backends.server_address import Address
from knowprobe.errors import KnowprobeError

T = TypeVar("T")

# With the library's pauses, which double from half a second, six retries span some 20 seconds.
RETRIES = 6
# The library does not retry a reply that arrives whole but cannot be read.
_READ_ATTEMPTS = 3
_TOO_LONG = re.compile(
    r"context[ _](?:length|size|window)|(?:maximum|max)[ _]model[ _]len|(?:prompt|input)\b.{0,40}\btoo long"
    r"|max_(?:completion_)?tokens\b.{0,40}\btoo large|max_new_tokens\W+must be",
    re.IGNORECASE,
)
# OpenAI's reasoning models give an error in place of a reply that is cut off, and Ollama for one that loops.
_CUT_OFF = re.compile(r"output limit was reached|token repeat limit reached")
_FILTERED = re.compile(r"content_filter|content_policy_violation|invalid_prompt")


class Refused(KnowprobeError):
    """The server has answered with an error status. `text` is its reply, which may hold a key."""

    def __init__(self, message: str, status: int = 0, text: str = "") -> None:
        super().__init__(message)
        self.status, self.text = status, text

    @property
    def is_bad_request(self) -> bool:
        return self.status in (400, 413, 422)

    @property
    def is_unknown_endpoint(self) -> bool:
        return self.status in (404, 405, 501)

    @property
    def is_too_long(self) -> bool:
        return self.is_bad_request and bool(_TOO_LONG.search(self.text))

    @property
    def is_cut_off(self) -> bool:
        return bool(_CUT_OFF.search(self.text))

    @property
    def is_filtered(self) -> bool:
        return self.is_bad_request and bool(_FILTERED.search(self.text))


class _WithoutEnvironment(openai.OpenAI):
    """A client that sends none of OPENAI_ORG_ID, OPENAI_PROJECT_ID and OPENAI_CUSTOM_HEADERS."""

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        json_type = "application/json"
        return {"Accept": json_type, "Content-Type": json_type, "User-Agent": f"knowprobe/{__version__}"}


class Client:
    """Asks one model on one server, from any number of threads. `timeout` is in seconds, for each attempt."""

    def __init__(self, address: Address, model: str, timeout: float, note: Callable[[str], None]) -> None:
        self._note, self._noted = note, set[object]()
        self.address, self._model, self._timeout = address, model, timeout
        self._thread = threading.local()
        self._headers = {"Authorization": f"Bearer {address.key}" if address.key else openai.omit}
        self._tls = httpx2.create_ssl_context()
        self._clients: list[openai.OpenAI] = []
        self._first_names: dict[str, object] = {}

    @property
    def _client(self) -> openai.OpenAI:
        """Each thread has its own client, since a shared one looks at every connection for each request."""
        if not hasattr(self._thread, "client"):
            address = self.address
            self._thread.client = (openai.OpenAI if address.is_openai else _WithoutEnvironment)(
                base_url=address.url,
                api_key=address.key or "none",  # The library would take OPENAI_API_KEY in place of None.
                max_retries=RETRIES,
                on_retry=self._say_why,
                timeout=openai.Timeout(self._timeout, connect=min(self._timeout, 10)),
                # A redirect would take the prompts elsewhere, and a proxy's loopback is another machine.
                http_client=openai.DefaultHttpxClient(
                    follow_redirects=False, trust_env=not address.is_loopback, verify=self._tls
                ),
            )
            self._clients.append(self._thread.client)
        client: openai.OpenAI = self._thread.client
        return client

    def close(self) -> None:
        for client in self._clients:
            client.close()

    def models(self) -> dict[str, Mapping[str, Any]]:
        """Return the server's models by their names. There are none if it does not list them."""
        try:
            listed = json.loads(self._send("/models", None))["data"]
            return {str(it["id"]): it for it in listed}
        except (Refused, KeyError, TypeError, ValueError):
            return {}

    def post(
        self,
        path: str,
        body: Mapping[str, Any],
        read: Callable[[Any], T],
        translate: Callable[[Any], Any] = lambda reply: reply,
    ) -> T:
        """Send a request, and return what `read` makes of the reply's JSON. It raises on a malformed one.

        `translate` first gives the reply of another API the shape of OpenAI's.
        """
        for _ in range(_READ_ATTEMPTS):
            content = self._send(path, {"model": self._model, **body})
            try:
                reply = translate(json.loads(content))
                found = read(reply)
                self._count(reply.get("usage") or {})
                self._check_name(path, reply.get("model"))
                return found
            except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
                continue
        quoted = self.address.quotable(content.decode(errors="replace"))
        raise KnowprobeError(f"The server's reply is not what the protocol has for {path}: {quoted}")

    def take_usage(self) -> tuple[int, int, int]:
        """Return this thread's requests, prompt tokens and completion tokens since its last call of this."""
        spent: tuple[int, int, int] = vars(self._thread).pop("counts", (0, 0, 0))
        return spent

    def _say_why(self, retry: Any) -> None:
        """Tell the user of each cause of a retry once, so that a run which stalls says why."""
        cause = f"status {retry.status_code}" if retry.reason == "http" else f"a {retry.reason} error"
        if cause not in self._noted:
            self._noted.add(cause)
            self._note(f"A request to {self._model} has failed with {cause}, and is tried again.")

    def _check_name(self, path: str, name: object) -> None:
        """Refuse a reply that names another model than the first did, as a gateway's fallback does.

        `system_fingerprint` is not compared, since it differs between the machines that serve one model.
        """
        if name and name != (first := self._first_names.setdefault(path, name)):
            now, before = (self.address.quotable(str(it)) for it in (name, first))
            raise KnowprobeError(f"The server's replies came from {before}, and now come from {now}.")

    def _count(self, usage: Mapping[str, Any]) -> None:
        new = (1, int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0))
        self._thread.counts = tuple(map(sum, zip(self.take_usage(), new, strict=True)))

    def _send(self, path: str, body: Mapping[str, Any] | None) -> bytes:
        # Ollama's own API lies beside /v1. The library would take longer to join the parts.
        url = (self.address.url.removesuffix("/v1") if path.startswith("/api/") else self.address.url) + path
        try:
            if body is None:  # This is a run's first request, so a wrong address shows at once.
                return self._client.get(
                    url, cast_to=bytes, options={"headers": self._headers, "max_retries": 1}
                )
            return self._client.post(url, cast_to=bytes, body=body, options={"headers": self._headers})
        except openai.APIStatusError as error:
            status, text = error.status_code, error.response.text
            failure: KnowprobeError = Refused(self._explanation(status, text), status, text)
        except openai.APITimeoutError:
            failure = KnowprobeError(
                f"The server did not answer within {self._timeout:g} seconds, in several attempts. "
                "Lower --concurrency, or raise --timeout."
            )
        except openai.APIError as error:
            cause = self.address.quotable(str(error.__cause__ or error))
            failure = KnowprobeError(
                f"Cannot reach the server ({cause}). Check that it runs at that address."
            )
        raise failure  # This is outside the handlers, so that no traceback shows the library's own error.

    def _explanation(self, status: int, text: str) -> str:
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            problem = "does not accept the key" if self.address.key else "wants a key"
            return f"The server {problem} (status {status}). Name a variable with one in --api-key-env."
        if status < HTTPStatus.BAD_REQUEST:
            return f"The server redirects (status {status}), which is not followed. Give its final address."
        advice = {
            404: " Check the model's name, and that the address ends as the server's does, often in /v1.",
            429: " Lower --concurrency.",
        }
        return (
            f"The server answered with status {status}: {self.address.quotable(text)}{advice.get(status, '')}"
        )
