"""Defines `Backend`, the interface between tasks and whatever answers their requests."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import pyarrow as pa

from knowprobe.data.facts import Fact
from knowprobe.errors import Unavailable
from knowprobe.requests import Answer, Request
from knowprobe.results.record import JudgeRecord, ModelRecord

if TYPE_CHECKING:
    from knowprobe.models.model import Model
    from knowprobe.runner.progress import Advance, Reporter


class State(Protocol):
    """Holds what a back end has measured on a task's earlier chunks, such as the error of half precision."""

    def merged(self, measured: Sequence[Self]) -> Self:
        """Return the state after further chunks, given what each of them measured."""


# A query is an item's id with its requests.
Query = tuple[str, tuple[Request, ...]]
# Given the state so far, this answers a chunk. It returns each query's answers, and what it has measured.
PreparedChunk = Callable[[Any, "Advance"], tuple[list[list[Answer]], State | None]]


class Backend:
    """Answers requests, as `LM` does in lm-eval.

    A subclass sets `name` and `fingerprint`, and overrides `check` and `answer`. The rest is optional.
    """

    name: str
    """The system's name in tables and on the leaderboard."""
    fingerprint: str
    """A hash of whatever decides its answers. A run folder holds the results of one fingerprint."""
    precision: str = "auto"
    """The precision that is recorded with the system's results."""
    device: str = "cpu"
    """The torch device on which the system computes, and on which a linear probe is fitted."""

    source_folder: Path | None = None
    """The folder from which the model was loaded, which `--save` may not replace."""

    is_timed: ClassVar[bool] = True
    """Whether the time that answering takes is recorded. It is not for answers that are read from a file."""
    is_reproducible: ClassVar[bool] = True
    """Whether equal fingerprints mean equal answers, so that stored rows can be reused."""
    is_already_tuned: ClassVar[bool] = False
    """Whether the system answers every task's requests itself, so that no head is trained for it."""
    is_served: ClassVar[bool] = False
    """Whether a server does the work. The next chunk is then prepared ahead, and verdicts are not reused."""

    def check(self, request: Request) -> None:
        """Raise `Unavailable`, with the reason, if requests like this one cannot be answered."""

    def answer(self, requests: Sequence[Request]) -> list[Answer]:
        """Answer each of the requests, which are distinct. One that cannot be answered gets `Skipped`."""
        raise NotImplementedError

    @contextmanager
    def loaded(self, reporter: "Reporter") -> Iterator[None]:
        """Load the system for the duration of the block. A run whose results are all stored skips this."""
        yield

    @contextmanager
    def keeping_answers(self, folder: Path, role: str, signatures: Sequence[str] = ()) -> Iterator[None]:
        """Write each answer to the run folder as it arrives during the block, if the back end does so.

        A server is then asked nothing twice after an interruption. `role` is "model" or "judge".
        `signatures` are those of the run's tasks, by which the same command finds the answers again.
        """
        yield

    def check_unchanged(self) -> None:
        """Raise `KnowprobeError` if the system has been swapped. This comes before each task is committed."""

    def cost(self, request: Request) -> float:
        """Estimate the share of a chunk that the request takes up. A chunk should take about 15 seconds."""
        return 1 / 256

    def cost_after(self, request: Request, earlier: Request) -> float:
        """Estimate the cost in a chunk that also has `earlier`, with which the request may share a prefix."""
        return self.cost(request)

    def augment(self, request: Request, fact: Fact) -> Request:
        """Return the request with the entity links or the injected knowledge that this system takes."""
        return request

    def text_of(self, request: Request) -> str | None:
        """Return the text that the system reads for a request, so that the user can check it."""
        return None

    def coverage(self, facts: Iterable[Fact]) -> dict[str, pa.Array]:
        """Return columns that say which entity links and knowledge `augment` adds for each fact."""
        return {}

    def initial_state(self, cost: float) -> State | None:
        """Return the state before a task of `cost` chunks, or None if the back end keeps no state."""
        return None

    def prepare(self, queries: Sequence[Query]) -> PreparedChunk:
        """Tokenise a chunk, and return a function that answers it.

        A back end that keeps a state overrides this in place of `answer`.
        """

        def run(state: None, advance: "Advance") -> tuple[list[list[Answer]], None]:
            distinct = list(dict.fromkeys(request for _, requests in queries for request in requests))
            answers = dict(zip(distinct, self.answer(distinct), strict=True))
            return [[answers[request] for request in requests] for _, requests in queries], None

        return run

    def local_model(self) -> "Model":
        """Return the torch model, for the methods that train it or use its own head."""
        raise Unavailable(f"it needs the model's weights, and {self.name} only answers requests")

    @property
    def short_name(self) -> str:
        """The default run folder has this name, followed by the start of the fingerprint."""
        return self.name.rpartition("/")[2]

    @property
    def identity(self) -> str:
        """A hash of the system that has to be equal in all the processes of a launch."""
        return self.fingerprint

    @property
    def position(self) -> dict[str, Any]:
        """The record's `series` and `step`, if the system is a checkpoint of a training run."""
        return {}

    def describe(self) -> ModelRecord:
        """Return the field `model` of `run.json`. The system is loaded when this is called."""
        return ModelRecord(
            name=self.name,
            fingerprint=self.fingerprint,
            family="unknown",
            architecture="unknown",
            parameters=0,
        )

    def as_judge(self) -> JudgeRecord:
        """Return the field `judge` of a task whose replies this system grades."""
        return JudgeRecord(name=self.name, fingerprint=self.fingerprint)

    def versions(self) -> dict[str, str]:
        """Return the versions of the libraries on which the system's answers depend."""
        return {}

    def machine(self) -> dict[str, Any]:
        """Return the fields `device` and `peak_memory` for a result that has just been finished."""
        return {"device": "unknown"}
