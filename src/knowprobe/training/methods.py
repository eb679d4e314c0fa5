"""The options of each method. They are checked before torch is imported."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveInt


def _listed(value: Any) -> Any:
    """A list may be typed with commas, and one value stands for a list of one."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value if isinstance(value, list | tuple) else [value]


def _numbers(value: Any) -> Any:
    return _listed(value.strip("[]") if isinstance(value, str) else value)


def _or_none(value: Any) -> Any:
    return None if isinstance(value, str) and value.casefold() in ("none", "null", "all") else value


Rates = Annotated[list[Annotated[float, Field(gt=0, lt=1)]], BeforeValidator(_numbers), Field(min_length=1)]
# For each mention, the token on both its sides, or an opening and a closing one with a space between.
Markers = Annotated[list[Annotated[str, Field(pattern=r"^\S+( \S+)?$")]], BeforeValidator(_listed)]
# A longer text is cut to a window around its mentions.
Length = Annotated[int, Field(ge=8)]
Limit = Annotated[PositiveInt | None, BeforeValidator(_or_none)]


class Method(BaseModel):
    """Without further options, this is prompting: the model answers the kind's requests as it is."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Episodes(Method):
    max_length: Length


class Untrained(Method):
    max_length: Length


class Frozen(Method):
    max_length: Length
    seed: NonNegativeInt
    train_limit: Limit


class AsIs(Method):
    max_length: Length = 512
    markers: Markers = Field(default_factory=list)


class Finetuned(Method):
    max_length: Length = 512
    markers: Markers = Field(default_factory=list)
    train_limit: Limit
    epochs: PositiveInt
    lr: Rates
    batch: PositiveInt
    warmup: Annotated[float, Field(ge=0, lt=1)]
    seed: NonNegativeInt
    seeds: Annotated[int, Field(ge=1, le=100)]

    @property
    def all_seeds(self) -> range:
        return range(self.seed, self.seed + self.seeds)


METHODS: dict[str, type[Method]] = {
    "prompted": Method,
    "finetuned": Finetuned,
    "frozen": Frozen,
    "episodes": Episodes,
    "as_is": AsIs,
    "untrained": Untrained,
}
