"""Time each kind of task with each family of models, by command and in Python, beside a plain loop.

The whole command and the Python call include loading the model. The last three columns leave it out.
"""

import random
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import bench
import torch
import transformers
from plain import Plain

import knowprobe

MODELS = {
    "masked": "distilbert/distilbert-base-uncased",
    "causal": "distilbert/distilgpt2",
    "seq2seq": "google-t5/t5-small",
}
SMALL = 20


@dataclass(frozen=True)
class Case:
    task: str
    loop: str
    large: int
    models: dict[str, str] = field(default_factory=lambda: MODELS)
    trains: bool = False
    """Whether it also encodes as many training items."""


CASES = [
    Case("lama.google_re", "fill", 3000),
    Case("negated.google_re", "fill", 1500),
    Case("pararel.left_to_right", "fill", 400),
    Case("commonsense_qa.zero_shot", "rank", 400),
    Case(
        "webquestions.zero_shot", "write", 300, {family: MODELS[family] for family in ("causal", "seq2seq")}
    ),
    Case("semeval2014.frozen", "encode", 400, trains=True),
    Case("fewrel.few_shot", "encode", 100),
    Case(
        "sst2.as_is", "encode", 872, {"masked": "distilbert/distilbert-base-uncased-finetuned-sst-2-english"}
    ),
    Case("squad.as_is", "encode", 100, {"masked": "distilbert/distilbert-base-cased-distilled-squad"}),
]


def measure(case: Case, family: str, arguments, scratch: Path) -> tuple[list[str], knowprobe.Run]:
    model, cells = case.models[family], []
    common = {"data_dir": arguments.data_dir, "device": arguments.device}
    for size in (SMALL, round(case.large * arguments.scale)):
        options = {"train_limit": size} if case.trains else {}
        setting = f"train_limit={size}" if case.trains else None
        _, wall = bench.run_knowprobe(
            scratch / f"a{size}", model=model, tasks=case.task, limit=size, set=setting, **common
        )
        started = time.perf_counter()
        run = knowprobe.run(
            model, case.task, limit=size, options=options, output=scratch / f"b{size}", quiet=True, **common
        )
        cells += [f"{wall:.1f} s", f"{time.perf_counter() - started:.1f} s"]
    result = run.task(case.task)
    scored = {row["item"] for row in run.items(case.task).to_pylist() if not row["skipped"]}
    lines = knowprobe.prompts(case.task, limit=size, data_dir=arguments.data_dir)
    lines = [line for line in lines if line.get("item", line["id"]) in scored]
    loop = getattr(Plain(model, family, arguments.device), case.loop)
    with torch.inference_mode():
        loop(random.Random(0).sample(lines, 4))
        started = time.perf_counter()
        loop(lines)
    plain = (time.perf_counter() - started) * (1 + case.trains)
    times = [f"{result.seconds:.1f} s", f"{plain:.1f} s", f"{plain / result.seconds:.1f}x"]
    return [f"`{case.task}`", family, *cells[:2], f"{size:,}", *cells[2:], *times], run


if __name__ == "__main__":
    parser = bench.parser_for(__doc__)
    parser.add_argument("--tasks", type=bench.names, help="only these")
    parser.add_argument("--scale", type=float, default=1, help="of the large inputs")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(
        f"| task | family | {SMALL} items: command | Python | items | command | Python "
        "| task alone | plain loop | ratio |"
    )
    print("|---|---|" + "--:|" * 8)
    for case in (case for case in CASES if case.task in (arguments.tasks or [case.task])):
        for family in case.models:
            with tempfile.TemporaryDirectory() as scratch:
                cells, run = measure(case, family, arguments, Path(scratch))
            print("|", " | ".join(cells), "|", flush=True)
    print()
    bench.print_machine(run)
