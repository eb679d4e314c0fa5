"""How scores and coverage are put into words, the same in every table and page."""

from knowprobe.results.record import SUBMITTED, TaskRecord, settings


def number(value: float, share: bool = True, *, signed: bool = False, digits: int = 2) -> str:
    """A share in percent, without the percent sign; any other score as it is, with one more digit."""
    sign = "+" if signed else ""
    return f"{100 * value:{sign}z.{digits}f}" if share else f"{value:{sign}z.{digits + 1}f}"


def coverage(result: TaskRecord) -> str:
    return f"{result.scored:,} of {result.total:,}"


def caveats(result: TaskRecord) -> list[str]:
    """What a reader has to be told wherever the task's score is shown."""
    return [
        *(["submitted: the predictions were made elsewhere"] if result.precision == SUBMITTED else []),
        *(f"partial: {reason}" for reason in result.partial),
        *(f"{count:,} not scored: {reason}" for reason, count in result.skipped.items()),
        *(f"run with {setting}" for setting in settings(result.options)),
    ]
