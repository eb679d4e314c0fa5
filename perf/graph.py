"""Time link prediction on a whole test set: WN18RR with the untrained bi-encoder, unless told otherwise."""

import os
import tempfile

import bench

MODEL, TASK = "sentence-transformers/all-MiniLM-L6-v2", "wn18rr.bi_untrained"

if __name__ == "__main__":
    parser = bench.parser_for(__doc__)
    parser.add_argument("--model", default=MODEL, help=f"default: {MODEL}")
    parser.add_argument("--task", default=TASK, help=f"in full. Default: {TASK}")
    parser.add_argument("--limit", type=bench.count, metavar="N", help="only N triples")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run, wall = bench.run_knowprobe(
            scratch,
            model=arguments.model,
            tasks=arguments.task,
            limit=arguments.limit,
            data_dir=arguments.data_dir,
            device=arguments.device,
        )
    result, used = run.task(arguments.task), os.times()
    print(f"{arguments.task} with {arguments.model}.\n")
    row = {
        "triples": f"{result.scored:,}",
        "time": f"{result.seconds:.1f} s",
        "whole command": f"{wall:.1f} s",
        "CPU time": f"{used.children_user + used.children_system:.1f} s",
        "peak memory": bench.gigabytes(result.peak_memory),
        "MRR": f"{result.metrics['mrr'].value:.2%}",
        "mean rank": f"{result.metrics['mean_rank'].value:,.1f}",
    }
    bench.print_table(list(row), [list(row.values())])
    bench.print_machine(run)
