"""Makes a researcher's own module look like a transformers model, as far as knowprobe looks at one."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_model
from torch import Tensor, nn
from transformers import PretrainedConfig
from transformers.modeling_outputs import MaskedLMOutput

from knowprobe.errors import KnowprobeError
from knowprobe.knowledge.entities import Entities
from knowprobe.models.encoder import takes
from knowprobe.models.entity_input import EntityInput, Link

SAVED_FILE = "knowprobe_adapter.safetensors"
Links = Sequence[Sequence[Link]]


class _Config(PretrainedConfig):  # type: ignore[misc]
    model_type = "own"


class _Body(nn.Module):
    def __init__(self, adapter: nn.Module) -> None:
        super().__init__()
        self.adapter, self._segmented = adapter, takes(adapter, "token_type_ids")

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        links: Links | None = None,
    ) -> tuple[Tensor]:
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        segments = {"token_type_ids": token_type_ids} if self._segmented else {}
        states = self.adapter(input_ids, mask, links or [[] for _ in input_ids], **segments)
        if not torch.is_tensor(states) or states.ndim != 3 or states.shape[:2] != input_ids.shape:
            found = tuple(states.shape) if torch.is_tensor(states) else f"a {type(states).__name__}"
            raise KnowprobeError(
                f"The adapter has to return one tensor of [input, token, feature]. For ids of "
                f"{tuple(input_ids.shape)} it returned {found}."
            )
        return (states,)


class OwnModule(nn.Module):
    def __init__(self, adapter: Any, origin: str) -> None:
        """`origin` is what the loader was given, which a saved copy needs to be loaded again."""
        super().__init__()
        self.base_model, self._origin = _Body(adapter), origin
        self.config = _Config(max_position_embeddings=int(getattr(adapter, "max_length", 512)))

    @property
    def head(self) -> nn.Module | None:
        return getattr(self.base_model.adapter, "head", None)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def num_parameters(self) -> int:
        return sum(weight.numel() for weight in self.parameters())

    def get_output_embeddings(self) -> nn.Module | None:
        """The head's last linear layer. The engine uses it alone only if that gives the head's own logits."""
        layers = [layer for layer in self.head.modules() if isinstance(layer, nn.Linear)] if self.head else []
        return layers[-1] if layers else None

    def forward(self, **inputs: Any) -> Any:
        assert self.head is not None
        return MaskedLMOutput(logits=self.head(self.base_model(**inputs)[0]))

    def save_pretrained(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        save_model(self.base_model.adapter, str(folder / SAVED_FILE), {"origin": self._origin})


def entity_input_of(rows: Mapping[str, int] | None) -> EntityInput | None:
    """From an adapter's `entities`, whose keys are Wikidata ids or names."""
    if rows is None:
        return None
    ids = {key: row for key, row in rows.items() if re.fullmatch(r"Q\d+", key)}
    entities = Entities.of({key: row for key, row in rows.items() if key not in ids}, ids)
    return EntityInput([entities], lambda ids, mask, links: {"links": links})
