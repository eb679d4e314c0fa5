"""Loads a checkpoint, and refuses one that would give plausible but wrong scores."""

import copy
import re
from collections.abc import Collection
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
import transformers
from accelerate import init_empty_weights
from transformers.modeling_utils import load_state_dict
from transformers.models.auto import modeling_auto

from knowprobe.engine.arithmetic import HALVES
from knowprobe.engine.devices import choose_device
from knowprobe.engine.network import Family
from knowprobe.errors import KnowprobeError
from knowprobe.models.checkpoint import HEAD_FILE, Checkpoint
from knowprobe.models.libraries import quiet, refusing
from knowprobe.models.model import Model

_AUTO_CLASSES: dict[Family, str] = {
    "masked": "AutoModelForMaskedLM",
    "causal": "AutoModelForCausalLM",
    "seq2seq": "AutoModelForSeq2SeqLM",
}
_TUNED = re.compile(r"For(\w+Classification|MultipleChoice|QuestionAnswering)$")
# Heads of other pretraining objectives, and constants that old versions of transformers saved.
_HARMLESS = re.compile(
    r"(^|\.)(pooler|seq_relationship|sop_classifier)\."
    r"|\.(position_ids|token_type_ids|inv_freq|masked_bias|attn\.bias|attention\.bias)$"
)


def load_model(
    checkpoint: Checkpoint,
    *,
    device: str | None = None,
    batch_size: int | None = None,
    trust_remote_code: bool = False,
) -> Model:
    place, base = choose_device(device), checkpoint.base or checkpoint
    with quiet():
        with refusing(base.folder / "config.json"):
            config = _config(base, trust_remote_code)
        family = _family(config, base)
        tokenizer = _tokenizer(checkpoint if checkpoint.has_tokenizer else base, trust_remote_code)
        module, headless = _module(base, config, family, place, trust_remote_code)
        adapter = _adapt(module, checkpoint) if checkpoint.base else None
        _check_vocabulary(tokenizer, module, checkpoint)
        with refusing(checkpoint.name):
            head_file = checkpoint.folder / HEAD_FILE
            return Model(
                module.eval(),
                tokenizer,
                family,
                batch_size,
                bool(base.quantization),
                headless,
                adapter,
                head_file if head_file.exists() else None,
            )


def _config(checkpoint: Checkpoint, trusted: bool) -> Any:
    stock = checkpoint.config.get("model_type") in transformers.CONFIG_MAPPING
    named = checkpoint.config.get("architectures") or ()
    # Remote code may reuse a stock model's type and weights, and still compute something else.
    own_class = not stock or not all(hasattr(transformers, name) for name in named)
    if "auto_map" in checkpoint.config and own_class and not trusted:
        raise KnowprobeError(
            f"{checkpoint.name} has Python code of its own. Read it, then pass --trust-remote-code."
        )
    return transformers.AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=trusted)


def _family(config: Any, checkpoint: Checkpoint) -> Family:
    def has(family: Family, mapping: Collection[str]) -> bool:
        return config.model_type in mapping or _AUTO_CLASSES[family] in checkpoint.config.get("auto_map", ())

    masked = has("masked", modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES)
    causal = has("causal", modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
    if config.is_encoder_decoder:
        if has("seq2seq", modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES):
            return "seq2seq"
    elif causal and (not masked or getattr(config, "is_decoder", False) or getattr(config, "causal", False)):
        return "causal"
    elif masked:
        return "masked"
    raise KnowprobeError(
        f"{checkpoint.name} is a '{config.model_type}' model, not a masked, causal or seq2seq language model."
    )


def _tokenizer(checkpoint: Checkpoint, trusted: bool) -> Any:
    # Without its files, transformers would make an empty tokenizer and say nothing.
    if not checkpoint.has_tokenizer:
        raise KnowprobeError(
            f"{checkpoint.folder} has no tokenizer.json or vocabulary file. Save the tokenizer there."
        )
    with refusing(f"the tokenizer in {checkpoint.folder}"):
        return transformers.AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=trusted)


def _module(
    checkpoint: Checkpoint, config: Any, family: Family, place: object, trusted: bool
) -> tuple[Any, str | None]:
    """The module, and why it cannot predict words if it cannot."""
    stored = {name: tensor for file in checkpoint.weights for name, tensor in _contents(file).items()}
    # By the files, since a config may name a narrower type than they hold.
    types = {
        tensor.dtype
        for name, tensor in stored.items()
        if tensor.is_floating_point() and not _HARMLESS.search(name)
    }
    dtype = types.pop() if len(types) == 1 and types <= set(HALVES) else torch.float32
    tuned = next(
        (name for name in config.architectures or () if _TUNED.search(name) and hasattr(transformers, name)),
        None,
    )
    auto = getattr(transformers, tuned or _AUTO_CLASSES[family])
    with refusing(checkpoint.name):
        module, report = auto.from_pretrained(
            checkpoint.folder,
            config=config,
            dtype="auto" if checkpoint.quantization else dtype,
            device_map=place,
            trust_remote_code=trusted,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    missing = {*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])}
    # T5 ties its output matrix to the input's when the file has none, whatever the config says.
    if (
        checkpoint.config.get("tie_word_embeddings") is False
        and hasattr(module, "lm_head")
        and family == "seq2seq"
    ):
        missing |= {"lm_head.weight"} - set(stored)
    # A language model may lack its head, and still do the tasks that bring their own.
    body = module.get_encoder() if family == "seq2seq" else module.base_model
    needed = {id(tensor) for tensor in body.state_dict(keep_vars=True).values()}
    tensors = module.state_dict(keep_vars=True)
    lacking = {
        name
        for name in missing
        if not tuned and id(tensors.get(name)) not in needed and not _HARMLESS.search(name)
    }
    _check_weights(
        checkpoint, type(module).__name__, missing - lacking, report["unexpected_keys"], pooled=bool(tuned)
    )
    if not checkpoint.quantization:
        _restore_constants(module)
    if tuned:
        return module, f"{checkpoint.name} is a {tuned}, which has no head that predicts words"
    if lacking:
        return (
            module,
            f"{checkpoint.name} lacks the weights that predict words: {_listed(lacking)}",
        )
    return module, None


def _contents(file: Path) -> dict[str, torch.Tensor]:
    """A file's tensors, without their values."""
    try:
        return {
            name: tensor
            for name, tensor in load_state_dict(str(file), map_location="meta").items()
            if torch.is_tensor(tensor)
        }
    except UnpicklingError as error:
        raise KnowprobeError(
            f"{file} is damaged, or is a pickle that would run code. Save it as safetensors."
        ) from error
    except Exception as error:
        raise KnowprobeError(f"{file} is cut off or damaged. Copy or download it again.") from error


def _listed(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _check_weights(
    checkpoint: Checkpoint,
    consumer: str,
    missing: Collection[str],
    unused: Collection[str],
    *,
    pooled: bool = False,
) -> None:
    """`pooled` says that a head reads the pooler, which then has to be there."""
    if missing := [name for name in missing if not _HARMLESS.search(name) or (pooled and "pooler" in name)]:
        raise KnowprobeError(
            f"{checkpoint.name} lacks weights that {consumer} needs, or has them in another shape: "
            f"{_listed(missing)}. They would be random. Check that config.json belongs to these weights."
        )
    if unused := [name for name in unused if not _HARMLESS.search(name)]:
        raise KnowprobeError(
            f"{checkpoint.name} has weights that {consumer} would drop: {_listed(unused)}. "
            "The scores would be another model's. If they play no part, save the checkpoint without them."
        )


def _restore_constants(module: Any) -> None:
    """Tables that are computed on loading, such as sinusoids, were rounded to the weights' 16 bits."""
    saved = module.state_dict()
    rounded = [name for name, table in module.named_buffers() if table.dtype in HALVES and name not in saved]
    if rounded:
        with init_empty_weights(include_buffers=False):
            exact = type(module)._from_config(copy.deepcopy(module.config), dtype=torch.float32)
        for name in rounded:
            table = module.get_buffer(name)
            table.data = exact.get_buffer(name).to(table.device)


def _adapt(module: Any, adapter: Checkpoint) -> Any:
    """Puts the adapter's layers into the module. They are not merged, which would round them."""
    import peft

    _contents(adapter.weights[0])
    with refusing(f"the adapter {adapter.name}"):
        config = peft.PeftConfig.from_pretrained(str(adapter.folder))
        if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
            raise KnowprobeError(f"{adapter.name} adds tokens of its own, which is not supported. LoRA is.")
        wrapped = peft.PeftModel(module, config)
        report = wrapped.load_adapter(str(adapter.folder), "default")
    _check_weights(adapter, "the base model", report.missing_keys, report.unexpected_keys)
    return wrapped


def _check_vocabulary(tokenizer: Any, module: Any, checkpoint: Checkpoint) -> None:
    rows = module.get_input_embeddings().weight.shape[0]
    # Some releases list special tokens that the model has no row for. Text never becomes those.
    idle = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
    idle -= {
        tokenizer.mask_token_id,
        tokenizer.unk_token_id,
        tokenizer.bos_token_id,
        *tokenizer("a")["input_ids"],
    }
    if (largest := max(set(tokenizer.get_vocab().values()) - idle, default=0)) >= rows:
        raise KnowprobeError(
            f"The tokenizer in {checkpoint.folder} has {largest + 1:,} ids, but the embedding table in "
            f"{checkpoint.weights[0].name} has {rows:,} rows. Use the model's own tokenizer."
        )
