"""The schema of a suite: a list of tasks, each with the part of it to run and its options."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt


class Member(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    task: str
    """A task, a family, another suite, or a YAML file or a file of facts beside the suite's."""
    limit: PositiveInt | None = None
    groups: tuple[str, ...] | None = None
    options: dict[str, Any] = {}


class Suite(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    summary: str = ""
    limit: PositiveInt | None = None
    """For the tasks that have none of their own."""
    tasks: list[
        Annotated[Member, BeforeValidator(lambda it: {"task": it} if isinstance(it, str) else it)]
    ] = Field(min_length=1, max_length=1000)
