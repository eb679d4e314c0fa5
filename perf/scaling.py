"""How time and memory grow with the number of statements: bear.big, template 0, with a tiny random model.

The model costs so little that the rest shows. Its tokenizer spells most words by the letter, and a masked
model reads a statement once for each token, so the default sizes for that family are small.
"""

import multiprocessing
import sys
import tempfile
from pathlib import Path

import bench
import pyarrow.compute as pc

TASK = "bear.big"
ARCHITECTURES = {"causal": "gpt2", "masked": "bert"}
SIZES = {"causal": "1000,4000,all", "masked": "20,40,80"}


def make_model(folder: Path, family: str) -> None:
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    from support.tiny import save_tiny

    save_tiny(folder, ARCHITECTURES[family])


def sizes(text: str) -> list[int | None]:
    return [None if size == "all" else bench.count(size) for size in bench.names(text)]


if __name__ == "__main__":
    parser = bench.parser_for(__doc__)
    parser.add_argument("--family", choices=ARCHITECTURES, default="causal")
    parser.add_argument("--sizes", type=sizes, metavar="N,N,all", help="numbers of items")
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "tiny")
        # torch stays out of this process, whose memory would count towards its children's.
        with multiprocessing.Pool(1) as pool:
            pool.apply(make_model, (model, arguments.family))
        for index, size in enumerate(arguments.sizes or sizes(SIZES[arguments.family])):
            run, wall = bench.run_knowprobe(
                Path(scratch, str(index)),
                model=model,
                tasks=TASK,
                options={"template": 0},
                limit=size,
                data_dir=arguments.data_dir,
                device=arguments.device,
                precision=arguments.precision,
            )
            result = run.task(TASK)
            statements = pc.sum(pc.list_value_length(run.rows(TASK, ["scores"])["scores"])).as_py()
            rows.append(
                [
                    f"{result.scored:,}",
                    f"{statements:,}",
                    f"{result.seconds:.1f} s",
                    f"{result.seconds / statements * 1e6:,.1f} µs",
                    bench.gigabytes(result.peak_memory),
                    f"{wall:.1f} s",
                ]
            )
            print(" ", *rows[-1], sep="  ", file=sys.stderr)
    print(f"{TASK}, template 0, with a tiny {arguments.family} model, in precision {arguments.precision}.\n")
    bench.print_table(["items", "statements", "time", "per statement", "peak memory", "whole command"], rows)
    bench.print_machine(run)
