"""Runs the model over what the tasks still lack, and stores the rows chunk by chunk."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, groupby

import pyarrow as pa

from knowprobe.engine.waves import Lesson, WaveGuard
from knowprobe.evaluation.ledger import Ledger
from knowprobe.evaluation.progress import Forecast, Reporter
from knowprobe.evaluation.reach import with_reach
from knowprobe.evaluation.team import Team
from knowprobe.evaluation.work.chunks import Chunk, Entry, requests_of, schedule
from knowprobe.models.model import Job, Model
from knowprobe.requests import Request
from knowprobe.results.folder import Folder

_Asked = list[tuple[Entry, tuple[Request, ...]]]


@dataclass(frozen=True)
class _Done:
    """A chunk's outcome, as it travels between processes."""

    rows: dict[int, pa.Table]
    """By task."""
    seconds: float
    lesson: Lesson


def infer(
    model: Model, ledgers: Sequence[Ledger], folder: Folder, reporter: Reporter, team: Team
) -> Iterator[Ledger]:
    """Yields each ledger as soon as it has all its rows.

    The chunks are the same for any number of processes, and so are the rows.
    """
    clock = _Clock()
    chunks = schedule(ledgers, model)
    team.agree({"kind of device": (model.device.type, len(chunks))})
    left = Counter(entry.task for chunk in chunks for entry in chunk.entries)
    forecast = Forecast(sum(chunk.load for chunk in chunks), reporter)
    for owner, its_chunks in groupby(chunks, lambda chunk: chunk.owner):
        own = list(its_chunks)
        load = sum(chunk.load for chunk in own)
        plain = model.guard(ledgers[owner].precision, load)
        guard = WaveGuard(model.network, *team.from_first((plain.dtype, plain.checks)))
        waves = [team.rounds(wave) for wave in guard.waves(own)]
        mine = [chunk for wave in waves for part in wave for chunk in team.own(part)]
        jobs = _jobs(model, ledgers, mine, ahead=model.device.type != "cpu")
        names = dict.fromkeys(ledgers[entry.task].task.name for chunk in own for entry in chunk.entries)
        with reporter.bar(", ".join(names), load) as advance:
            for wave in waves:
                lessons = []
                for part in wave:
                    load = sum(chunk.load for chunk in part)
                    model.network.on_batch = _within(load, advance)
                    found = [
                        _answer(model, ledgers, *next(jobs), guard.for_chunk(), clock) for _ in team.own(part)
                    ]
                    gathered = list(chain.from_iterable(team.gather(found)))
                    if team.size > 1:
                        clock.lap()  # Waiting for the others is no part of a task's time.
                    forecast.add(load)
                    for chunk, done in zip(part, gathered, strict=True):
                        lessons.append(done.lesson)
                        left.subtract(entry.task for entry in chunk.entries)
                        if team.first:
                            _store(ledgers, folder, chunk, done)
                    tasks = dict.fromkeys(task for done in gathered for task in done.rows)
                    yield from (ledgers[task] for task in tasks if not left[task])
                guard.learn(lessons)


def _answer(
    model: Model, ledgers: Sequence[Ledger], asked: _Asked, job: Job, guard: WaveGuard, clock: "_Clock"
) -> _Done:
    answers, by_task = job(guard), defaultdict(list)
    for entry, requests in asked:
        by_task[entry.task].append((entry.item, [answers[request] for request in requests]))
    rows = {
        task: with_reach(ledgers[task].task.rows(answered), ledgers[task].task, model.informer)
        for task, answered in by_task.items()
    }
    return _Done(rows, clock.lap(), guard.lesson)


def _store(ledgers: Sequence[Ledger], folder: Folder, chunk: Chunk, done: _Done) -> None:
    for task, rows in done.rows.items():
        load = sum(entry.load for entry in chunk.entries if entry.task == task)
        ledgers[task].add(folder, rows, done.seconds * load / chunk.load if chunk.load else 0)


def _jobs(
    model: Model, ledgers: Sequence[Ledger], chunks: Sequence[Chunk], *, ahead: bool
) -> Iterator[tuple[_Asked, Job]]:
    """With `ahead`, the host tokenises the next chunk while the device runs this one."""

    def prepare(chunk: Chunk) -> tuple[_Asked, Job]:
        asked = [(entry, requests_of(ledgers[entry.task].task, entry.item, model)) for entry in chunk.entries]
        return asked, model.prepare(request for _, requests in asked for request in requests)

    if not ahead or not chunks:
        yield from map(prepare, chunks)
        return
    with ThreadPoolExecutor(max_workers=1) as host:
        coming = host.submit(prepare, chunks[0])
        for chunk in chunks[1:]:
            job, coming = coming.result(), host.submit(prepare, chunk)
            yield job
        yield coming.result()


def _within(load: float, advance: Callable[[float], None]) -> Callable[[float], None]:
    """Moves the bar through a round of chunks. Scoring close calls again does not move it further."""
    left = 1.0

    def on_batch(share: float) -> None:
        nonlocal left
        advance(min(share, left) * load)
        left = max(0.0, left - share)

    return on_batch


class _Clock:
    def __init__(self) -> None:
        self._last = time.perf_counter()

    def lap(self) -> float:
        before, self._last = self._last, time.perf_counter()
        return self._last - before
