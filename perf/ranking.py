"""Time BEAR, template 0: knowprobe, lm-eval (causal models only) and lm-pub-quiz.

The peers are `lm-eval` and `lm-pub-quiz`. By default they run in fp32 on a CPU and in bf16 on a GPU, where
the first runs in fp32 too, for its answers. For a causal model choose whole relations with --groups: their
statements share prefixes, as in a full run, and --limit takes a few from each.
"""

import shutil

import bench

from knowprobe.models.loading.checkpoint import locate
from knowprobe.requests import BLANK


def is_causal(model: str) -> bool:
    """lm-eval has no scoring for masked models."""
    return not any("Masked" in name for name in locate(model).config.get("architectures", ()))


if __name__ == "__main__":
    parser = bench.comparison_parser(__doc__, "openai-community/gpt2")
    parser.add_argument(
        "--peers-python", required=True, help="of an environment that has peers.txt installed"
    )
    arguments = parser.parse_args()
    if not shutil.which(arguments.peers_python):
        parser.error(
            f"{arguments.peers_python} is not a program. perf/README.md says how to set up the peers."
        )
    able = ("lm-eval", "lm-pub-quiz") if is_causal(arguments.model) else ("lm-pub-quiz",)
    if arguments.device == "cpu":
        default = [f"{peer}:fp32" for peer in able]
    else:
        default = [f"{able[0]}:fp32", *(f"{peer}:bf16" for peer in able)]
    bench.compare(
        arguments,
        "bear.small",
        bench.chosen_peers(parser, arguments.peers or default, able),
        lambda fact: {"around": fact.prompts[0].split(BLANK), "options": fact.options},
        template=0,
        python=arguments.peers_python,
    )
