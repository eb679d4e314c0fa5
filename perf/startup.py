"""The wall time of short commands, and what LAMA-UHN adds to LAMA once its verdicts are cached.

Downloads and verdicts are fetched first, untimed. With --groups, reading UHN's data costs as much as in a
full run while the model does less, so the share that UHN adds is higher than in a full run.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import bench

import knowprobe
from knowprobe.models.loading.checkpoint import locate

HEADER = ["command", "median", "fastest", "slowest", "runs"]


def row(command: str, seconds: list[float]) -> list[object]:
    return [command, *(f"{of(seconds):.2f} s" for of in (statistics.median, min, max)), len(seconds)]


def short_commands(arguments: argparse.Namespace, scratch: Path) -> knowprobe.Run:
    repeats = range(arguments.repeats or 5)
    rows = [
        row(f"`{word}`", [bench.timed(*bench.KNOWPROBE, word) for _ in repeats])
        for word in ("--help", "tasks")
    ]
    model = arguments.model or "distilbert/distilbert-base-uncased"
    locate(model)
    options = {"model": model, "tasks": "starter", "device": arguments.device, "limit": arguments.limit}
    run, first = bench.run_knowprobe(scratch / "starter", **options)
    again = [bench.run_knowprobe(scratch / "starter", **options)[1] for _ in repeats]
    rows += [row("`run --tasks starter`", [first]), row("the same, already stored", again)]
    print(f"Short commands, with {model}.\n")
    bench.print_table(HEADER, rows)
    return run


def cost_of_uhn(arguments: argparse.Namespace, scratch: Path) -> knowprobe.Run:
    model = arguments.model or "google-bert/bert-base-cased"
    options = {"model": model, "device": arguments.device, "data_dir": arguments.data_dir}
    bench.run_knowprobe(scratch / "verdicts", tasks="lama_uhn", limit=1, **options)
    walls = {"lama": [], "lama,lama_uhn": []}
    own = {tasks: [] for tasks in walls}
    for repeat in range(arguments.repeats or 1):
        for tasks in sorted(walls, reverse=repeat % 2 == 1):
            run, wall = bench.run_knowprobe(
                scratch / f"{tasks}-{repeat}",
                tasks=tasks,
                groups=arguments.groups,
                limit=arguments.limit,
                **options,
            )
            walls[tasks].append(wall)
            own[tasks].append(sum(result.seconds for result in run.tasks.values()))
    scope = f", on {arguments.groups.replace(',', ', ')}" if arguments.groups else ""
    print(f"LAMA with and without UHN, with {model}{scope}.\n")
    bench.print_table(
        [*HEADER, "median without loading"],
        [
            [*row(f"`run --tasks {tasks}`", walls[tasks]), f"{statistics.median(own[tasks]):.2f} s"]
            for tasks in walls
        ],
    )
    for name, seconds in (("the whole command", walls), ("the time without loading", own)):
        alone, both = map(statistics.median, seconds.values())
        print(f"UHN changes {name} by {both - alone:+.2f} s ({both / alone - 1:+.1%}).")
    return run


if __name__ == "__main__":
    measures = {"commands": short_commands, "uhn": cost_of_uhn}
    parser = bench.parser_for(__doc__)
    parser.add_argument("what", choices=measures)
    parser.add_argument("--model", help="default: distilbert-base-uncased; for uhn, bert-base-cased")
    parser.add_argument("--groups", metavar="P36,P19", help="for uhn: only these relations")
    parser.add_argument(
        "--limit", type=bench.count, metavar="N", help="to try the script; the times mean little"
    )
    parser.add_argument("--repeats", type=bench.count, metavar="N", help="default: 5; for uhn, 1")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run = measures[arguments.what](arguments, Path(scratch))
    if arguments.limit:
        print(f"Each task was limited to {arguments.limit:,} items.")
    bench.print_machine(run)
