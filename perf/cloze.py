"""Time T-REx with a masked model: knowprobe, a plain loop and transformers' fill-mask pipeline.

The peers are `plain` and `pipeline`. By default they run in fp32 on a CPU and in fp16 on a GPU, where the
plain loop runs in fp32 too, for its answers. The plain loop's batch size is 64 on a CPU and 512 on a GPU.
"""

import bench

from knowprobe.requests import BLANK

if __name__ == "__main__":
    parser = bench.comparison_parser(__doc__, "google-bert/bert-base-cased")
    arguments = parser.parse_args()
    others = ["pipeline:fp32"] if arguments.device == "cpu" else ["plain:fp16", "pipeline:fp16"]
    bench.compare(
        arguments,
        "lama.trex",
        bench.chosen_peers(parser, arguments.peers or ["plain:fp32", *others], ("plain", "pipeline")),
        lambda fact: {"around": fact.prompts[0].split(BLANK)},
        common=lambda dataset: {"words": dataset.vocabulary.words},
    )
