"""From the user's names and options to tasks with their data. No model under test is loaded for this."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from knowprobe.catalog.lookup import resolve, split_names
from knowprobe.data.facts import Dataset
from knowprobe.errors import KnowprobeError, Unavailable, unknown
from knowprobe.evaluation.progress import Reporter
from knowprobe.evaluation.protocol import Protocol, protocols
from knowprobe.evaluation.task import Task
from knowprobe.evaluation.uhn import without_helpful_names
from knowprobe.results.record import Subset
from knowprobe.results.run import Run


@dataclass
class Plan:
    """The tasks of one command."""

    protocols: list[Protocol]
    named: list[str]
    reporter: Reporter
    unavailable: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        tasks: str | Iterable[str] | None,
        options: Mapping[str, Any],
        seed: int | None,
        reporter: Reporter,
        *,
        facts: str | PathLike[str] | None = None,
        baseline: str | PathLike[str] | Run | None = None,
    ) -> "Plan":
        named = split_names("starter" if tasks is None else tasks)
        return cls(protocols(resolve(named), options, seed), named, reporter)

    def give_up(self, reasons: Mapping[str, str]) -> None:
        """Refuse a task that was named in full. One that came with its family is noted, and the rest run."""
        self.unavailable |= reasons
        for task, reason in reasons.items():
            if task in self.named or len(self.unavailable) == len(self.protocols):
                raise Unavailable(f"Cannot run {task}: {reason}.")
        for task, reason in reasons.items():
            self.reporter.note(f"Leaving out {task}: {reason}.")

    def tasks(self, data_dir: Path | None, subset: Subset, device: str | None) -> list[tuple[Task, Subset]]:
        """Each task that can be run, with the part of the subset that concerns it."""
        datasets = [(protocol, protocol.read(data_dir)) for protocol in self.protocols]
        groups = [{fact.group for fact in dataset.facts} for _, dataset in datasets]
        for group in subset.groups or ():
            if not any(group in own for own in groups):
                raise unknown("group", group, sorted(set().union(*groups)))
        tasks, empty = [], {}
        for (protocol, dataset), own in zip(datasets, groups, strict=True):
            name = protocol.definition.name
            chosen = subset.groups and tuple(sorted(own & set(subset.groups)))
            if own and chosen == ():
                if name in self.named:
                    raise KnowprobeError(f"{name} has none of the groups {', '.join(subset.groups or ())}.")
                self.protocols.remove(protocol)
                continue
            task = make_task(protocol, dataset, self.reporter, device)
            part = Subset(limit=subset.limit, groups=chosen)
            if task.select(Subset(groups=chosen)):
                tasks.append((task, part))
            else:
                empty[name] = "its data has no usable item"
        self.give_up(empty)
        return tasks


def make_task(protocol: Protocol, dataset: Dataset, reporter: Reporter, device: str | None = None) -> Task:
    if protocol.definition.filter == "uhn":
        dataset = without_helpful_names(dataset, reporter, device)
    return Task.of(protocol, dataset)


def data_folder(given: str | PathLike[str] | None) -> Path | None:
    """The user's own data folder, if there is one."""
    folder = given or os.environ.get("KNOWPROBE_DATA")
    return Path(folder).expanduser() if folder else None
