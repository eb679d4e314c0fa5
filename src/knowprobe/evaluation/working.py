"""Has a loaded model do every task that it can."""

from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from knowprobe import __version__
from knowprobe.engine import devices
from knowprobe.errors import Unavailable
from knowprobe.evaluation.inference import infer
from knowprobe.evaluation.ledger import Ledger
from knowprobe.evaluation.planning import Plan
from knowprobe.evaluation.progress import duration
from knowprobe.evaluation.tuners import tuner_of
from knowprobe.evaluation.tuning import Tuner
from knowprobe.models.checkpoint import Checkpoint
from knowprobe.models.in_memory import InMemory
from knowprobe.models.libraries import quiet, within_memory
from knowprobe.models.model import Model
from knowprobe.results.folder import Folder
from knowprobe.results.record import ModelRecord


def work(
    model: Model,
    checkpoint: Checkpoint | InMemory,
    ledgers: list[Ledger],
    folder: Folder,
    plan: Plan,
    save: Path | None,
) -> None:
    prompted: list[Ledger] = []
    tuners: list[Tuner] = []
    unavailable = {}
    for ledger in ledgers:
        try:
            if ledger.task.protocol.definition.method == "prompted":
                for request in ledger.task.requests(ledger.wanted[0]):
                    model.check(request)
                prompted.append(ledger)
            else:
                tuner = tuner_of(ledger.task.protocol.definition)(model, ledger, folder, plan.reporter, save)
                tuner.check()
                tuners.append(tuner)
        except Unavailable as error:
            unavailable[ledger.task.name] = str(error)
    plan.give_up(unavailable)

    device = devices.describe(model.device)
    plan.reporter.note(
        f"{model.family.capitalize()} model with {model.parameters / 1e6:,.0f}M parameters, on {device}"
    )
    record = ModelRecord(
        name=checkpoint.name,
        fingerprint=checkpoint.fingerprint,
        family=model.family,
        architecture=model.architecture,
        parameters=model.parameters,
        revision=checkpoint.revision,
        quantization=checkpoint.quantization,
    )
    folder.describe(
        record, {"knowprobe": __version__} | {name: version(name) for name in ("torch", "transformers")}
    )

    def finished() -> Iterator[Ledger]:
        yield from [ledger for ledger in prompted if not ledger.missing]
        yield from infer(model, prompted, folder, plan.reporter)
        for tuner in tuners:
            if tuner.ledger.missing:
                tuner.run()
            yield tuner.ledger

    with quiet(), within_memory():
        for ledger in finished():
            ledger.close(folder, device=device, peak_memory=devices.peak_memory(model.device))
            plan.reporter.note(f"{ledger.task.name}: done in {duration(ledger.seconds)}")
