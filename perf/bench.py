"""What the timing scripts share: running knowprobe or a peer in a process of its own, and the table.

Nothing here imports torch. On Linux a child's peak memory starts at its parent's, so the parent stays small.
"""

import argparse
import json
import os
import platform
import random
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import knowprobe
from knowprobe.config import RunConfig
from knowprobe.data.facts import Dataset, Fact
from knowprobe.models.loading.checkpoint import locate
from knowprobe.planning.plan import data_folder, requested_tasks
from knowprobe.planning.task import Task
from knowprobe.requests import BLANK

KNOWPROBE = (sys.executable, "-m", "knowprobe")


@dataclass(frozen=True)
class Timing:
    name: str
    seconds: float
    """For all the items: an estimate where only a part was timed."""
    peak_memory: int | None
    answers: dict[str, list[str]]
    """For each timed item, the spellings of its top answer."""
    versions: dict[str, str]
    batch_size: int | None = None
    wall: float | None = None
    note: str = ""


def parser_for(doc: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", help="as for `knowprobe run`")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    return parser


def comparison_parser(doc: str, model: str) -> argparse.ArgumentParser:
    parser = parser_for(doc)
    parser.add_argument("--model", default=model, help=f"default: {model}")
    parser.add_argument("--groups", metavar="P36,P19", help="only these relations")
    parser.add_argument("--limit", type=count, metavar="N", help="only N items, spread over the relations")
    parser.add_argument("--precision", type=names, default="auto", help="knowprobe's, such as auto,fp32")
    parser.add_argument("--peers", type=names, metavar="NAME:PRECISION,...", help="instead of the defaults")
    parser.add_argument("--part", type=count, metavar="N", help="time the peers on N of the items, at random")
    parser.add_argument("--seed", type=int, default=0, help="of that part")
    parser.add_argument("--batch-size", type=count, metavar="N", help="the peers', instead of their best")
    return parser


def names(text: str) -> list[str]:
    return text.split(",")


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("give a whole number from 1")
    return int(text)


def flags(options: dict[str, object] | None = None, **keywords: object) -> list[str]:
    """The command line for the keywords of `knowprobe.run`. A list repeats its option."""
    keywords["set"] = [f"{name}={value}" for name, value in (options or {}).items()]
    return [
        f"--{name.replace('_', '-')}={value}"
        for name, given in keywords.items()
        for value in (given if isinstance(given, list) else [given])
        if value is not None
    ]


def timed(*command: str | Path) -> float:
    """A command's wall time. What it prints is shown only if it fails."""
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stderr}")
    return time.perf_counter() - started


def run_knowprobe(folder: str | Path, **options: object) -> tuple[knowprobe.Run, float]:
    """`knowprobe run` into the folder: the results, and the wall time of the whole command."""
    words = flags(**options)
    print("knowprobe run", *words, file=sys.stderr)
    wall = timed(*KNOWPROBE, "run", "--quiet", "--output", folder, *words)
    return knowprobe.load(folder), wall


def compare(
    arguments: argparse.Namespace,
    task: str,
    peers: dict[str, Sequence[str]],
    inputs: Callable[[Fact], object] | None = None,
    *,
    template: int | None = None,
    python: str = sys.executable,
    common: Callable[[Dataset], dict] = lambda dataset: {},
) -> None:
    """Time knowprobe on the task, then the peers on the items that it scored, and print the table.

    `peers` has each one's precisions. A peer is given `common` once, and for each fact `inputs`, or else the
    text around the blank and the options of its request.
    """
    ours, options = [], {} if template is None else {"template": template}
    for precision in arguments.precision:
        with tempfile.TemporaryDirectory() as folder:
            run, wall = run_knowprobe(
                folder,
                **{key: vars(arguments)[key] for key in ("model", "data_dir", "groups", "limit", "device")},
                tasks=task,
                precision=precision,
                options=options,
            )
            rows = run.items(task).select(["item", "prediction", "skipped"]).to_pylist()
        answers = {row["item"]: [row["prediction"]] for row in rows if not row["skipped"]}
        if not answers:
            sys.exit(f"{arguments.model} can score none of these items. Choose more, or another model.")
        result = run.task(task)
        name = f"knowprobe, {precision}"
        ours.append(Timing(name, result.seconds, result.peak_memory, answers, run.record.versions, wall=wall))
        print(f"  {len(answers):,} items in {result.seconds} s", file=sys.stderr)

    ((_, protocol),) = requested_tasks(RunConfig(tasks=task, options=options))
    data = Task.of(protocol, protocol.read(data_folder(arguments.data_dir)))
    ids = sorted(ours[0].answers)
    random.Random(arguments.seed).shuffle(ids)

    def asked(item: str) -> dict:
        request = data.requests(item)[0]
        cue = getattr(request, "cue", "") * (run.model.family == "causal")
        return {"around": (request.prompt + cue).split(BLANK), "options": getattr(request, "options", ())}

    job = {
        "model": str(locate(arguments.model).folder),
        "family": run.model.family,
        "device": arguments.device,
        "items": [inputs(data.items[item]) if inputs else asked(item) for item in ids],
        "part": min(arguments.part or len(ids), len(ids)),
        "batch_size": arguments.batch_size,
        **common(data.dataset),
    }
    theirs = [
        _run_peer(python, job | {"peer": peer, "precision": precision}, ids)
        for peer, precisions in peers.items()
        for precision in precisions
    ]
    scope = f" of {arguments.groups.replace(',', ', ')}" if arguments.groups else ""
    print(f"{task} with {arguments.model}: {len(ids):,} items{scope}.\n")
    _print_comparison(ours, theirs)
    if job["part"] < len(ids):
        print(
            f"The peers were timed on {job['part']:,} of the items, drawn with seed {arguments.seed}. "
            "Their time is scaled to all by the tokens, padding included, that they pass through the model."
        )
    print_machine(run, *(timing.versions for timing in theirs))


def chosen_peers(
    parser: argparse.ArgumentParser, asked: Iterable[str], known: Sequence[str]
) -> dict[str, Sequence[str]]:
    peers: dict[str, list[str]] = {}
    for text in asked:
        peer, _, precision = text.partition(":")
        if peer not in known or precision not in ("fp32", "fp16", "bf16"):
            parser.error(f"'{text}' is no peer. Use {' or '.join(known)}, a colon, and fp32, fp16 or bf16.")
        peers.setdefault(peer, []).append(precision)
    return dict(peers)


def _run_peer(python: str, job: dict, ids: list[str]) -> Timing:
    def call(action: str, **changes: object) -> dict:
        with tempfile.TemporaryDirectory() as folder:
            question, answer = Path(folder, "job.json"), Path(folder, "result.json")
            question.write_text(json.dumps(job | changes), encoding="utf-8")
            # -P keeps this folder off the module path.
            timed(python, "-P", Path(__file__).with_name("peers.py"), action, question, answer)
            return json.loads(answer.read_bytes())

    name, size, note = f"{job['peer']}, {job['precision']}", job["batch_size"], ""
    print(name, file=sys.stderr)
    if not size and job["peer"] in ("plain", "generate"):
        size = 64 if job["device"] == "cpu" else 512
    if not size:
        # In a process apart, or a batch that is too large would set the peak memory.
        trials = call("tune")
        size = int(min(trials, key=trials.__getitem__))
        tried = ", ".join(f"{len(ids) / seconds:,.2f} at {size}" for size, seconds in trials.items())
        note = f"{name}, items/s by batch size in short trials: {tried}."
    result = call("time", batch_size=size)
    print(f"  {len(ids) / result['seconds']:,.2f} items/s at batch size {size}", file=sys.stderr)
    answers = dict(zip(ids[: job["part"]], result["answers"], strict=True))
    return Timing(
        name, result["seconds"], result["peak_memory"], answers, result["versions"], size, note=note
    )


def _print_comparison(ours: list[Timing], theirs: list[Timing]) -> None:
    reference = next((timing for timing in theirs if timing.name.endswith("fp32")), None)

    def agreement(timing: Timing) -> str:
        if reference is None or timing is reference:
            return ""
        same = sum(timing.answers[item][0] in spellings for item, spellings in reference.answers.items())
        return f"{same:,} of {len(reference.answers):,}"

    print_table(
        [
            *("contender", "batch", "items/s"),
            *(f"{timing.name} is" for timing in ours),
            *("peak memory", "whole command", f"top answers as {reference.name if reference else 'fp32'}"),
        ],
        [
            [
                timing.name,
                timing.batch_size or "",
                f"{len(ours[0].answers) / timing.seconds:,.2f}",
                *("" if timing is own else f"{timing.seconds / own.seconds:.2f}x" for own in ours),
                gigabytes(timing.peak_memory),
                f"{timing.wall:.1f} s" if timing.wall else "",
                agreement(timing),
            ]
            for timing in ours + theirs
        ],
    )
    print("Items/s has tokenising and leaves out loading. The peers are warmed up first; knowprobe is not.")
    for timing in theirs:
        if timing.note:
            print(timing.note)


def gigabytes(size: int | None) -> str:
    return "" if size is None else f"{size / 1e9:.2f} GB"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] + ["--:"] * (len(header) - 1), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()


def print_machine(run: knowprobe.Run, *peer_versions: dict[str, str]) -> None:
    """The hardware and every version that took part. A package shows twice if a peer had another version."""
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    device = next(iter(run.tasks.values())).device
    versions = dict.fromkeys(
        f"{package} {version}"
        for own in (run.record.versions, *peer_versions)
        for package, version in own.items()
    )
    print(
        f"Device: {device}{'' if device.endswith('CPU') else ', whose memory is shown'}. "
        f"Host: {named[1] if named else platform.machine()}, {os.cpu_count()} cores. "
        f"Python {platform.python_version()}, {', '.join(versions)}."
    )
