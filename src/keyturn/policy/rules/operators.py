"""How Kyverno compares: the operators of conditions, and the scalars of patterns."""

import json
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any, TypeAlias

from keyturn.go.durations import SECOND, parse_duration
from keyturn.go.encoding import as_text, equal
from keyturn.policy.jmespath import ExpressionError, compile, parse_quantity
from keyturn.policy.selectors import Verbatim, glob

Comparison: TypeAlias = Callable[[Any, Any], bool]
_BOUND = r"[-+]?\d+(?:\.\d+)?[A-Za-z]*"
_RANGE = re.compile(rf"({_BOUND})(!?)-({_BOUND})")
_SIGNED = re.compile(r"(>=|<=|[<>!])(.+)", re.DOTALL)
_FLOAT = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_SIGNS: dict[str, Comparison] = {
    "": operator.eq,
    "!": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}
_ORDERS = {"GreaterThan": ">", "GreaterThanOrEquals": ">=", "LessThan": "<", "LessThanOrEquals": "<="}
_LONGEST_NUMBER = 100
_VERSIONS = compile("semver_compare(version, range)")


def fits(value: Any, pattern: Any) -> bool:
    """Whether a field's value meets a scalar of a pattern."""
    if isinstance(pattern, Verbatim):
        return bool(value == pattern)
    if isinstance(pattern, str):
        choices = (choice.split("&") for choice in pattern.split("|"))
        return value == pattern or any(all(_fits(value, term.strip(" ")) for term in terms) for terms in choices)
    if pattern is None:
        return not value and not isinstance(value, dict | list)
    return value is pattern if isinstance(pattern, bool) else _number(value) == pattern


def _fits(value: Any, term: str) -> bool:
    if found := _RANGE.fullmatch(term):
        low, outside, high = found.groups()
        if outside:
            return _fits(value, f"<{low}") or _fits(value, f">{high}")
        return _fits(value, f">={low}") and _fits(value, f"<={high}")
    signed = _SIGNED.fullmatch(term)
    sign, operand = (signed[1], signed[2].strip()) if signed else ("", term)
    if isinstance(value, dict | list):
        return False
    text = "0" if value is None else as_text(value)
    for measure in (_duration, _quantity):
        if (right := measure(operand)) is not None and (left := measure(text)) is not None:
            return _SIGNS[sign](left, right)
    return value is not None and sign in ("", "!") and glob(operand, text) != bool(sign)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _number(value: Any) -> Any:
    if isinstance(value, str) and len(value) < _LONGEST_NUMBER and _FLOAT.fullmatch(value):
        return int(value) if value.lstrip("+-").isdigit() else float(value)
    return value if _is_number(value) else None


def _duration(value: Any) -> int | None:
    return parse_duration(value) if isinstance(value, str) and len(value) < _LONGEST_NUMBER else None


def _quantity(value: Any) -> Fraction | None:
    found = parse_quantity(value) if isinstance(value, str) and len(value) < _LONGEST_NUMBER else None
    return found.amount if found else None


def _seconds(value: Any) -> int | None:
    return int(value) * SECOND if _is_number(value) else _duration(value)


def _durations(key: Any, value: Any) -> tuple[int, int] | None:
    """If one side is a duration, and the other is one too or a number of seconds."""
    left, right = (None if side == "0" else _seconds(side) for side in (key, value))
    return None if left is None or right is None or (_is_number(key) and _is_number(value)) else (left, right)


def _equals(key: Any, value: Any) -> bool:
    if _is_number(key):
        return bool(key == _number(value))
    if not isinstance(key, str):
        return key is not None and equal(key, value)
    if pair := _durations(key, value):
        return pair[0] == pair[1]
    if not isinstance(value, str):
        return False
    if (amount := _quantity(key)) is not None and (other := _quantity(value)) is not None:
        return amount == other
    return glob(value, key)


def _is_ordered(sign: str, key: Any, value: Any) -> bool:
    test = _SIGNS[sign]
    if pair := _durations(key, value):
        return test(*pair)
    for measure in (_quantity, _number):
        if (left := measure(key)) is not None and (right := measure(value)) is not None:
            return test(left, right)
    try:
        return bool(_VERSIONS.search({"version": key, "range": f"{sign}{value}"}))
    except ExpressionError:
        return False


def _lasts(test: Comparison, key: Any, value: Any) -> bool:
    left, right = _seconds(key), _seconds(value)
    return left is not None and right is not None and test(left, right)


def _members(key: Any, value: Any) -> list[bool] | None:
    """For each of the keys, whether `value` has it. None where Kyverno finds the types unfit, which is always false."""
    if key is None or isinstance(key, dict) or value is None or isinstance(value, dict):
        return None
    keys = [as_text(each) for each in (key if isinstance(key, list) else [key])]
    if isinstance(value, str) and not isinstance(value, Verbatim):
        if _RANGE.fullmatch(value):
            return [fits(each, value) for each in keys]
        if value.lstrip().startswith("["):
            value = _decoded(value)
    values = [as_text(each) for each in (value if isinstance(value, list) else [value])]
    exact = set(values)
    return [each in exact or any(glob(other, each) or glob(each, other) for other in values) for each in keys]


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _counted(quantifier: Callable[[Any], bool], wanted: bool, key: Any, value: Any) -> bool:
    found = _members(key, value)
    return found is not None and quantifier(each is wanted for each in found)


OPERATORS: dict[str, Comparison] = {
    **dict.fromkeys(("Equals", "Equal"), _equals),
    **dict.fromkeys(("NotEquals", "NotEqual"), lambda key, value: key is not None and not _equals(key, value)),
    **dict.fromkeys(("AllIn", "In"), partial(_counted, all, True)),
    **dict.fromkeys(("AnyNotIn", "NotIn"), partial(_counted, any, False)),
    "AnyIn": partial(_counted, any, True),
    "AllNotIn": partial(_counted, all, False),
    **{name: partial(_is_ordered, sign) for name, sign in _ORDERS.items()},
    **{f"Duration{name}": partial(_lasts, _SIGNS[sign]) for name, sign in _ORDERS.items()},
}
