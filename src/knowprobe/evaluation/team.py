"""The processes that `torchrun` or `accelerate launch` started for one command.

All of them run the same code, and meet at the same calls of `gather`. One that fails says so at the next
meeting in place of its value, so none waits for it.
"""

import atexit
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from knowprobe.errors import KnowprobeError

T = TypeVar("T")
# A process may wait for another's whole training. One that dies closes its sockets, which ends the wait.
_PATIENCE = timedelta(days=7)


class Broken(KnowprobeError):
    """A process is gone, so the others can do nothing more."""


@dataclass(frozen=True)
class _Failure:
    message: str
    final: bool = False


@dataclass(eq=False)
class Team:
    """Without arguments, this process alone."""

    rank: int = 0
    size: int = 1
    group: Any = None
    _known: BaseException | None = None
    """The last error that every process has heard of."""

    @property
    def first(self) -> bool:
        """The first process alone prints, and writes the run folder."""
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every process's value, in the order of their ranks."""
        values = self._meet(value)
        for rank, found in enumerate(values):
            if isinstance(found, _Failure):
                where = f"In process {rank}: " if rank else ""
                self._known = (Broken if found.final else KnowprobeError)(where + found.message)
                raise self._known
        return values

    def from_first(self, value: T) -> T:
        return self.gather(value if self.first else None)[0]  # type: ignore[return-value]

    def agree(self, facts: Mapping[str, object]) -> None:
        """Refuse to mix the work of processes that do not see the same."""
        ours, *others = self.gather(facts)
        for rank, theirs in enumerate(others, start=1):
            if differing := [what for what in ours if theirs[what] != ours[what]]:
                raise KnowprobeError(
                    f"Processes 0 and {rank} differ in their {differing[0]}. "
                    "Give every machine the same command, files and version of knowprobe."
                )

    def rounds(self, work: Sequence[T]) -> list[Sequence[T]]:
        """The work, in parts with at most one piece for each process."""
        return [work[start : start + self.size] for start in range(0, len(work), self.size)]

    def own(self, part: Sequence[T]) -> Sequence[T]:
        """This process's piece of a round, if it has one."""
        return part[self.rank : self.rank + 1]

    @contextmanager
    def together(self) -> Iterator[None]:
        """The block ends in an error for every process or for none."""
        try:
            yield
        except Exception as error:
            if error is not self._known and not isinstance(error, Broken):
                self._known = error
                self._meet(_Failure(explain(error)))
            raise
        self.gather(None)

    @contextmanager
    def first_ahead(self) -> Iterator[None]:
        """The others find in the caches whatever the first had to download or compute."""
        if not self.first:
            self.gather(None)
        yield
        if self.first:
            self.gather(None)

    def leave(self) -> None:
        """A launcher ends all processes once one has failed, so none may exit before the first has spoken."""
        import torch.distributed as dist

        with suppress(Broken, OSError):
            sys.stdout.flush()
            self._meet(_Failure("it was stopped. Run the command again to go on.", final=True))
        dist.destroy_process_group()

    def release(self) -> None:
        """A group's threads end with its last reference. One that outlived Python would abort the process."""
        import torch.distributed as dist

        if dist.is_initialized():
            with suppress(ValueError):  # It belongs to an earlier launch.
                dist.destroy_process_group(self.group)
        self.group = None
        _joined.cache_clear()

    def _meet(self, value: Any) -> list[Any]:
        if self.size == 1:
            return [value]
        import torch.distributed as dist

        values = [None] * self.size
        try:
            dist.all_gather_object(values, value, group=self.group)
        except RuntimeError as error:
            raise Broken(
                "Another process was killed or cut off. Finished work is kept; run the command again."
            ) from error
        return values


def explain(error: Exception) -> str:
    return str(error) if isinstance(error, KnowprobeError) else f"{type(error).__name__}: {error}"


def launched(*, gloo_only: bool = False) -> Team:
    """All the processes of this launch, each of which has to call this.

    `gloo_only` is for a program that will not train with them afterwards.
    """
    dist = sys.modules.get("torch.distributed")
    if not (dist and dist.is_available() and dist.is_initialized()):
        # Some clusters set WORLD_SIZE for a whole job. Only a launcher sets LOCAL_RANK.
        if os.environ.get("WORLD_SIZE", "1") == "1" or "LOCAL_RANK" not in os.environ:
            return Team()
        import torch
        from accelerate import PartialState

        try:
            with warnings.catch_warnings(action="ignore"):
                PartialState(cpu=gloo_only or not torch.accelerator.is_available())
        except (RuntimeError, ValueError) as error:
            raise KnowprobeError(
                f"Cannot reach the other processes ({str(error).partition(chr(10))[0]}). "
                "Check the launcher's address and port, or unset WORLD_SIZE to run alone."
            ) from error
    return _joined(sys.modules["torch.distributed"].group.WORLD)


@cache
def _joined(world: Any) -> Team:
    import torch.distributed as dist

    # Only rows travel, so a group of its own on the CPU leaves a training's group and timeout alone.
    team = Team(world.rank(), world.size(), dist.new_group(backend="gloo", timeout=_PATIENCE))
    atexit.register(team.release)
    return team
