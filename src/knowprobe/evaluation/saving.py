"""Where `--save` puts tuned models, without losing any that is there."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from knowprobe.errors import KnowprobeError
from knowprobe.evaluation.ledger import Ledger
from knowprobe.hashing import digest
from knowprobe.results.folder import Folder
from knowprobe.training.methods import Finetuned


def saved_model(save: Path, task: str, seed: int) -> Path:
    return save / f"{task}-seed{seed}"


def check_saving(
    save: Path, ledgers: Sequence[Ledger], folder: Folder, source: Path | None, overwrite: bool
) -> None:
    """Refuse now what would fail, or destroy a model, after hours of training."""
    tuned = [
        (ledger, method) for ledger in ledgers if isinstance(method := ledger.task.protocol.method, Finetuned)
    ]
    if not tuned:
        raise KnowprobeError("--save keeps fine-tuned models, and none of these tasks fine-tunes.")
    for ledger, method in tuned:
        name = ledger.task.name
        if ledger.earlier and not ledger.missing:
            raise KnowprobeError(
                f"{folder.path} has {name} already, so there is no model to save. "
                "Add --overwrite to train again."
            )
        # An interrupted run of this very task may replace what it saved itself.
        claim = folder.workspace(name, ledger.stamp) / f"saving-{digest(str(save.resolve()))}"
        for target in (saved_model(save, name, seed) for seed in method.all_seeds):
            if source and source.resolve().is_relative_to(target.resolve()):
                raise KnowprobeError(
                    f"--save would replace the model that is being tuned, {target}. Use another folder."
                )
            if target.exists() and not (overwrite or claim.exists()):
                raise KnowprobeError(f"{target} exists. Use --save with another folder, or --overwrite.")
        with _writing(save):
            save.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=save).close()
            claim.mkdir(parents=True, exist_ok=True)


@contextmanager
def replacing_folder(target: Path) -> Iterator[Path]:
    """A folder whose content becomes the target once it is whole."""
    with _writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)  # It may be on another machine than the first's.
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=target.parent) as scratch:
            draft = Path(scratch) / "model"
            yield draft
            shutil.rmtree(target, ignore_errors=True)
            draft.rename(target)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    from safetensors import SafetensorError

    try:
        yield
    except (OSError, SafetensorError) as error:
        raise KnowprobeError(
            f"Cannot save a model to {path}: {getattr(error, 'strerror', error)}."
        ) from error
