"""The table of functions, and the conversions of numbers that they share.

Each function declares its call as the manual shows it, and arguments are checked against that declaration.
"""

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
from keyturn.policy.jmespath.time_limit import check_time

_Body = TypeVar("_Body", bound=Callable[..., Any])
NUMBERS = (int, float)
_TYPE_NAMES: dict[type, str] = {
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    NoneType: "null",
    FunctionType: "&expression",
}
_VALUES = frozenset(_TYPE_NAMES.values()) - {"&expression"}


def type_name(value: Any) -> str:
    """Return JMESPath's name for the type of a value."""
    return _TYPE_NAMES.get(type(value)) or next(
        (name for kind, name in _TYPE_NAMES.items() if isinstance(value, kind)), "object"
    )


@dataclass(frozen=True, slots=True)
class Function:
    """One function that expressions can call."""

    name: str
    # Each parameter's name, and the types that it takes.
    parameters: tuple[tuple[str, frozenset[str]], ...]
    variadic: bool
    body: Callable[..., Any]

    @property
    def usage(self) -> str:
        """The call as a message shows it, such as `truncate(text, length)`."""
        return f"{self.name}({', '.join(name for name, _ in self.parameters)}{', ...' * self.variadic})"

    def takes(self, count: int) -> bool:
        """Whether the function accepts this many arguments."""
        return count >= len(self.parameters) if self.variadic else count == len(self.parameters)

    def mismatch(self, index: int, found: str) -> str | None:
        """Say why an argument of the type `found` does not fit at this position. Return None if it fits."""
        name, types = self.parameters[min(index, len(self.parameters) - 1)]
        if found in types:
            return None
        wanted = "a value" if types == _VALUES else " or ".join(sorted(types))
        return f"{self.usage}: {name} must be {wanted}, not {found}"

    def call(self, arguments: Sequence[Any]) -> Any:
        """Check the arguments and return the result. No error that this raises quotes an argument."""
        check_time()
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
    """Decode a string anew. Raw bytes that were joined may now spell a character, and must count as one."""
    return from_bytes(to_bytes(value)) if isinstance(value, str) and not value.isascii() else value


FUNCTIONS: dict[str, Function] = {}


def function(signature: str) -> Callable[[_Body], _Body]:
    """Return a decorator that registers a function under a signature such as `truncate(text, length: number)`.

    A parameter with no type is a string.
    """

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
    """Return a computed number, as an int if it is whole so that it prints as in Go.

    Raises ArgumentError if infinite.
    """
    if not math.isfinite(value):
        raise ArgumentError("the result is not a finite number")
    return as_json(value)


def scalar_text(value: Any) -> str:
    """Return a string, number or boolean as text. Every digit is kept, though Kyverno rounds to float32 here."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return format(Decimal(repr(value)), "f").removesuffix(".0")
    if isinstance(value, int):
        return json.dumps(value)
    raise ArgumentError("expected a string, a number or a boolean")
