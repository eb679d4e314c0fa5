"""What a table of 5 million entities adds to a second run's time and memory, beside a table of 1,000.

The model is a tiny random ERNIE. Both runs ask the same 1,000 facts, whose subjects are spread over the
whole table. The big table takes 5 GB as text, and 2.3 GB more in knowprobe's cache.
"""

import argparse
import json
import os
import statistics
import string
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import bench
import numpy as np

import knowprobe

FACTS, WIDTH = 1000, 100


def write_model(folder: Path) -> None:
    import torch

    from knowprobe.models.keplm.networks.fusion import FusionConfig, FusionForMaskedLM

    characters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "rome", "oslo", *characters]
    pieces += [f"##{character}" for character in characters]
    sizes = {"vocab_size": len(pieces), "hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 3}
    fusion = {"entity_size": WIDTH, "entity_heads": 4, "entity_bias": True, "graph_size": 0}
    module = FusionForMaskedLM(FusionConfig(**sizes, **fusion, fusions=["sim", "mix", "norm"]))
    folder.mkdir()
    torch.save(module.state_dict(), folder / "pytorch_model.bin")
    (folder / "ernie_config.json").write_text(json.dumps(sizes))
    (folder / "vocab.txt").write_text("\n".join(pieces))


def write_table(folder: Path, count: int) -> None:
    """The same 1,000 random vectors over and over, which cost as much to read as any others."""
    vectors = np.random.default_rng(0).uniform(-1, 1, (FACTS, WIDTH))
    block = "".join("".join(f"{number:.6f}\t" for number in vector) + "\n" for vector in vectors)
    step = count // FACTS
    folder.mkdir()
    with (folder / "entity2vec.vec").open("w") as file:
        file.writelines(block for _ in range(step))
    with (folder / "entity2id.txt").open("w") as ids, (folder / "entity_map.txt").open("w") as titles:
        ids.write(f"{step * FACTS}\n")
        for row in range(step * FACTS):
            ids.write(f"Q{row}\t{row}\n")
            titles.write(f"Other {row}\tQ{row}\n" if row % step else f"Place {row // step}\tQ{row}\n")


def write_facts(file: Path) -> None:
    facts = (
        {"subject": f"Place {number}", "template": "[X] is in [Y].", "object": ("Rome", "Oslo")[number % 2]}
        for number in range(FACTS)
    )
    file.write_text("".join(f"{json.dumps(fact | {'relation': 'in'})}\n" for fact in facts))


def measured(scratch: Path, table: Path) -> tuple[float, int]:
    """A run's wall time and its peak resident memory, which includes the pages that it has mapped."""
    options = {"model": scratch / "ernie", "knowledge": table, "facts": scratch / "facts.jsonl"}
    command = [*bench.KNOWPROBE, "run", "--overwrite", *bench.flags(**options, output=scratch / "run")]
    environment = os.environ | {"KNOWPROBE_CACHE": str(scratch / "cache")}
    with tempfile.TemporaryFile() as said:
        started = time.perf_counter()
        _, status, usage = os.wait4(
            subprocess.Popen(command, stdout=said, stderr=said, env=environment).pid, 0
        )
        if status:
            said.seek(0)
            sys.exit(said.read().decode())
    return time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(scratch: Path, count: int, repeats: int) -> None:
    scratch.mkdir(parents=True, exist_ok=True)
    if not (scratch / "ernie").exists():
        # On Linux a child's peak memory starts from its parent's, so torch stays out of this process.
        with ProcessPoolExecutor(1) as other:
            other.submit(write_model, scratch / "ernie").result()
    write_facts(scratch / "facts.jsonl")
    tables = {size: scratch / f"kg_embed-{size}" for size in (FACTS, count)}
    for size, table in tables.items():
        if not table.exists():
            write_table(table, size)
    first = {size: measured(scratch, table) for size, table in tables.items()}
    later = [{size: measured(scratch, table) for size, table in tables.items()} for _ in range(repeats)]
    seconds = {size: statistics.median(runs[size][0] for runs in later) for size in tables}
    memory = {size: max(runs[size][1] for runs in later) for size in tables}
    bench.print_table(
        ["entities", "first run", "its memory", "later runs, median", "their memory"],
        [
            [
                f"{size:,}",
                f"{first[size][0]:.1f} s",
                bench.gigabytes(first[size][1]),
                f"{seconds[size]:.2f} s",
                bench.gigabytes(memory[size]),
            ]
            for size in tables
        ],
    )
    more = bench.gigabytes(memory[count] - memory[FACTS])
    print(f"The big table changes a later run by {seconds[count] - seconds[FACTS]:+.2f} s and {more}.")
    bench.print_machine(knowprobe.load(scratch / "run"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--entities", type=bench.count, default=5_000_000, metavar="N")
    parser.add_argument("--repeats", type=bench.count, default=3, metavar="N")
    parser.add_argument(
        "--folder", type=Path, help="keeps the tables and their converted form for the next call"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        measure(arguments.folder or Path(temporary), max(arguments.entities, FACTS), arguments.repeats)
