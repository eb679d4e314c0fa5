"""`knowprobe.run`."""

import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from knowprobe.catalog.lookup import split_names
from knowprobe.errors import KnowprobeError, unknown
from knowprobe.evaluation.ledger import Ledger
from knowprobe.evaluation.planning import Plan, data_folder
from knowprobe.evaluation.progress import Reporter
from knowprobe.evaluation.saving import check_saving
from knowprobe.models.checkpoint import Checkpoint, locate
from knowprobe.results.folder import opened
from knowprobe.results.record import Subset
from knowprobe.results.run import Run

if TYPE_CHECKING:
    from knowprobe.models.in_memory import InMemory

PRECISIONS = ("auto", "fp32", "fp16", "bf16")


def run(
    model: Any,
    tasks: str | Iterable[str] | None = None,
    *,
    facts: str | PathLike[str] | None = None,
    baseline: str | PathLike[str] | Run | None = None,
    tokenizer: Any = None,
    output: str | PathLike[str] | None = None,
    data_dir: str | PathLike[str] | None = None,
    groups: str | Iterable[str] | None = None,
    limit: int | None = None,
    options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    device: str | None = None,
    precision: str = "auto",
    batch_size: int | None = None,
    seed: int | None = None,
    revision: str | None = None,
    base_model: str | None = None,
    trust_remote_code: bool = False,
    save: str | PathLike[str] | None = None,
    quiet: bool = False,
) -> Run:
    """Score a model, and store the results in the run folder `output`.

    The model is a Hub id, a folder, or a loaded transformers model with its `tokenizer`.
    Rows that the folder already has are reused. The arguments are those of `knowprobe run`, with `options`
    for `--set`. A refusal raises `KnowprobeError`.
    """
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    for name, number in (("limit", limit), ("batch size", batch_size)):
        if number is not None and (not isinstance(number, int) or number < 1):
            raise KnowprobeError(f"The {name} is {number}. Give a whole number from 1.")
    reporter = Reporter(quiet=quiet)
    plan = Plan.of(tasks, options or {}, seed, reporter, facts=facts, baseline=baseline)
    subset = Subset(limit=limit, groups=tuple(split_names(groups or ())) or None)
    kept = Path(save).expanduser() if save else None
    checkpoint: Checkpoint | InMemory
    if isinstance(model, str | PathLike):
        if tokenizer is not None:
            raise KnowprobeError("tokenizer= goes with a loaded model. A checkpoint brings its own.")
        checkpoint = locate(model, revision, base_model)
    elif device or revision or base_model:
        raise KnowprobeError("A loaded model runs as it is. Leave out device, revision and base_model.")
    else:
        from knowprobe.models import in_memory

        checkpoint = in_memory.InMemory(model, tokenizer)
    if checkpoint.quantization:
        reporter.note(
            f"{checkpoint.name} is quantised ({checkpoint.quantization}), and runs as it is stored."
        )
        precision = "as-stored"
    chosen = plan.tasks(data_folder(data_dir), subset, device)

    with opened(
        Path(output).expanduser() if output else _default_folder(checkpoint),
        checkpoint.fingerprint,
        overwrite,
    ) as folder:
        ledgers = [Ledger.open(folder, task, part, precision, overwrite) for task, part in chosen]
        for ledger in ledgers:
            if reused := len(ledger.wanted) - len(ledger.missing):
                reporter.note(f"{ledger.task.name}: reusing {reused:,} of {len(ledger.wanted):,} items.")
        stored = [ledger for ledger in ledgers if ledger.earlier and not ledger.missing]
        if kept:
            check_saving(kept, ledgers, folder, checkpoint.folder, overwrite)
        if len(stored) < len(ledgers):
            reporter.note(f"Loading {checkpoint.name}")
            from knowprobe.evaluation.working import work
            from knowprobe.models.loading import load_model

            loading: AbstractContextManager[Any]
            if isinstance(checkpoint, Checkpoint):
                loading = nullcontext(
                    load_model(
                        checkpoint, device=device, batch_size=batch_size, trust_remote_code=trust_remote_code
                    )
                )
            else:
                loading = checkpoint.opened(batch_size)
            with loading as loaded:
                work(loaded, checkpoint, [it for it in ledgers if it not in stored], folder, plan, kept)
        for ledger in stored:
            ledger.close(folder)
        folder.note_unavailable(plan.unavailable)

        narrowed = {ledger.task.name: view for ledger in ledgers if (view := ledger.view())}
        for name in narrowed:
            reporter.note(
                f"{name}: the folder keeps its fuller result. What follows is the part that was asked for."
            )
        results = folder.record.tasks | {name: record for name, (record, _) in narrowed.items()}
        record = folder.record.model_copy(update={"tasks": results})
        return Run(folder.path, record, {name: rows for name, (_, rows) in narrowed.items()})


def _default_folder(checkpoint: "Checkpoint | InMemory") -> Path:
    name = re.sub(r"[^\w.-]+", "_", checkpoint.name.rpartition("/")[2])
    return Path("results") / f"{name}-{checkpoint.fingerprint[:8]}"
