"""Users' Jinja templates, which can read a row and nothing else."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, meta
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from knowprobe.data.tables import LONGEST_CELL
from knowprobe.data.workbooks import plain
from knowprobe.errors import KnowprobeError
from knowprobe.requests import BLANK


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**"))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(it) if hasattr(it, "__len__") else abs(it) for it in (left, right)]
        if operator == "**" or sizes[0] * sizes[1] > LONGEST_CELL:
            raise SecurityError(f"'{operator}' would make too large a value")
        return super().call_binop(context, operator, left, right)


def _printed(value: Any) -> str:
    if isinstance(value, list | tuple | dict):
        raise ValueError("a list cannot stand in a text. Join it, as in {{ words | join(' ') }}")
    return str(value) if isinstance(value, Undefined) else plain(value)


_ENVIRONMENT = _Sandbox(undefined=StrictUndefined, finalize=_printed)
_ENVIRONMENT.globals.clear()


class Template:
    """One that is a single `{{ expression }}` gives its value, which may be a list. Any other gives text."""

    def __init__(self, field: str, source: str) -> None:
        self.field = field
        source = source.replace("[MASK]", BLANK).strip()
        self._expression: Callable[..., Any] | None = None
        try:
            self.columns = meta.find_undeclared_variables(_ENVIRONMENT.parse(source))
            self._template = _ENVIRONMENT.from_string(source)
            if alone := re.fullmatch(r"\{\{-?((?:(?!\}\}).)*?)-?\}\}", source, re.DOTALL):
                self._expression = _ENVIRONMENT.compile_expression(alone[1], undefined_to_none=False)
        except (TemplateSyntaxError, RecursionError, SyntaxError) as error:
            raise KnowprobeError(f"{field}: not a Jinja template ({error}).") from error

    def __call__(self, row: Mapping[str, Any]) -> Any:
        try:
            if self._expression:
                value = self._expression(**row)
                return str(value) if isinstance(value, Undefined) else value
            parts, size = [], 0
            for part in self._template.generate(row):
                parts.append(part)
                if (size := size + len(part)) > LONGEST_CELL:
                    raise ValueError(f"the text has more than {LONGEST_CELL:,} characters")
            return "".join(parts)
        except Exception as error:  # An expression may raise whatever Python does.
            raise ValueError(f"{self.field}: {str(error).rstrip('.')}") from error
