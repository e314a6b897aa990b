"""The table of functions. Each declares its call as the manual shows it, and arguments are checked against that."""

import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from types import FunctionType, NoneType
from typing import Any, TypeVar

from keyturn.go.encoding import from_bytes, to_bytes
from keyturn.manifests.scalars import as_json
from keyturn.policy.jmespath.errors import ArgumentError, ExpressionError
from keyturn.policy.jmespath.limits import check_size

_Body = TypeVar("_Body", bound=Callable[..., Any])
NUMBERS = (int, float)
TYPE_NAMES: dict[type, str] = {
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    NoneType: "null",
    FunctionType: "&expression",
}
_VALUES = frozenset(TYPE_NAMES.values()) - {"&expression"}


def type_name(value: Any) -> str:
    return TYPE_NAMES.get(type(value)) or next(
        (name for kind, name in TYPE_NAMES.items() if isinstance(value, kind)), "object"
    )


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    # Each parameter's name, and the types that it takes.
    parameters: tuple[tuple[str, frozenset[str]], ...]
    variadic: bool
    body: Callable[..., Any]

    @property
    def usage(self) -> str:
        return f"{self.name}({', '.join(name for name, _ in self.parameters)}{', ...' * self.variadic})"

    def takes(self, count: int) -> bool:
        return count >= len(self.parameters) if self.variadic else count == len(self.parameters)

    def mismatch(self, index: int, found: str) -> str | None:
        name, types = self.parameters[min(index, len(self.parameters) - 1)]
        if found in types:
            return None
        wanted = "a value" if types == _VALUES else " or ".join(sorted(types))
        return f"{self.usage}: {name} must be {wanted}, not {found}"

    def call(self, arguments: Sequence[Any]) -> Any:
        for index, argument in enumerate(arguments):
            if problem := self.mismatch(index, type_name(argument)):
                raise ExpressionError(problem + " (is a key missing?)" * (argument is None))
        try:
            result = self.body(*map(_whole_runes, arguments))
            check_size(len(result) if isinstance(result, str) else 0)
            return _whole_runes(result)
        except ArgumentError as error:
            problem = str(error)
        except (ValueError, ArithmeticError, RecursionError):
            # Python's own text quotes the argument.
            problem = "an argument is malformed or out of range"
        raise ExpressionError(f"{self.usage}: {problem}")


def _whole_runes(value: Any) -> Any:
    """Raw bytes that were joined may now spell a character, and must then count as one."""
    return from_bytes(to_bytes(value)) if isinstance(value, str) and not value.isascii() else value


FUNCTIONS: dict[str, Function] = {}


def function(signature: str) -> Callable[[_Body], _Body]:
    """Register under a signature such as `truncate(text, length: number)`. A parameter with no type is a string."""

    def register(body: _Body) -> _Body:
        name, *declared = re.findall(r"[^(),]+", signature.replace(" ", ""))
        parameters = []
        for parameter in filter("...".__ne__, declared):
            label, _, types = parameter.partition(":")
            parameters.append((label, _VALUES if types == "any" else frozenset((types or "string").split("|"))))
        FUNCTIONS[name] = Function(name, tuple(parameters), "..." in declared, body)
        return body

    return register


def number(value: float) -> Any:
    """Go has only float64 here. Whole ones become int, so that they print as Go prints them."""
    if not math.isfinite(value):
        raise ArgumentError("the result is not a finite number")
    return as_json(value)


def scalar_text(value: Any) -> str:
    """A string, number or boolean as text. Kyverno rounds a number to float32 here; every digit is kept."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return format(Decimal(repr(value)), "f").removesuffix(".0")
    if isinstance(value, int):
        return json.dumps(value)
    raise ArgumentError("expected a string, a number or a boolean")
