"""From the names that a user types to the tasks that runs hold."""

from collections.abc import Collection, Iterable

from knowprobe.errors import unknown
from knowprobe.results.run import Run


def chosen_tasks(runs: Iterable[Run], names: str | Iterable[str] | None) -> list[str]:
    """The named tasks of the runs, or all of them. Names come as a list or with commas between them."""
    held = list(dict.fromkeys(task for run in runs for task in run.tasks))
    if not names:
        return held
    wanted = (names if isinstance(names, str) else ",".join(names)).split(",")
    return list(
        dict.fromkeys(task for name in wanted for task in tasks_named(name.strip(), held, "these runs"))
    )


def tasks_named(name: str, held: Collection[str], where: str) -> list[str]:
    """The task of this name, or all tasks of the family."""
    if found := [task for task in held if name in (task, task.partition(".")[0])]:
        return found
    raise unknown(f"task in {where} named", name, [*held, *(task.partition(".")[0] for task in held)])
