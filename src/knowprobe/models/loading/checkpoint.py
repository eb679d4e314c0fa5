"""Finds a checkpoint's files and fingerprints them. This needs no torch, so stored results return at once."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

from knowprobe.data.cache import file_digest
from knowprobe.data.files import refuse_lfs_pointers
from knowprobe.errors import KnowprobeError
from knowprobe.hashing import digest
from knowprobe.models.keplm.archives import stem, unpacked
from knowprobe.models.keplm.registry import Recognised, recognise
from knowprobe.models.keplm.release import Base, BasePart, Release, files_in, read_json
from knowprobe.models.loading.hub import download_snapshot
from knowprobe.models.loading.hub_kernels import is_dequantised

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
# Besides the weights, these files can change a score.
_SETTINGS = (
    *TOKENIZER_FILES,
    *("bpe.codes", "dict.txt"),
    HEAD_FILE,
    *("config.json", "adapter_config.json", "generation_config.json", "merges.txt", "entity_vocab.json"),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.*"),
)
_SAFETENSORS = ("model.safetensors*", "model-*.safetensors", "adapter_model.safetensors")
_PICKLES = ("pytorch_model.bin*", "pytorch_model-*.bin", "adapter_model.bin")
# These are in the order in which transformers prefers them.
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_ILLUSTRATIONS = (".png", ".jpg", ".jpeg", ".gif", ".pdf")
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


@dataclass(frozen=True)
class Checkpoint:
    """Describes a model's files on disk, before any of them is loaded."""

    name: str
    """This is the Hub id, or the folder's name without its path."""
    folder: Path
    config: dict[str, Any]
    weights: tuple[Path, ...]
    revision: str | None = None
    base: "Checkpoint | None" = None
    """If this checkpoint is a PEFT adapter, this is its base model."""
    found: Recognised | None = None
    """This is set if the files are the release of a knowledge-enhanced model."""

    @cached_property
    def fingerprint(self) -> str:
        """This is a hash of the content of the weights, config, tokenizer and side files."""
        if self.is_gguf:
            return digest("gguf", file_digest(self.weights[0]))
        taken = [file_digest(file) for file in self.found.files] if self.found else []
        if self.found and self.found.release.load:
            heads = _matching(self.folder, [HEAD_FILE])
            return digest(self.found.release.system, [*map(file_digest, (*self.weights, *heads))], taken)
        patterns = (*_SETTINGS, "*.py") if "auto_map" in self.config else _SETTINGS
        files = {*self.weights, *_matching(self.folder, patterns)}
        if self.found and self.found.release.model_class:
            taken.append(self.found.release.system)
        own = digest({file.name: file_digest(file) for file in files}, self.base and self.base.fingerprint)
        return digest(own, taken) if taken else own

    @property
    def quantization(self) -> str | None:
        if self.base:
            return self.base.quantization
        return quantization_of(self.config)

    @property
    def stays_quantised(self) -> bool:
        """True if the loaded model computes in a quantised format's own number types."""
        if self.base:
            return self.base.stays_quantised
        return bool(self.quantization) and not is_dequantised(_quantization_config(self.config))

    @property
    def is_gguf(self) -> bool:
        return self.weights[0].suffix.casefold() == ".gguf"

    @property
    def has_tokenizer(self) -> bool:
        return bool(_matching(self.folder, TOKENIZER_FILES))

    @property
    def release(self) -> Release | None:
        return self.base.release if self.base else self.found.release if self.found else None

    @property
    def takes_entities(self) -> bool:
        return bool(self.release and self.release.entity_input)


def locate(
    model: str | PathLike[str],
    revision: str | None = None,
    base_model: str | None = None,
    *,
    knowledge: Sequence[Path] = (),
    offline: bool = False,
) -> Checkpoint:
    """Finds a checkpoint's files, and downloads them from the Hub if need be.

    Args:
        model: A folder, a file of weights, an archive, a Hub id, or a Hub id followed by /FILE.gguf.
        revision: A branch, tag or commit on the Hub.
        base_model: The base of an adapter, or the model that supplies what a release lacks.
        knowledge: The side files of a knowledge-enhanced model, or folders that hold them.
        offline: Whether to look only in the Hub's cache.
    """
    place, sides = Path(model).expanduser(), [Path(path).expanduser() for path in knowledge]
    if not str(model).strip():
        raise KnowprobeError("--model is empty. Give a Hub id or a folder.")
    if revision and place.exists():
        raise KnowprobeError(f"--revision is for models on the Hub, and {place} is on this machine.")
    if place.suffix.casefold() == ".gguf" and not place.is_dir():
        if base_model or sides:
            raise KnowprobeError("A GGUF file is a whole model. It takes no --base-model and no side files.")
        return _gguf(str(model), place, revision, offline)
    if place.exists():
        name, place = name_of(place), unpacked(place)
    else:
        name, place = str(model), _download(str(model), revision, offline)
        revision = place.name

    _check_settings(place)
    if (place / "adapter_config.json").is_file():
        return _adapter(name, place, revision, base_model, sides, offline)
    has_gguf = place.is_dir() and (name.casefold().endswith("gguf") or _matching(place, ["*.gguf"]))
    if has_gguf and not any((place / file).is_file() for file in _WEIGHTS):
        raise KnowprobeError(f"{name} holds GGUF files. Name one, as in --model {model}/FILE.gguf.")
    is_stock = (place / "config.json").is_file() and any((place / file).is_file() for file in _WEIGHTS)
    weights = _weights(place, _WEIGHTS) if is_stock else ()
    if not is_stock:  # A release is recognised by its content, which a Git LFS pointer lacks.
        refuse_lfs_pointers(file for file in files_in(place) if file.suffix not in _ILLUSTRATIONS)
    has_code = is_stock and "auto_map" in read_json(place / "config.json")
    find_base = partial(_base, name, base_model, offline)
    found = None if has_code else recognise(name, place, weights, sides, find_base, bool(base_model))
    if found and found.release.load:
        shown = " + ".join(filter(None, (name, found.release.label)))
        checkpoint = Checkpoint(shown, found.weights.parent, {}, (found.weights,), revision, found=found)
    elif place.is_file():
        raise KnowprobeError(
            f"{place} is a file, and in no known layout of a release (docs/keplm.md lists them). "
            "For a Hugging Face checkpoint, give the folder that holds config.json and the weights."
        )
    else:
        config = read_json(place / "config.json")
        checkpoint = Checkpoint(name, place, config, _weights(place, _WEIGHTS), revision, found=found)
    if base_model and not (found and found.has_used_base):
        raise KnowprobeError(
            f"--base-model is for adapters and for releases that lack a part, and {name} is neither."
        )
    if sides and not (found and found.release.takes_side_files):
        raise KnowprobeError(
            f"{name} has no entity input, so it takes no side files. --inject adds knowledge to any model."
        )
    return checkpoint


def quantization_of(config: dict[str, Any]) -> str | None:
    """Returns the quantisation method in a config or in that of its text model, or None if there is none."""
    settings = _quantization_config(config)
    return str(settings.get("quant_method", "quantised")) if settings else None


def _quantization_config(config: dict[str, Any]) -> dict[str, Any]:
    parts = config, config.get("text_config") or {}
    return next(filter(None, (part.get("quantization_config") for part in parts)), {})


def name_of(place: Path) -> str:
    """Returns the name under which a local model is shown, with its folder if its own name is generic."""
    # A file in the Hub's cache is a link to a hash.
    place = place.resolve() if place.is_dir() else place.parent.resolve() / place.name
    # Every training run and every release has such names.
    usual = ("ckpt_of_step", "model.", "pytorch_model.", "weights.") if place.is_file() else ("checkpoint-",)
    if place.name.startswith(usual):
        return f"{place.parent.name}/{place.name}"
    return stem(place) if place.is_file() else place.name


def _gguf(model: str, file: Path, revision: str | None, offline: bool) -> Checkpoint:
    """Returns a GGUF file on this machine, or the one that OWNER/REPOSITORY/FILE names on the Hub."""
    name = name_of(file)
    if not file.exists():
        owner, repository, *inside = [*model.split("/", 2), ""]
        if not (inside and inside[0]) or owner in ("", ".", "..", "~") or file.parent.is_dir():
            raise KnowprobeError(f"There is no file {model}. One on the Hub is OWNER/REPOSITORY/FILE.gguf.")
        folder = download_snapshot(
            f"{owner}/{repository}", revision, [glob.escape(inside[0])], offline=offline
        )
        name, file, revision = model, folder / inside[0], folder.name
        if not file.is_file():
            raise KnowprobeError(f"{owner}/{repository} has no file {inside[0]}. Check the name on the Hub.")
    refuse_lfs_pointers([file])
    return Checkpoint(name, file.parent, {}, (file,), revision)


def _adapter(
    name: str, folder: Path, revision: str | None, base_model: str | None, sides: list[Path], offline: bool
) -> Checkpoint:
    config = read_json(folder / "adapter_config.json")
    wanted = base_model or config.get("base_model_name_or_path")
    if not wanted:
        raise KnowprobeError(f"{name} is an adapter that does not name its base model. Give --base-model.")
    try:
        base = locate(
            wanted, None if base_model else config.get("revision"), knowledge=sides, offline=offline
        )
        if base.release and base.release.load:
            raise KnowprobeError(f"Its base, {base.name}, is not a Hugging Face checkpoint.")
    except KnowprobeError as error:
        raise KnowprobeError(f"{name} is an adapter. {error} --base-model names another base.") from error
    return Checkpoint(name, folder, config, _weights(folder, _ADAPTER_WEIGHTS), revision, base)


def _base(name: str, chosen: str | None, offline: bool, default: str | Path, part: BasePart) -> Base:
    """Returns the base model of the release `name`: the user's `chosen` one, or else the `default`."""
    source, with_weights = default if isinstance(default, Path) else chosen or default, part == "weights"
    try:
        if not source:
            raise KnowprobeError("Its word embeddings have the shape of no standard BERT or RoBERTa.")
        folder = Path(source).expanduser()
        if not folder.is_dir():
            folder = _download(str(source), None, offline, with_weights)
        _check_settings(folder)
        config = {} if part == "tokenizer" else read_json(folder / "config.json")
        weights = _weights(folder, _WEIGHTS) if with_weights else ()
        if not _matching(folder, TOKENIZER_FILES):
            raise KnowprobeError(f"{folder} has no tokenizer.json or vocabulary file.")
    except KnowprobeError as error:
        raise KnowprobeError(f"{name} needs a base model. {error} --base-model names one.") from error
    return Base(folder, config, weights, (*weights, *_matching(folder, _SETTINGS)))


def _matching(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return sorted({file for pattern in patterns for file in folder.glob(pattern)})


def _download(name: str, revision: str | None, offline: bool, with_weights: bool = True) -> Path:
    for weights in (_SAFETENSORS, _PICKLES) if with_weights else ((),):
        patterns = [*_SETTINGS, "*.py", "ernie_config.json", "*_tokenizer/*", *weights]
        folder = download_snapshot(name, revision, patterns, offline=offline)
        if _matching(folder, weights):
            break
    return folder


def _check_settings(folder: Path) -> None:
    """Refuses Git LFS pointers among the files beside the weights that will be read."""
    # With tokenizer.json, the vocabulary files that it was made from are not read.
    unread = _matching(folder, TOKENIZER_FILES[1:]) if (folder / "tokenizer.json").is_file() else []
    refuse_lfs_pointers(file for file in _matching(folder, _SETTINGS) if file not in unread)


def _weights(folder: Path, names: tuple[str, ...]) -> tuple[Path, ...]:
    """Returns the first of the named weight files that the folder has or, for an index, its shards."""
    file = next((folder / name for name in names if (folder / name).is_file()), None)
    if file is None:
        raise KnowprobeError(
            f"{folder} has no weights: expected {' or '.join(n for n in names if 'index' not in n)}."
        )
    refuse_lfs_pointers([file])
    if file.suffix != ".json":
        return (file,)
    shards = tuple(folder / name for name in sorted(set(read_json(file).get("weight_map", {}).values())))
    if missing := [shard.name for shard in shards if not shard.is_file()]:
        raise KnowprobeError(
            f"{file} names {missing[0]}, which is missing. Copy or download the checkpoint again."
        )
    refuse_lfs_pointers(shards)
    return shards
