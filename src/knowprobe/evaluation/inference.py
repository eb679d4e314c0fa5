"""Runs the model over what the tasks still lack, and stores the rows chunk by chunk."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

from knowprobe.evaluation.ledger import Ledger
from knowprobe.evaluation.progress import Forecast, Reporter
from knowprobe.evaluation.schedule import Chunk, Entry, schedule
from knowprobe.models.model import Job, Model
from knowprobe.results.folder import Folder


def infer(model: Model, ledgers: Sequence[Ledger], folder: Folder, reporter: Reporter) -> Iterator[Ledger]:
    """Yields each ledger as soon as it has all its rows."""
    clock = _Clock()
    chunks = schedule(ledgers, model.load_of)
    jobs = _jobs(model, chunks, ahead=model.device.type != "cpu")
    left = Counter(entry.task for chunk in chunks for entry in chunk.entries)
    forecast = Forecast(sum(chunk.load for chunk in chunks), reporter)
    for owner, its_chunks in groupby(chunks, lambda chunk: chunk.owner):
        own = list(its_chunks)
        load = sum(chunk.load for chunk in own)
        guard = model.guard(ledgers[owner].precision, load)
        names = dict.fromkeys(ledgers[entry.task].task.name for chunk in own for entry in chunk.entries)
        with reporter.bar(", ".join(names), load) as advance:
            for chunk in own:
                model.network.on_batch = _within(chunk, advance)
                answers = next(jobs)(guard)
                forecast.add(chunk.load)
                by_task: dict[int, list[Entry]] = defaultdict(list)
                for entry in chunk.entries:
                    by_task[entry.task].append(entry)
                tables = {
                    task: ledgers[task].task.rows(
                        (entry.item, [answers[request] for request in entry.requests]) for entry in entries
                    )
                    for task, entries in by_task.items()
                }
                seconds = clock.lap()
                for task, entries in by_task.items():
                    share = sum(entry.load for entry in entries) / chunk.load if chunk.load else 0
                    ledgers[task].add(folder, tables[task], seconds * share)
                    left[task] -= len(entries)
                for task in by_task:
                    if not left[task]:
                        yield ledgers[task]


def _jobs(model: Model, chunks: Sequence[Chunk], *, ahead: bool) -> Iterator[Job]:
    """With `ahead`, the host tokenises the next chunk while the device runs this one."""

    def prepare(chunk: Chunk) -> Job:
        return model.prepare(request for entry in chunk.entries for request in entry.requests)

    if not ahead or not chunks:
        yield from map(prepare, chunks)
        return
    with ThreadPoolExecutor(max_workers=1) as host:
        coming = host.submit(prepare, chunks[0])
        for chunk in chunks[1:]:
            job, coming = coming.result(), host.submit(prepare, chunk)
            yield job
        yield coming.result()


def _within(chunk: Chunk, advance: Callable[[float], None]) -> Callable[[float], None]:
    """Moves the bar through the chunk. Scoring close calls again does not move it further."""
    left = 1.0

    def on_batch(share: float) -> None:
        nonlocal left
        advance(min(share, left) * chunk.load)
        left = max(0.0, left - share)

    return on_batch


class _Clock:
    def __init__(self) -> None:
        self._last = time.perf_counter()

    def lap(self) -> float:
        before, self._last = self._last, time.perf_counter()
        return self._last - before
