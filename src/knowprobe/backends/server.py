"""The back end for a model on an OpenAI-compatible server.

A server's weights cannot be hashed, so each run has a fingerprint of its own. Only an interrupted run is
continued under its fingerprint, and only once the server has repeated some of its answers.
"""

import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, ClassVar, cast

from knowprobe import __version__
from knowprobe.backends.base import Backend, PreparedChunk, Query
from knowprobe.backends.journal import Journal, Question
from knowprobe.backends.server_address import Address
from knowprobe.backends.server_client import Client
from knowprobe.backends.server_repeats import MOST_ASKED, ask_again, repeats_enough
from knowprobe.backends.server_replies import PROBE, Replies
from knowprobe.backends.server_scores import Scores
from knowprobe.config import RunConfig
from knowprobe.errors import KnowprobeError, Unavailable
from knowprobe.hashing import digest
from knowprobe.models.loading.checkpoint import name_of
from knowprobe.requests import Answer, Generate, Request, Score, abridged, shown
from knowprobe.results.files import journal_file
from knowprobe.results.record import SAMPLED, SERVED, JudgeRecord, ModelRecord, Usage
from knowprobe.runner.progress import Advance, Reporter


class ServerBackend(Backend):
    """Answers requests through a server. It asks one question at once, to check the address, key and name."""

    is_served: ClassVar = True

    def __init__(self, name: str, address: Address, config: RunConfig, reporter: Reporter) -> None:
        self.name, self.fingerprint = name, secrets.token_hex(8)
        self._config, self._reporter = config, reporter
        self._client = Client(address, name, config.timeout, reporter.note)
        self.listed = self._client.models()
        """The models that the server says it has, by their names."""
        self._replies = Replies(self._client, self._entry.get("owned_by"))
        self._probe_usage = self._client.take_usage()
        self._scores = Scores(self._client, partial(_start_token, config.base_model, name))
        self.precision = SAMPLED if self._replies.is_sampled else SERVED
        self._journal: Journal | None = None
        self._failure: KnowprobeError | None = None

    def close(self) -> None:
        self._client.close()

    def is_same_command(self, journal: Journal, signatures: Sequence[str]) -> bool:
        """Return whether the journal is of this address and model, and of tasks with these signatures."""
        return journal.header.get("command") == self._command(journal.header["fingerprint"], signatures)

    def resume(self, journal: Journal) -> bool:
        """Continue the journal's run if the server repeats its answers, and return whether it does."""
        if journal.header.get("model") != self._served_model:
            return False
        if items := [it for it in journal.sample if it[0] != PROBE]:
            self._reporter.note(
                f"Asking {self.name} a few stored items again, to see that it is the same model"
            )
            probe = next((answer for request, answer in journal.sample if request == PROBE), None)
            if (probe and self._has_changed(probe)) or not self._repeats_enough(items):
                return False
        self.fingerprint, self._journal = journal.header["fingerprint"], journal
        return True

    @contextmanager
    def keeping_answers(self, folder: Path, role: str, signatures: Sequence[str] = ()) -> Iterator[None]:
        journal = self._journal or Journal(journal_file(folder, role))
        if role == "judge":  # The model's journal decides the folder, so it has been tried already.
            self.resume(journal)
        afresh = not self._journal or all(request == PROBE for request, _ in journal.sample)
        header = {
            "fingerprint": self.fingerprint,
            "model": self._served_model,
            "command": self._command(self.fingerprint, signatures),
            "overwrite": self._config.overwrite,
        }
        journal.open(header, afresh=afresh)
        self._journal = journal
        try:
            if afresh:
                journal.add(PROBE, self._replies.probe, self._probe_usage)
            yield
        finally:
            journal.close()

    @contextmanager
    def loaded(self, reporter: Reporter) -> Iterator[None]:
        how = "" if self._replies.chats else " The server has no chat for it, so it continues plain text."
        how += " It refuses temperature 0, so it samples." * self._replies.is_sampled
        if self._replies.is_ollama and not self._replies.uses_ollamas_api:
            how += " Ollama's /api is out of reach, so it may cut prompts and penalise repetition."
        reporter.note(f"Asking {self.name}, up to {self._config.concurrency} requests at a time.{how}")
        # Its threads are daemons, so that Ctrl-C does not wait for the requests that are under way.
        with ThreadPool(self._config.concurrency) as self._threads:
            yield
        used = self._usage
        reporter.note(
            f"{self.name}: {used.requests:,} requests, with {used.prompt_tokens:,} prompt tokens and "
            f"{used.completion_tokens:,} completion tokens"
        )

    def check_unchanged(self) -> None:
        """Raise an error if the server's model has been swapped since the run began.

        The list of models and the first question are asked again. Stored items are repeated only if the reply
        to that question has changed.
        """
        assert self._journal
        before, first_items = self._served_model, [it for it in self._journal.sample if it[0] != PROBE]
        with _resumable():
            self.listed = self._client.models() or self.listed
            # One close call can change the reply to the first question, so the first items must confirm it.
            is_same = self._served_model == before and (
                not self._has_changed(self._replies.probe) or self._repeats_enough(first_items[:MOST_ASKED])
            )
        if not is_same:
            self._journal.retire()
            raise KnowprobeError(
                f"The model behind {self.name} has changed during the run, so the answers are of two models. "
                "Run the command again, with --overwrite if it has -o."
            )

    def check(self, request: Request) -> None:
        if isinstance(request, Generate):
            self._replies.check(request)
        elif isinstance(request, Score):
            self._scores.check(request)
        else:
            raise Unavailable(
                "it needs a whole vocabulary's probabilities or hidden states, and a server gives neither"
            )

    def cost(self, request: Request) -> float:
        """A kill loses no answer, so a chunk only has to keep all threads busy while one reply is slow."""
        return 1 / max(256, 16 * self._config.concurrency)

    def text_of(self, request: Request) -> str:
        asked = self._replies.as_asked(request) if isinstance(request, Generate) else cast(Score, request)
        if asked.chat:
            return abridged("\n".join(f"{it.role}: {it.content}" for it in asked.messages))
        return abridged(shown(asked.prompt) + (asked.cue if isinstance(asked, Generate) else ""))

    def prepare(self, queries: Sequence[Query]) -> PreparedChunk:
        """Queue the chunk's requests at once, so that the server has work while the last one is graded."""
        distinct = dict.fromkeys(request for _, own in queries for request in own)
        finished, at_once = threading.Semaphore(0), self._config.concurrency

        def count(outcome: object) -> None:
            finished.release()

        pending = {it: self._threads.apply_async(self._answer, [it], {}, count, count) for it in distinct}

        def run(state: None, advance: Advance) -> tuple[list[list[Answer]], None]:
            for done in range(1, len(pending) + 1):
                finished.acquire()
                # Requests that start together end together, so the first few say little about the time left.
                if not done % at_once:
                    advance(at_once / len(pending))
            return [[pending[request].get() for request in own] for _, own in queries], None

        return run

    def describe(self) -> ModelRecord:
        base = self._config.base_model
        base = name_of(Path(base).expanduser()) if base and Path(base).expanduser().is_dir() else base
        size = self._metadata.get("n_params")
        return ModelRecord(
            name=self.name,
            fingerprint=self.fingerprint,
            family=SERVED,
            architecture="unknown",
            parameters=size if isinstance(size, int) else 0,
            flags=("--base-url", "URL", *(("--base-model", base) if base else ())),
            usage=self._usage,
        )

    def as_judge(self) -> JudgeRecord:
        return JudgeRecord(
            name=self.name, fingerprint=digest(SERVED, self.name), flags=("--judge-base-url", "URL")
        )

    def versions(self) -> dict[str, str]:
        return {"openai": version("openai")}

    def machine(self) -> dict[str, Any]:
        return {"device": "a server"}

    @property
    def _usage(self) -> Usage:
        assert self._journal
        return Usage(**dict(zip(Usage.model_fields, self._journal.usage.tolist(), strict=True)))

    @property
    def _entry(self) -> Any:
        """The model's entry in the server's list. A server with one model may answer to any name."""
        return self.listed.get(self.name) or (
            next(iter(self.listed.values())) if len(self.listed) == 1 else {}
        )

    @property
    def _metadata(self) -> dict[str, Any]:
        return meta if isinstance(meta := self._entry.get("meta"), dict) else {}

    @property
    def _served_model(self) -> str:
        """A hash of what the server reports of the model: its path (vLLM), size (llama.cpp) or version
        (APIs).
        """
        told = (self._replies.model, self._entry.get("root"), self._metadata.get("size"))
        return digest(__version__, self.name, self.precision, *told)

    def _command(self, fingerprint: str, signatures: Sequence[str]) -> str:
        """Return a hash of the command, salted with the fingerprint since it contains the address."""
        return digest(fingerprint, [self._config.base_url, self.name, list(signatures)])

    def _answer(self, request: Question) -> Answer:
        """Answer a request in one of the threads. Once one has failed for good, no other is sent."""
        assert self._journal
        if answer := self._journal.earlier(request):
            return answer
        if self._failure:
            raise self._failure
        try:
            with _resumable():
                answer = self._ask(request)
                self._journal.add(request, answer, self._client.take_usage())
        except KnowprobeError as error:
            self._failure = error
            raise
        return answer

    def _ask(self, request: Question) -> Answer:
        return (
            self._replies.answer(request) if isinstance(request, Generate) else self._scores.answer(request)
        )

    def _repeats_enough(self, stored: Sequence[tuple[Question, Answer]]) -> bool:
        try:
            for request, _ in stored:
                self.check(request)
        except Unavailable:
            return False
        return repeats_enough(self._ask, stored, self._config.concurrency, samples=self._replies.is_sampled)

    def _has_changed(self, probe: Answer) -> bool:
        """Return whether the server now gives another reply to the first question, each time it is asked."""
        return self.precision == SERVED and ask_again(self._ask, PROBE, probe) == "changed"


@contextmanager
def _resumable() -> Iterator[None]:
    """Add to a failure's message that nothing is lost."""
    try:
        yield
    except KnowprobeError as error:
        raise KnowprobeError(f"{error}\nThe answers so far are kept, and the same command goes on.") from None


def _start_token(base_model: str | None, name: str) -> str | None:
    """Return the token that a local run puts before a text, if the checkpoint is named or on this machine."""
    from transformers import AutoConfig, AutoTokenizer

    source = str(Path(base_model or name).expanduser())
    try:
        tokenizer, config = (
            it.from_pretrained(source, local_files_only=not base_model, trust_remote_code=False)
            for it in (AutoTokenizer, AutoConfig)
        )
    except Exception as error:  # A name that is no checkpoint can raise every kind of error.
        if base_model:
            raise KnowprobeError(f"Cannot load the tokenizer of --base-model {base_model}.") from error
        return None
    named = tokenizer.added_tokens_decoder.get(getattr(config.get_text_config(), "bos_token_id", None))
    start: str | None = tokenizer.bos_token or (named and named.content) or tokenizer.eos_token
    return start
