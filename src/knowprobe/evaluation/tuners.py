"""Which tuner runs a task that is not prompted."""

from knowprobe.catalog.definition import Definition
from knowprobe.evaluation.finetuning import FineTuner
from knowprobe.evaluation.tuning import AsIs, Episodes, Probe, Tuner

_TUNERS: dict[str, type[Tuner]] = {
    "finetuned": FineTuner,
    "frozen": Probe,
    "episodes": Episodes,
    "as_is": AsIs,
}


def tuner_of(definition: Definition) -> type[Tuner]:
    return _TUNERS[definition.method]
