"""A model that the caller has loaded. It is scored where and as it is, and left as it was."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers

from knowprobe.errors import KnowprobeError
from knowprobe.hashing import digest
from knowprobe.models.loading import check_vocabulary, family_of
from knowprobe.models.model import Model


class InMemory:
    """It says of itself what a `Checkpoint` does."""

    revision = folder = None

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._adapter = model if hasattr(model, "get_base_model") else None
        self._module, self._tokenizer = model.get_base_model() if self._adapter else model, tokenizer
        if not isinstance(self._module, transformers.PreTrainedModel) or tokenizer is None:
            raise KnowprobeError("Give a Hub id, a folder, or a transformers model together with tokenizer=.")
        config = self._module.config
        self.name: str = Path(config.name_or_path).name or type(self._module).__name__
        settings = config.to_dict().get("quantization_config")
        self.quantization: str | None = str(settings.get("quant_method")) if settings else None

    @cached_property
    def fingerprint(self) -> str:
        weights = hashlib.sha256()
        for name, tensor in self._module.state_dict().items():
            if tensor.is_meta:
                raise KnowprobeError("Some of the model's weights are offloaded. Give its folder or Hub id.")
            weights.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
            weights.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
        tokenizer = self._tokenizer
        rules = (
            json.loads(tokenizer.backend_tokenizer.to_str())
            if hasattr(tokenizer, "backend_tokenizer")
            else {}
        )
        # Each call of a tokenizer sets these two.
        rules |= {"truncation": None, "padding": None}
        config = self._module.config.to_json_string(use_diff=False).replace(self._module.name_or_path, "")
        # An adapter's scale, and whether it is switched on, are in no tensor.
        adapters = [
            (str(layer.scaling), layer.active_adapters, layer.disable_adapters)
            for layer in self._module.modules()
            if hasattr(layer, "disable_adapters") and hasattr(layer, "scaling")
        ]
        return digest(
            weights.hexdigest(),
            config,
            adapters,
            rules,
            tokenizer.get_vocab(),
            tokenizer.special_tokens_map,
            tokenizer.chat_template,
        )

    @contextmanager
    def opened(self, batch_size: int | None) -> Iterator[Model]:
        module = self._module
        check_vocabulary(self._tokenizer, module, "the tokenizer", "the model")
        predicts = module.get_output_embeddings() is not None
        headless = None if predicts else f"{type(module).__name__} has no head that predicts words"
        modes = {part: part.training for part in module.modules()}
        try:
            family = family_of(module.config, self.name)
            yield Model(
                module.eval(),
                self._tokenizer,
                family,
                batch_size,
                bool(self.quantization),
                headless,
                self._adapter,
            )
        finally:
            for part, training in modes.items():
                part.training = training
