"""Cuts the work of all tasks into chunks, in which items that share a prompt lie together."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from knowprobe.evaluation.ledger import Ledger
from knowprobe.evaluation.planning.task import Task
from knowprobe.models.model import Model
from knowprobe.requests import Fill, Request, Score

# A prompt, and what else the network sees of a request.
_Input = tuple[str, *tuple[object, ...]]


@dataclass(frozen=True, slots=True)
class Entry:
    task: int
    item: str
    load: float
    """Of the requests that no earlier entry makes."""


@dataclass
class Chunk:
    owner: int
    """The first task that asks for these prompts. Later tasks that share them come along."""
    entries: list[Entry] = field(default_factory=list)
    load: float = 0.0


def requests_of(task: Task, item: str, model: Model) -> tuple[Request, ...]:
    """With the entities or the knowledge that this model gets."""
    return tuple(model.informer.request(request, task.items[item]) for request in task.requests(item))


def schedule(ledgers: Sequence[Ledger], model: Model) -> list[Chunk]:
    """Entries keep no requests, which would outweigh them. They are made again for each chunk."""
    bundles: dict[_Input, list[Entry]] = {}  # Every input so far, with the entries that begin with it.
    for index, ledger in enumerate(ledgers):
        for item in ledger.missing:
            requests, load = requests_of(ledger.task, item, model), 0.0
            for request in requests:
                if (key := _input(request)) not in bundles:
                    bundles[key] = []
                    load += model.load_of(request)
            bundles[_input(requests[0])].append(Entry(index, item, load))

    def place(key: _Input) -> tuple[int, int, str, str]:
        first = bundles[key][0]
        # A long prompt would widen the arrays of all the others. Within a group, prefixes are shared.
        group = ledgers[first.task].task.items[first.item].group
        return first.task, (len(key[0]) // 512).bit_length(), group, key[0]

    return list(_cut(bundles.pop(key) for key in sorted(filter(bundles.get, bundles), key=place)))


def _input(request: Request) -> _Input:
    """What has to be equal for two requests to need one pass of the network."""
    if isinstance(request, Fill):
        return (request.prompt,)
    return (
        (request.prompt, request.options, request.scope)
        if isinstance(request, Score)
        else (request.prompt, request)
    )


def _cut(bundles: Iterable[list[Entry]]) -> Iterator[Chunk]:
    chunk, room = None, 0.0
    for bundle in bundles:
        if chunk is None or chunk.owner != bundle[0].task or chunk.load >= room:
            # A task's first chunk is short, for an early estimate of the time and of half precision's error.
            room = 1.0 if chunk and chunk.owner == bundle[0].task else 0.2
            if chunk:
                yield chunk
            chunk = Chunk(bundle[0].task)
        chunk.entries += bundle
        chunk.load += sum(entry.load for entry in bundle)
    if chunk:
        yield chunk
