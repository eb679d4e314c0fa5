"""Completes a user's task in YAML with the defaults of its kind and method."""

from knowprobe.catalog.definition import Definition
from knowprobe.catalog.documents import mistake
from knowprobe.errors import KnowprobeError, unknown
from knowprobe.evaluation.planning.protocol import protocols, schemas
from knowprobe.kinds.registry import kinds
from knowprobe.metrics.scorers import OWN
from knowprobe.training.methods import METHODS

_TRAINING = {"epochs": 3, "lr": [3e-5], "batch": 16, "warmup": 0.1, "seeds": 3, "seed": 0}
_UNLESS_GIVEN = {**_TRAINING, "max_length": 256, "train_limit": None}


def completed(definition: Definition, *, trusted: bool = False) -> Definition:
    """A task from YAML with every option of its kind and method, typed. Other tasks stay as they are."""
    if not (file := definition.origin) or definition.of_facts:
        return definition
    for field, name, known in (("kind", definition.kind, kinds()), ("method", definition.method, METHODS)):
        if name not in known:
            raise mistake(file, field, unknown(field, name, known))
    fields = {name: it for schema in schemas(definition) for name, it in schema.model_fields.items()}
    if stray := definition.options.keys() - fields.keys():
        raise mistake(file, "options", unknown("option", min(stray), fields.keys() - definition.fixed.keys()))
    lacking = {
        name: it for name, it in _UNLESS_GIVEN.items() if name in fields and fields[name].is_required()
    }
    definition = definition.model_copy(update={"options": lacking | definition.options})
    try:
        (protocol,) = protocols([definition], {})
    except KnowprobeError as error:
        raise mistake(file, "options", error) from error
    own = protocol.kind.metrics
    for metric in definition.metrics:
        if not metric.evaluate and metric.name not in own:
            advice = f"{unknown(f'{definition.kind} metric', metric.name, own)} Or name one under `evaluate`."
            raise mistake(file, "metrics", advice)
        if not metric.evaluate and (unused := metric.model_fields_set - {"name"}):
            advice = f"{metric.name} is the kind's own, and takes no `{min(unused)}`. Leave that out."
            raise mistake(file, "metrics", advice)
        if metric.name == "scored":
            raise mistake(file, "metrics", "`scored` is each group's number of items. Choose another name.")
        if metric.evaluate not in (None, OWN) and not trusted:
            advice = f"{metric.evaluate} is Python code. If you trust it, add --trust-remote-code."
            raise mistake(file, "metrics", advice)
    free = definition.options.keys() | (protocol.options.keys() - definition.fixed.keys())
    options = {name: value for name, value in protocol.options.items() if name in free}
    return definition.model_copy(update={"options": options, "main": definition.main or next(iter(own))})
