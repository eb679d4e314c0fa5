"""Finds a checkpoint's files and fingerprints them. This needs no torch, so stored results return at once."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from knowprobe.data.cache import cache_folder, write_cached
from knowprobe.errors import KnowprobeError
from knowprobe.hashing import digest

HEAD_FILE = "knowprobe_head.safetensors"
TOKENIZER_FILES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "*.model",
    "*.spm",
    "*.tiktoken",
    "tekken.json",
)
# All but the weights that can change a score.
_SETTINGS = (
    *TOKENIZER_FILES,
    *("bpe.codes", "dict.txt"),
    HEAD_FILE,
    *("config.json", "adapter_config.json", "generation_config.json", "merges.txt", "entity_vocab.json"),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.*"),
)
_SAFETENSORS = ("model.safetensors*", "model-*.safetensors", "adapter_model.safetensors")
_PICKLES = ("pytorch_model.bin*", "pytorch_model-*.bin", "adapter_model.bin")
# In the order in which transformers prefers them.
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


@dataclass(frozen=True)
class Checkpoint:
    name: str
    """The Hub id, or the folder's name without its path."""
    folder: Path
    config: dict[str, Any]
    weights: tuple[Path, ...]
    revision: str | None = None
    base: "Checkpoint | None" = None
    """What this is a PEFT adapter of."""

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content of weights, config and tokenizer."""
        patterns = (*_SETTINGS, "*.py") if "auto_map" in self.config else _SETTINGS
        files = {*self.weights, *(file for pattern in patterns for file in self.folder.glob(pattern))}
        return digest({file.name: _file_digest(file) for file in files}, self.base and self.base.fingerprint)

    @property
    def quantization(self) -> str | None:
        if self.base:
            return self.base.quantization
        settings = self.config.get("quantization_config")
        return str(settings.get("quant_method", "quantised")) if settings else None

    @property
    def has_tokenizer(self) -> bool:
        return any(any(self.folder.glob(pattern)) for pattern in TOKENIZER_FILES)


def locate(
    model: str | PathLike[str],
    revision: str | None = None,
    base_model: str | None = None,
    *,
    offline: bool = False,
) -> Checkpoint:
    """The checkpoint in a folder or, downloaded if need be, on the Hub."""
    folder = Path(model).expanduser()
    if not str(model).strip():
        raise KnowprobeError("--model is empty. Give a Hub id or a folder.")
    if folder.is_file():
        raise KnowprobeError(f"{folder} is a file. Give the folder that holds config.json and the weights.")
    if folder.is_dir():
        if revision:
            raise KnowprobeError(f"--revision is for models on the Hub, and {folder} is a folder.")
        name = folder.resolve().name
        if name.startswith("checkpoint-"):  # Every training run has such folders.
            name = f"{folder.resolve().parent.name}/{name}"
    else:
        name, folder = str(model), _download(str(model), revision, offline)
        revision = folder.name

    if (folder / "adapter_config.json").is_file():
        config = _read_json(folder / "adapter_config.json")
        wanted = base_model or config.get("base_model_name_or_path")
        if not wanted:
            raise KnowprobeError(
                f"{name} is an adapter that does not name its base model. Give --base-model."
            )
        try:
            base = locate(wanted, None if base_model else config.get("revision"), offline=offline)
        except KnowprobeError as error:
            raise KnowprobeError(f"{name} is an adapter. {error} --base-model names another base.") from error
        return Checkpoint(name, folder, config, _weights(folder, _ADAPTER_WEIGHTS), revision, base)
    if base_model:
        raise KnowprobeError(f"--base-model is for adapters, and {name} has no adapter_config.json.")
    return Checkpoint(name, folder, _read_json(folder / "config.json"), _weights(folder, _WEIGHTS), revision)


def _download(name: str, revision: str | None, offline: bool) -> Path:
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Bar(tqdm):
        """Shows only on a terminal, and only for a real download."""

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs | {"delay": 2, "leave": False, "disable": None})

    try:
        for weights in (_SAFETENSORS, _PICKLES):
            patterns = [*_SETTINGS, "*.py", *weights]
            folder = Path(
                snapshot_download(
                    name,
                    revision=revision,
                    allow_patterns=patterns,
                    ignore_patterns="*/*",
                    local_files_only=offline,
                    tqdm_class=Bar,
                )
            )
            if any(any(folder.glob(pattern)) for pattern in weights):
                break
    except errors.HFValidationError as error:
        raise KnowprobeError(f"There is no folder {name}, and that is not a Hub id either.") from error
    except errors.GatedRepoError as error:
        raise KnowprobeError(
            f"{name} is gated. Accept its terms on the Hub, then run `hf auth login`."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise KnowprobeError(f"{name} has no revision '{revision}' on the Hub.") from error
    except Exception as error:  # The Hub's client raises its own errors, its HTTP library's and the system's.
        if offline:
            raise KnowprobeError(f"{name} is not in the Hugging Face cache.") from error
        reason = str(error).strip().partition("\n")[0]
        raise KnowprobeError(
            f"{name} is not a folder, and could not be fetched from the Hub ({reason}). "
            "Check the name and the network; a private model needs `hf auth login`."
        ) from error
    return folder


def _weights(folder: Path, names: tuple[str, ...]) -> tuple[Path, ...]:
    file = next((folder / name for name in names if (folder / name).is_file()), None)
    if file is None:
        raise KnowprobeError(
            f"{folder} has no weights: expected {' or '.join(n for n in names if 'index' not in n)}."
        )
    if file.suffix != ".json":
        return (file,)
    shards = tuple(folder / name for name in sorted(set(_read_json(file).get("weight_map", {}).values())))
    if missing := [shard.name for shard in shards if not shard.is_file()]:
        raise KnowprobeError(
            f"{file} names {missing[0]}, which is missing. Copy or download the checkpoint again."
        )
    return shards


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except FileNotFoundError as error:
        raise KnowprobeError(
            f"{file.parent} has no {file.name}, so it is not a Hugging Face checkpoint."
        ) from error
    except (ValueError, TypeError) as error:
        raise KnowprobeError(f"{file} is not a valid JSON object: {error}.") from error


def _file_digest(file: Path) -> str:
    status = file.stat()
    # No tool can overwrite a file and keep its change time.
    key = digest(str(file.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    remembered = cache_folder() / "digests" / key
    with suppress(OSError):
        return remembered.read_text()
    with file.open("rb") as stream:
        found = hashlib.file_digest(stream, "sha256").hexdigest()
    if status.st_size > 2**25:
        write_cached(remembered, found)
    return found
