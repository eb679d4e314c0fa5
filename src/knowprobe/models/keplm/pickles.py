"""Reads pickles without running their code, and tells what a file of weights holds without torch."""

import io
import json
import pickle
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from knowprobe.errors import KnowprobeError

# What torch.save wrote first until version 1.6.
_OLD_TORCH = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
_LONGEST_HEADER = 10**8


class Shape(tuple[int, ...]):
    """Stands for a tensor."""


class Inert:
    """Stands for an object that is saved beside weights. It keeps its attributes and does nothing."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


# Training options and statistics.
_INERT = (
    "argparse.Namespace",
    *(
        f"fairseq.{module}.{kind}Meter"
        for module in ("meters", "logging.meters")
        for kind in ("Average", "Time", "Stopwatch")
    ),
    *("numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"),
)
_STORAGES = ("Double", "Float", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")
_OUTLINING: dict[str, Callable[..., object]] = {
    **dict.fromkeys((*_INERT, "_codecs.encode", *(f"torch.{kind}Storage" for kind in _STORAGES)), Inert),
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor_v2": lambda storage, offset, size, *_: Shape(size),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
}


class _Restricted(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], allowed: Mapping[str, object], file: Path) -> None:
        super().__init__(stream, encoding="utf-8")
        self._allowed, self._file = allowed, file

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in self._allowed:
            raise KnowprobeError(
                f"{self._file} is a pickle that would run code ({module}.{name}). Save its content alone."
            )
        return self._allowed[f"{module}.{name}"]

    def persistent_load(self, _: object) -> None:
        return None


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (KnowprobeError, MemoryError):
        raise
    except PermissionError as error:
        raise KnowprobeError(f"Cannot read {file}: {error.strerror}.") from error
    except Exception as error:  # A damaged pickle raises nearly anything.
        raise KnowprobeError(f"{file} is cut off or damaged. Copy or download it again.") from error


def holds_weights(file: Path) -> bool:
    """Whether safetensors or torch.save wrote it."""
    with _reading(file), file.open("rb") as stream:
        start = stream.read(1024)
    is_new_torch = start.startswith(b"PK") and b"/data.pkl" in start
    return file.suffix == ".safetensors" or start.startswith(_OLD_TORCH) or is_new_torch


def outline(file: Path) -> dict[str, Any]:
    """What a file of weights holds, with a `Shape` in place of each tensor."""
    with _reading(file), file.open("rb") as stream:
        if file.suffix == ".safetensors":
            (length,) = struct.unpack("<Q", stream.read(8))
            header = json.loads(stream.read(min(length, _LONGEST_HEADER)))
            return {name: Shape(entry["shape"]) for name, entry in header.items() if name != "__metadata__"}
        if stream.read(len(_OLD_TORCH)) == _OLD_TORCH:
            # A version and the system's description come first.
            content = [_Restricted(stream, _OUTLINING, file).load() for _ in range(3)][-1]
        else:
            with zipfile.ZipFile(stream) as archive:
                inner = archive.open(next(name for name in archive.namelist() if name.endswith("/data.pkl")))
                content = _Restricted(inner, _OUTLINING, file).load()
        return {str(name): part for name, part in content.items()} if isinstance(content, dict) else {}


def read_weights(file: Path) -> dict[str, Any]:
    import torch
    from safetensors.torch import load_file

    outline(file)
    with _reading(file):
        if file.suffix == ".safetensors":
            return load_file(file)
        with torch.serialization.safe_globals([(Inert, name) for name in _INERT]):
            return dict(torch.load(file, map_location="cpu", weights_only=True))


def read_plain(file: Path) -> Any:
    """What `pickle.dump` wrote, if that is plain data or tensors."""
    import torch

    allowed = {
        "collections.OrderedDict": OrderedDict,
        "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
        # torch's own function of this name would run the code in these bytes.
        "torch.storage._load_from_bytes": lambda data: torch.load(io.BytesIO(data), "cpu", weights_only=True),
    }
    with _reading(file), file.open("rb") as stream:
        return _Restricted(stream, allowed, file).load()
