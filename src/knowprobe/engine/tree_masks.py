"""Makes the position ids and attention masks with which a row of a batch holds a prefix tree."""

from typing import Any

import torch
from torch import Tensor


def additive_mask(unseen: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns the mask, [row, 1, query, key], that hides a key from a query where `unseen` is true."""
    zeros = torch.zeros(unseen.shape, dtype=dtype, device=unseen.device)
    return zeros.masked_fill_(unseen, torch.finfo(dtype).min)[:, None]


def tree_inputs(depths: Tensor, config: Any, dtype: torch.dtype, past: int = 0) -> dict[str, Any]:
    """Returns position ids and 4-D masks with which each node sees only itself and its ancestors.

    Args:
        depths: Each node's depth, [row, node], with a row's nodes in depth-first order.
        config: The model's config, which says whether its layers have a sliding window or attend in chunks.
        dtype: The type in which the model computes.
        past: The number of cached tokens that precede every tree.
    """
    index = torch.arange(depths.shape[1], device=depths.device)
    # [row, query, key]: a key's subtree ends at the first later node that is no deeper.
    ends = (depths[:, :, None] <= depths[:, None, :]) & (index[:, None] > index)
    hidden = (ends.cumsum(dim=1, dtype=torch.int32) > 0) | (index[:, None] < index)
    hidden = torch.nn.functional.pad(hidden, (past, 0))
    positions = past + depths
    queries = positions[:, :, None]
    keys = torch.cat([torch.arange(past, device=depths.device).expand(len(depths), -1), positions], 1)[
        :, None
    ]

    def mask(layer_type: str) -> Tensor:
        unseen, size = hidden, sizes.get(layer_type)
        if size and layer_type == "sliding_attention":
            unseen = hidden | (keys <= queries - size)
        elif size:
            unseen = hidden | (keys // size != queries // size)
        return additive_mask(unseen, dtype)

    config = config.get_text_config()
    named = {"sliding_attention": "sliding_window", "chunked_attention": "attention_chunk_size"}
    sizes = {
        layer_type: size
        for layer_type, name in named.items()
        if isinstance(size := getattr(config, name, None), int) and 0 < size < hidden.shape[2]
    }
    layer_types = set(getattr(config, "layer_types", None) or sizes)
    if not layer_types & sizes.keys():
        return {"position_ids": positions, "attention_mask": mask("full_attention")}
    # A model whose layers differ takes a mask for each type of them.
    masks = {layer_type: mask(layer_type) for layer_type in layer_types}
    return {"position_ids": positions, "attention_mask": masks if len(masks) > 1 else masks.popitem()[1]}
