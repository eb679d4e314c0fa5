"""Accounts for a checkpoint's weights: none may be left random, and none be dropped."""

import re
from collections.abc import Collection
from typing import Any

from knowprobe.engine.network import Family
from knowprobe.errors import KnowprobeError

# Heads of other pretraining objectives, and constants that old versions of transformers saved.
HARMLESS = re.compile(
    r"(^|\.)(pooler|seq_relationship|sop_classifier)\."
    r"|\.(position_ids|token_type_ids|inv_freq|masked_bias|attn\.bias|attention\.bias)$"
)


def body_weights(module: Any, family: Family) -> set[str]:
    """The names of the weights that encode a text."""
    body = module.get_encoder() if family == "seq2seq" else module.base_model
    needed = {id(tensor) for tensor in body.state_dict(keep_vars=True).values()}
    return {name for name, tensor in module.state_dict(keep_vars=True).items() if id(tensor) in needed}


def check_weights(model: str, consumer: str, missing: Collection[str], unused: Collection[str]) -> None:
    if missing:
        raise KnowprobeError(
            f"{model} lacks weights that {consumer} needs, or has them in another shape: "
            f"{some_of(missing)}. They would be random. Check that config.json belongs to these weights."
        )
    if unused := [name for name in unused if not HARMLESS.search(name)]:
        raise KnowprobeError(
            f"{model} has weights that {consumer} would drop: {some_of(unused)}. "
            "The scores would be another model's. If they play no part, save the checkpoint without them."
        )


def some_of(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
