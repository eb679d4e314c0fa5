"""Loads a checkpoint, and refuses one that would give plausible but wrong scores."""

import math
from functools import partial
from typing import Any

import transformers
from tokenizers import processors

from knowprobe.engine.devices import choose_device
from knowprobe.engine.network import Family
from knowprobe.errors import KnowprobeError
from knowprobe.models.library_errors import load_errors, quiet
from knowprobe.models.loading.adapters import apply_adapter
from knowprobe.models.loading.checkpoint import HEAD_FILE, Checkpoint
from knowprobe.models.loading.gguf_file import load_gguf
from knowprobe.models.loading.hub_kernels import choose_builtin_kernels, without_hub_kernels
from knowprobe.models.loading.speedups import speed_up
from knowprobe.models.loading.weights import family_of, load_module
from knowprobe.models.model import Model


def load_model(
    checkpoint: Checkpoint,
    *,
    device: str | None = None,
    batch_size: int | None = None,
    trust_remote_code: bool = False,
) -> Model:
    """Loads a checkpoint that `locate` has found.

    Args:
        checkpoint: The files to load.
        device: A torch device, "auto" for all GPUs, or None for a GPU if there is one.
        batch_size: The inputs in a batch, or None to fill batches to a token budget.
        trust_remote_code: Whether the checkpoint's own Python code may run.
    """
    place, base, release = choose_device(device), checkpoint.base or checkpoint, checkpoint.release
    model_class = release.model_class if release and release.model_class else Model
    with quiet(), without_hub_kernels():
        if release and release.load:
            with load_errors(checkpoint.name):
                loaded = release.load()
                module = loaded.module.to(choose_device(None if device == "auto" else device))
            family, model_class = _family(module.config, base.name), partial(model_class, **loaded.parts)
            tokenizer, headless = _patched(loaded.tokenizer), loaded.headless
        elif base.is_gguf:
            (module, tokenizer, family), headless = load_gguf(base.weights[0], base.name, place), None
        else:
            with load_errors(base.folder / "config.json"):
                config = _config(base, trust_remote_code)
            family = family_of(config, base.name)
            tokenizer = _tokenizer(checkpoint if checkpoint.has_tokenizer else base, trust_remote_code)
            module, headless = load_module(base, config, family, place, trust_remote_code)
        speed_up(module)
        adapter = apply_adapter(module, checkpoint, tokenizer) if checkpoint.base else None
        source = tokenizer.name_or_path or checkpoint.folder
        check_vocabulary(tokenizer, module, f"the tokenizer in {source}", checkpoint.weights[0].name)
        with load_errors(checkpoint.name):
            head_file = checkpoint.folder / HEAD_FILE
            model: Model = model_class(
                module.eval(),
                tokenizer,
                family,
                batch_size,
                base.stays_quantised,
                headless,
                adapter,
                head_file if head_file.exists() and not base.is_gguf else None,
                release.entity_input(module) if release and release.entity_input else None,
            )
    return model


def _family(config: Any, name: str) -> Family:
    """Returns the family of a release's module, whose model type transformers may not have."""
    if _is_stock(config):
        return family_of(config, name)
    return "seq2seq" if config.is_encoder_decoder else "masked"


def _is_stock(config: Any) -> bool:
    """True if transformers itself has the config's model type."""
    return config.model_type in transformers.CONFIG_MAPPING


def _config(checkpoint: Checkpoint, trusted: bool) -> Any:
    stock = checkpoint.config.get("model_type") in transformers.CONFIG_MAPPING
    named = checkpoint.config.get("architectures") or ()
    # Remote code may reuse a stock model's type and weights, and still compute something else.
    own_class = not stock or not all(hasattr(transformers, name) for name in named)
    if "auto_map" in checkpoint.config and own_class and not trusted:
        raise KnowprobeError(
            f"{checkpoint.name} has Python code of its own. Read it, then pass --trust-remote-code."
        )
    if "model_type" not in checkpoint.config and "auto_map" not in checkpoint.config:
        raise KnowprobeError(
            f"{checkpoint.folder / 'config.json'} names no model type. "
            'For a plain BERT, add "model_type": "bert".'
        )
    config = transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=trusted)
    choose_builtin_kernels(config)
    # torch cannot build an embedding table whose padding index lies beyond its rows.
    text = config.get_text_config()
    if (getattr(text, "pad_token_id", None) or 0) >= (getattr(text, "vocab_size", None) or math.inf):
        text.pad_token_id = None
    return config


def _tokenizer(checkpoint: Checkpoint, trusted: bool) -> Any:
    # Without its files, transformers would make an empty tokenizer and say nothing.
    if not checkpoint.has_tokenizer:
        raise KnowprobeError(
            f"{checkpoint.folder} has no tokenizer.json or vocabulary file. Save the tokenizer there."
        )
    with load_errors(f"the tokenizer in {checkpoint.folder}"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=trusted)
    return _patched(tokenizer)


def _patched(tokenizer: Any) -> Any:
    """Returns the tokenizer with the settings corrected that make LUKE's unfit for plain text."""
    if getattr(tokenizer, "task", None):  # A fine-tuned LUKE's tokenizer would mark mentions itself.
        tokenizer.task = None
    if hasattr(tokenizer, "entity_vocab"):  # In transformers 5.17, LUKE's leaves <s> and </s> off plain text.
        ends = ((tokenizer.sep_token, tokenizer.sep_token_id), (tokenizer.cls_token, tokenizer.cls_token_id))
        tokenizer.backend_tokenizer.post_processor = processors.RobertaProcessing(*ends)
        # It would not save entities that it has read from a file.
        tokenizer.init_kwargs["entity_vocab"] = tokenizer.entity_vocab
    return tokenizer


def check_vocabulary(tokenizer: Any, module: Any, tokenizer_name: str, weights_name: str) -> None:
    """Refuses a tokenizer that can produce ids beyond the module's embedding table."""
    rows = module.get_input_embeddings().weight.shape[0]
    # Some releases list special tokens that the model has no row for. Text never becomes those.
    idle = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
    # The last character is in hardly any vocabulary, so it shows whether text can become the unknown token.
    idle -= set(tokenizer("a \N{EGYPTIAN HIEROGLYPH A001}")["input_ids"])
    if type(module.config) in transformers.MODEL_FOR_MASKED_LM_MAPPING or not _is_stock(module.config):
        idle.discard(tokenizer.mask_token_id)
    if (largest := max(set(tokenizer.get_vocab().values()) - idle, default=0)) >= rows:
        raise KnowprobeError(
            f"There are {largest + 1:,} ids in {tokenizer_name}, but the embedding table in "
            f"{weights_name} has {rows:,} rows. Use the model's own tokenizer."
        )
