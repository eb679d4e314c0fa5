"""Which tuner runs a task that is not prompted."""

from knowprobe.catalog.definition import Definition
from knowprobe.evaluation.finetuning import FineTuner
from knowprobe.evaluation.graphs import GraphAsIs, GraphFineTuner, GraphUntrained
from knowprobe.evaluation.tuning import AsIs, Episodes, Probe, Tuner
from knowprobe.kinds.completion import Completion, Verdict

_TUNERS: dict[str, type[Tuner]] = {
    "finetuned": FineTuner,
    "frozen": Probe,
    "episodes": Episodes,
    "as_is": AsIs,
}
_ON_GRAPHS: dict[str, type[Tuner]] = {
    "finetuned": GraphFineTuner,
    "as_is": GraphAsIs,
    "untrained": GraphUntrained,
}


def tuner_of(definition: Definition) -> type[Tuner]:
    on_graph = definition.kind in (Completion.name, Verdict.name)
    return (_ON_GRAPHS if on_graph else _TUNERS)[definition.method]
