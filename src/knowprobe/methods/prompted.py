"""Sends a kind's requests to the back end with no training. A unit is a chunk of items."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from knowprobe import garbage_collection
from knowprobe.backends.base import PreparedChunk, State
from knowprobe.methods.base import Finished, Job, Method
from knowprobe.requests import Fill, Request, Score
from knowprobe.runner.progress import Advance
from knowprobe.runner.runner import Runner, Unit

# A task's first chunk is short, so that its time and the error of half precision are estimated early.
# It has this share of a chunk, or of the task if that is less, which bounds the loss if 16 bits do not pay.
_FIRST_CHUNK = 0.2
# A chunk that begins amid items with the same shots computes these again, so it is this many times as long.
_CHUNK_PER_PREFIX = 6
# Each wave of chunks is this many times as long as the one before.
_WAVE_GROWTH = 4
# Requests are kept from planning until they run, up to about this many bytes. The rest are made again.
_KEPT_BYTES = 2**27
# A request takes about this many bytes besides its prompt, and this many for each message of its history.
_REQUEST_BYTES, _MESSAGE_BYTES = 200, 100
# Outside a chat, a prompt of at most this many characters is not searched for a shared prefix.
_SHORT_PROMPT = 100
# This is a prompt, followed by whatever else has to be equal for two requests to share a forward pass.
_ModelInput = tuple[str, *tuple[object, ...]]


class _ChunkItem(NamedTuple):
    """Holds one item of a chunk."""

    job: int
    """The index of the item's job."""
    item: str
    cost: float
    """The estimated cost of the item's requests, leaving out what an earlier item shares."""
    shared: float
    """The cost of the prefixes that were left out, such as shots or a passage."""
    requests: tuple[Request, ...] | None
    """The item's requests, or None if there was no room to keep them."""


@dataclass
class _Chunk:
    """Holds the items of one unit. Their `cost` adds up to about 1, which stands for some 15 seconds."""

    job: int
    """The index of the first job that has these prompts. Later jobs' items with them are in the chunk too."""
    entries: list[_ChunkItem] = field(default_factory=list)
    cost: float = 0.0


class Prompted(Method):
    """Evaluates the model as it is, zero-shot or few-shot."""

    takes_half_precision: ClassVar = True

    def check(self, job: Job) -> None:
        for request in job.requests(job.task.asked[0]):
            job.backend.check(request)

    def first_input(self, job: Job) -> str | None:
        return job.backend.text_of(job.requests(job.task.asked[0])[0])

    @classmethod
    def run_all(cls, jobs: Sequence[Job]) -> Iterator[Finished]:
        """Run the jobs together, so that a prompt which several of them ask is answered once."""
        with garbage_collection.few_full_scans():
            chunks, backend = _chunks(jobs), jobs[0].backend
            jobs[0].runner.processes.check_equal(
                {"kind of device": (backend.device.partition(":")[0], len(chunks))}
            )
            title = ", ".join(job.task.name for job in jobs) if len(jobs) < 4 else f"{len(jobs)} tasks"
            with jobs[0].runner.progress(title) as runner:
                for _, group in groupby(chunks, lambda chunk: chunk.job):
                    own = list(group)
                    yield from _run_chunks(own, jobs, runner.part(_cost(own) / (_cost(chunks) or 1)))


def _run_chunks(chunks: Sequence[_Chunk], jobs: Sequence[Job], runner: Runner) -> Iterator[Finished]:
    """Run one task's chunks, and yield their rows.

    A back end may keep a state: under `--precision auto`, it is the measured error of half precision. The
    chunks then run in waves of 1, 4, 16 and so on, and the state is updated only between waves, so that the
    rows do not depend on the number of processes.
    """
    backend = jobs[0].backend
    state = runner.processes.broadcast(backend.initial_state(_cost(chunks)))
    start, length = 0, 1 if state else len(chunks)
    while wave := chunks[start : start + length]:
        units = [
            Unit(partial(_answer, it, jobs, state), cost=it.cost, prepare=partial(_prepare, it, jobs))
            for it in wave
        ]
        results = runner.part(_cost(wave) / (_cost(chunks) or 1)).map(
            units, prefetch=backend.is_served or backend.device != "cpu"
        )
        measured: list[Any] = []
        for chunk, (tables, own) in zip(wave, results, strict=True):
            measured.append(own)
            seconds = runner.stopwatch.lap()
            for index, rows in tables.items():
                share = _cost(it for it in chunk.entries if it.job == index) / (chunk.cost or 1)
                yield Finished(jobs[index].task.name, rows, seconds * share)
        state = state and state.merged(measured)
        start, length = start + length, length * _WAVE_GROWTH


def _prepare(chunk: _Chunk, jobs: Sequence[Job]) -> PreparedChunk:
    """Have the back end tokenise the chunk's requests."""
    queries = [(it.item, it.requests or jobs[it.job].requests(it.item)) for it in chunk.entries]
    return jobs[0].backend.prepare(queries)


def _answer(
    chunk: _Chunk, jobs: Sequence[Job], state: State | None, prepared: PreparedChunk, advance: Advance
) -> tuple[dict[int, pa.Table], State | None]:
    """Return the chunk's rows for each job that has items in it, and what the back end has measured."""
    answers, measured = prepared(state, advance)
    by_job = defaultdict(list)
    for entry, own in zip(chunk.entries, answers, strict=True):
        by_job[entry.job].append((entry.item, own))
    return {index: jobs[index].rows(answered) for index, answered in by_job.items()}, measured


def _chunks(jobs: Sequence[Job]) -> list[_Chunk]:
    """Cut the items of all jobs into chunks. Items that begin with the same request are in the same chunk."""
    # This maps every input so far to the items whose first request has it.
    sharing: dict[_ModelInput, list[_ChunkItem]] = {}
    size, totals = 0, [0.0] * len(jobs)
    for index, job in enumerate(jobs):
        latest: dict[str, tuple[Request, ...]] = {}  # The requests of each group's latest item.
        for item in job.items:
            requests, group, cost, shared = job.requests(item), job.task.items[item].group, 0.0, 0.0
            earlier, latest[group] = latest.get(group, ()), requests
            for place, request in enumerate(requests):
                messages = len(getattr(request, "history", ()))
                size += _REQUEST_BYTES + len(request.prompt) + _MESSAGE_BYTES * messages
                if (key := _model_input(request)) not in sharing:
                    sharing[key] = []
                    own = whole = job.backend.cost(request)
                    if place < len(earlier) and (
                        len(request.prompt) > _SHORT_PROMPT or getattr(request, "chat", False)
                    ):
                        own = job.backend.cost_after(request, earlier[place])
                    cost, shared = cost + own, shared + whole - own
            totals[index] += cost
            entry = _ChunkItem(index, item, cost, shared, requests if size < _KEPT_BYTES else None)
            sharing[_model_input(requests[0])].append(entry)

    def order(key: _ModelInput) -> tuple[int, int, str, str]:
        first = sharing[key][0]
        # Sorting by length saves padding, and sorting by group and text puts shared prefixes together.
        return (
            first.job,
            (len(key[0]) // 512).bit_length(),
            jobs[first.job].task.items[first.item].group,
            key[0],
        )

    chunks: list[_Chunk] = []
    room = 0.0
    for key in sorted(filter(sharing.get, sharing), key=order):
        entries = sharing.pop(key)
        is_first = not chunks or chunks[-1].job != entries[0].job
        if is_first or chunks[-1].cost >= room * max(1, _CHUNK_PER_PREFIX * entries[0].shared):
            chunks.append(_Chunk(entries[0].job))
            total = totals[entries[0].job]
            room = _FIRST_CHUNK * (total if _FIRST_CHUNK < total < 1 else 1) if is_first else 1.0
        chunks[-1].entries += entries
        chunks[-1].cost += _cost(entries)
    return chunks


def _model_input(request: Request) -> _ModelInput:
    """Return a key that is equal for requests which one forward pass can answer."""
    if isinstance(request, Fill):
        return (request.prompt,)
    if isinstance(request, Score):
        return request.prompt, request.options, request.scope
    return request.prompt, request


def _cost(parts: Iterable[_Chunk | _ChunkItem]) -> float:
    return sum(part.cost for part in parts)
