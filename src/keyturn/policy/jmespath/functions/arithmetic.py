"""Arithmetic on numbers, quantities and durations. Text that could be either, such as 5m, is a quantity."""

import functools
import math
from fractions import Fraction
from typing import Any, NamedTuple

from keyturn.go import SECOND, parse_duration
from keyturn.go.encoding import to_json
from keyturn.policy.jmespath.errors import ArgumentError
from keyturn.policy.jmespath.functions.times import duration_text
from keyturn.policy.jmespath.quantities import Quantity, parse_quantity
from keyturn.policy.jmespath.registry import NUMBERS, function, number


class _Duration(NamedTuple):
    nanoseconds: int

    @property
    def seconds(self) -> float:
        whole, rest = divmod(abs(self.nanoseconds), SECOND)
        return math.copysign(whole + rest / SECOND, self.nanoseconds)


_Operand = float | Quantity | _Duration


def _operand(value: Any) -> _Operand:
    if type(value) in NUMBERS:
        return float(value)
    if isinstance(value, str):
        if (quantity := parse_quantity(value)) is not None:
            return quantity
        if (nanoseconds := parse_duration(value)) is not None:
            return _Duration(nanoseconds)
    raise ArgumentError("an operand is not a number, a quantity or a duration")


def _mismatch(left: _Operand, right: _Operand) -> ArgumentError:
    first, second = (
        "number" if isinstance(each, float) else "quantity" if isinstance(each, Quantity) else "duration"
        for each in (left, right)
    )
    return ArgumentError(f"a {first} and a {second} do not go together; digits in a string are a quantity")


def _as_quantity(scalar: float) -> Quantity:
    quantity = parse_quantity(to_json(scalar))
    assert quantity is not None
    return quantity


def _divisor(value: Any) -> _Operand:
    operand = _operand(value)
    if not (operand if isinstance(operand, float) else operand[0]):
        raise ArgumentError("division by zero")
    return operand


def _remainder(dividend: float | Fraction, divisor: float | Fraction) -> int:
    """Return the remainder with the dividend's sign, as in Go."""
    if dividend != int(dividend) or divisor != int(divisor):
        raise ArgumentError("both operands must be whole")
    return abs(int(dividend)) % abs(int(divisor)) * (-1 if dividend < 0 else 1)


@function("add(a: number|string, b: number|string)")
def _add(first: Any, second: Any, sign: int = 1) -> Any:
    match _operand(first), _operand(second):
        case float(left), float(right):
            return number(left + sign * right)
        case Quantity() as left, Quantity() as right:
            return str(Quantity(left.amount + sign * right.amount, left.style if left.amount else right.style))
        case _Duration(left), _Duration(right):
            return duration_text(left + sign * right)
        case left, right:
            raise _mismatch(left, right)


function("subtract(a: number|string, b: number|string)")(functools.partial(_add, sign=-1))


@function("sum(array: array)")
def _sum(items: list[Any]) -> Any:
    if not items:
        raise ArgumentError("the array is empty")
    return functools.reduce(_add, items)


@function("multiply(a: number|string, b: number|string)")
def _multiply(first: Any, second: Any) -> Any:
    match _operand(first), _operand(second):
        case float(left), float(right):
            return number(left * right)
        case (Quantity() as quantity, float(factor)) | (float(factor), Quantity() as quantity):
            return str(Quantity(quantity.amount * _as_quantity(factor).amount, quantity.style))
        case (_Duration() as duration, float(factor)) | (float(factor), _Duration() as duration):
            return duration_text(int(duration.seconds * factor * SECOND))
        case left, right:
            raise _mismatch(left, right)


@function("divide(a: number|string, b: number|string)")
def _divide(first: Any, second: Any) -> Any:
    match _operand(first), _divisor(second):
        case float(left), float(right):
            return number(left / right)
        case Quantity() as left, Quantity() as right:
            return number(float(left.amount / right.amount))
        case Quantity() as quantity, float(scalar):
            divisor = _as_quantity(scalar)
            step = Fraction(10) ** -max(quantity.places, divisor.places)
            return str(Quantity(int(quantity.amount / divisor.amount / step) * step, quantity.style))
        case _Duration() as left, _Duration() as right:
            return number(left.seconds / right.seconds)
        case _Duration() as duration, float(scalar):
            return duration_text(int(duration.seconds / scalar * SECOND))
        case left, right:
            raise _mismatch(left, right)


@function("modulo(a: number|string, b: number|string)")
def _modulo(first: Any, second: Any) -> Any:
    match _operand(first), _divisor(second):
        case float(left), float(right):
            return _remainder(left, right)
        case Quantity() as left, Quantity() as right:
            return str(Quantity(Fraction(_remainder(left.amount, right.amount)), left.style))
        case _Duration(left), _Duration(right):
            return duration_text(_remainder(left, right))
        case left, right:
            raise _mismatch(left, right)


@function("round(n: number, places: number)")
def _round(value: float, places: float) -> Any:
    if places < 0 or places != int(places):
        raise ArgumentError("places must be a whole number, 0 or more")
    shift = 10.0**places
    # Halves go away from zero, not to the even neighbour.
    return number(math.copysign(math.floor(Fraction(abs(value) * shift) + Fraction(1, 2)), value) / shift)
