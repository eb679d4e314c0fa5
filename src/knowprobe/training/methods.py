"""The options of each method. They are checked before torch is imported."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveInt


def _listed(value: Any) -> Any:
    """A list may be typed with commas, and one value stands for a list of one."""
    if isinstance(value, str):
        return [part.strip() for part in value.strip("[]").split(",") if part.strip()]
    return value if isinstance(value, list | tuple) else [value]


def _or_none(value: Any) -> Any:
    return None if isinstance(value, str) and value.casefold() in ("none", "null", "all") else value


Rates = Annotated[list[Annotated[float, Field(gt=0, lt=1)]], BeforeValidator(_listed), Field(min_length=1)]
Markers = Annotated[list[Annotated[str, Field(pattern=r"^\S+( \S+)?$")]], BeforeValidator(_listed)]


class Method(BaseModel):
    """Without further options, this is prompting: the model answers the kind's requests as it is."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Encoding(Method):
    max_length: Annotated[int, Field(ge=8)]
    """A longer text is cut to a window around its mentions."""


class Marking(Encoding):
    markers: Markers = Field(default_factory=list)
    """For each mention, the token on both its sides, or an opening and a closing one with a space between."""


class Frozen(Encoding):
    seed: NonNegativeInt
    train_limit: Annotated[PositiveInt | None, BeforeValidator(_or_none)]


class Finetuned(Frozen, Marking):
    epochs: PositiveInt
    lr: Rates
    batch: PositiveInt
    warmup: Annotated[float, Field(ge=0, lt=1)]
    seeds: Annotated[int, Field(ge=1, le=100)]
    """How many, counting up from `seed`."""


METHODS: dict[str, type[Method]] = {
    "prompted": Method,
    "finetuned": Finetuned,
    "frozen": Frozen,
    "episodes": Encoding,
    "as_is": Marking,
}
