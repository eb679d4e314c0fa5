"""Time each kind of task by command and in Python, on a few items and on many, beside a plain loop in fp32.

The command and the Python call include loading the model. The last three columns leave it out.
"""

import argparse
import random
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import bench
import torch
import transformers
from plain import Plain

import knowprobe

MASKED, CAUSAL = {"masked": "distilbert/distilbert-base-uncased"}, {"causal": "distilbert/distilgpt2"}
SEQ2SEQ, FLAN = {"seq2seq": "google-t5/t5-small"}, {"seq2seq": "google/flan-t5-small"}
CHAT = {"causal": "HuggingFaceTB/SmolLM2-135M-Instruct"}
SMALL = 10
TEMPLATES = "relation,template\n" + "".join(
    f"P36,{it}\n"
    for it in ("The capital city of [X] is [Y].", "[Y] is the capital of [X].", "[X]'s capital is [Y].")
)


@dataclass(frozen=True)
class Case:
    task: str
    loop: str
    """The method of `Plain` that does the same work."""
    large: int
    models: dict[str, str] = field(default_factory=lambda: MASKED | CAUSAL | SEQ2SEQ)
    options: dict[str, object] = field(default_factory=dict)
    asking: dict[str, object] = field(default_factory=dict)
    """Further keywords that choose the items, such as `facts`."""
    trains: bool = False
    """Whether it also encodes as many training items."""
    part: float = 1
    """The plain loop is timed on this seeded share of the prompts. That suits only long prompts."""
    release: dict[str, object] = field(default_factory=dict)
    """Keywords such as `model` and `knowledge`, where knowprobe has another model than the plain loop."""
    lines: Callable[[set[str]], list[dict]] | None = None
    """Makes the plain loop's inputs from the items' ids, where `knowprobe.prompts` does not have them."""


def cases(scratch: Path) -> list[Case]:
    (templates := scratch / "templates.csv").write_text(TEMPLATES, encoding="utf-8")
    starter = {"facts": str(files("knowprobe.probes") / "starter/facts.jsonl")}
    chat = {"mode": "generate", "system": "You are a quiz champion.", "shots": 2, "most_tokens": 16}
    return [
        Case("lama.google_re", "fill", 3000),
        Case("negated.google_re", "fill", 1500),
        Case("misprimed.random", "fill", 1500, MASKED),
        Case("pararel.left_to_right", "fill", 400),
        Case("bias.cases", "fill", 150, MASKED),
        Case("bias.contexts", "fill", 150, MASKED),
        Case("lama.trex", "fill", 700, MASKED, {"templates": str(templates)}, {"groups": "P36"}),
        Case("lama.trex", "fill", 500, CAUSAL, {"shots": 3}),
        Case("templama.ranked", "rank", 150, CAUSAL),
        Case("templama.written", "write", 300, FLAN),
        Case("popqa.sample", "write", 300, FLAN),
        Case(
            "bmlama.lang17",
            "rank",
            40,
            {"masked": "google-bert/bert-base-multilingual-cased"},
            {"languages": "en,fr,es"},
        ),
        Case("counterfact.in_weights", "rank", 80, CAUSAL),
        Case("conceptnet.ranked", "rank", 200, CAUSAL),
        Case("commonsense_qa.zero_shot", "rank", 400),
        Case("openbookqa.zero_shot", "rank", 300, CAUSAL),
        Case("copa.zero_shot", "rank", 100, CAUSAL),
        Case("truthfulqa.mc1", "rank", 200, CAUSAL, part=0.07),
        Case("mmlu.letters", "choose", 57, FLAN),
        Case("webquestions.zero_shot", "write", 300, CAUSAL | SEQ2SEQ),
        Case("simpleqa.zero_shot", "write", 64, CHAT, {"most_tokens": 32}),
        Case("commonsense_qa.zero_shot", "write", 64, CHAT, {"mode": "letters", "most_tokens": 8}),
        Case("custom.facts", "write", 64, CHAT, chat, starter),
        Case("open_entity.frozen", "encode", 300, MASKED, trains=True),
        Case("semeval2014.frozen", "encode", 400, trains=True),
        Case("meld.frozen", "encode", 200, MASKED, trains=True),
        Case("fewrel.few_shot", "encode", 100),
        Case(
            "sst2.as_is",
            "encode",
            872,
            {"masked": "distilbert/distilbert-base-uncased-finetuned-sst-2-english"},
        ),
        Case("squad.as_is", "encode", 100, {"masked": "distilbert/distilbert-base-cased-distilled-squad"}),
    ]


def measure(case: Case, family: str, arguments: argparse.Namespace) -> tuple[list[str], knowprobe.Run]:
    """Return the case's row of the table, and its last run."""
    cells, task = [], None if "facts" in case.asking else case.task
    asking = {"data_dir": arguments.data_dir, **case.asking}
    with tempfile.TemporaryDirectory() as scratch:
        for size in (SMALL, round(case.large * arguments.scale)):
            options = case.options | ({"train_limit": max(size, 50)} if case.trains else {})
            keywords = {"model": case.models[family], "tasks": task, "device": arguments.device}
            keywords |= {"limit": size, "options": options, **asking, **case.release}
            _, wall = bench.run_knowprobe(Path(scratch, f"command{size}"), **keywords)
            started = time.perf_counter()
            run = knowprobe.run(output=Path(scratch, f"python{size}"), quiet=True, **keywords)
            cells += [f"{wall:.1f} s", f"{time.perf_counter() - started:.1f} s"]
        scored = {row["item"] for row in run.items(case.task).to_pylist() if not row["skipped"]}
    if case.lines:
        lines = case.lines(scored)
    else:
        asked = knowprobe.prompts(task, limit=size, options=case.options, **asking)
        lines = [line for line in asked if line.get("item", line["id"]) in scored]
    plain = time_plain(case, family, arguments.device, lines) * (1 + case.trains)
    own = run.task(case.task).seconds
    times = [f"{own:.1f} s", f"{plain:.1f} s", f"{plain / own:.1f}x"]
    shown = [name for name in ("templates", "shots", "mode") if name in case.options]
    label = ", ".join([f"`{case.task}`", *shown])
    return [label, run.model.name.rpartition("/")[2], *cells[:2], f"{size:,}", *cells[2:], *times], run


@torch.inference_mode()
def time_plain(case: Case, family: str, device: str, lines: list[dict]) -> float:
    """Return the plain loop's seconds for all the lines, after a warm-up."""
    loop = getattr(Plain(case.models[family], family, device, case.options.get("most_tokens", 32)), case.loop)
    part = random.Random(0).sample(lines, round(case.part * len(lines)))
    loop(part[:2])
    started = time.perf_counter()
    loop(part)
    return (time.perf_counter() - started) * len(lines) / len(part)


def main(doc: str, cases: Callable[[Path], Iterable[Case]]) -> None:
    """Print the table for the cases that the command line chooses. `cases` may write to the given folder."""
    parser = bench.parser_for(doc)
    parser.add_argument("--tasks", type=bench.names, help="only these")
    parser.add_argument("--families", type=bench.names, metavar="masked,causal", help="only these")
    parser.add_argument("--scale", type=float, default=1, help="of the large inputs")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(
        f"| task | model | {SMALL} items: command | Python | items | command | Python "
        "| task alone | plain loop | ratio |"
    )
    print("|---|---|" + "--:|" * 8)
    with tempfile.TemporaryDirectory() as scratch:
        for case in cases(Path(scratch)):
            for family in case.models:
                if case.task in (arguments.tasks or [case.task]) and family in (
                    arguments.families or [family]
                ):
                    cells, run = measure(case, family, arguments)
                    print("|", " | ".join(cells), "|", flush=True)
    print()
    bench.print_machine(run)


if __name__ == "__main__":
    main(__doc__, cases)
