"""Makes two slow parts of transformers' modules faster, without changing what they compute.

Only checkpoints that knowprobe loads itself are changed. A caller's model may have hooks on these parts.
"""

from torch import Tensor, nn
from transformers.activations import NewGELUActivation


def speed_up(module: nn.Module) -> None:
    """Fuses `gelu_new`, and lays out relative position biases as attention reads them."""
    for name, part in list(module.named_modules()):
        # GPT-2, Flan-T5 and ALBERT approximate GELU by tanh in eight operations, where torch has one kernel.
        if type(part) is NewGELUActivation:
            module.set_submodule(name, nn.GELU("tanh"))
        elif name.endswith(".relative_attention_bias") and type(part) is nn.Embedding:
            part.register_forward_hook(_heads_first)


def _heads_first(_module: nn.Module, _inputs: object, biases: Tensor) -> Tensor:
    """Returns the same biases, [query, key, head], with each head's stored together.

    T5 moves the heads to the front as a view, which the attention of every layer would otherwise copy.
    """
    return biases.movedim(-1, 0).contiguous().movedim(0, -1)
