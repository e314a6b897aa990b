"""How Kyverno compares two values, in the operators of conditions and in the scalars of patterns.

Strings are compared as durations or quantities where both sides can be read so, and otherwise as text with wildcards.
"""

import json
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any, TypeAlias

from keyturn.go import SECOND, parse_duration
from keyturn.go.encoding import as_text, equal
from keyturn.policy.jmespath import ExpressionError, check_time, compile, parse_quantity
from keyturn.policy.selectors import Verbatim, glob, has_wildcard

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
_SEMVER_COMPARE = compile("semver_compare(version, range)")


def fits(value: Any, pattern: Any) -> bool:
    """Whether a field's value meets a scalar of a pattern, such as `>=2 & <10 | none`."""
    if isinstance(pattern, Verbatim):
        return bool(value == pattern)
    if isinstance(pattern, str):
        choices = (choice.split("&") for choice in pattern.split("|"))
        return value == pattern or any(all(_fits_term(value, term.strip(" ")) for term in terms) for terms in choices)
    if pattern is None:
        return not value and not isinstance(value, dict | list)
    return value is pattern if isinstance(pattern, bool) else _number(value) == pattern


def _fits_term(value: Any, term: str) -> bool:
    check_time()
    if found := _RANGE.fullmatch(term):
        low, outside, high = found.groups()
        if outside:
            return _fits_term(value, f"<{low}") or _fits_term(value, f">{high}")
        return _fits_term(value, f">={low}") and _fits_term(value, f"<={high}")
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


def _nanoseconds(value: Any) -> int | None:
    return int(value) * SECOND if _is_number(value) else _duration(value)


def _durations(key: Any, value: Any) -> tuple[int, int] | None:
    """Return both sides in nanoseconds, if one is a duration and the other is a duration or a number of seconds."""
    left, right = (None if side == "0" else _nanoseconds(side) for side in (key, value))
    are_both_numbers = _is_number(key) and _is_number(value)
    return None if left is None or right is None or are_both_numbers else (left, right)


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
        return bool(_SEMVER_COMPARE.search({"version": key, "range": f"{sign}{value}"}))
    except ExpressionError:
        return False


def _compare_durations(test: Comparison, key: Any, value: Any) -> bool:
    left, right = _nanoseconds(key), _nanoseconds(value)
    return left is not None and right is not None and test(left, right)


def _memberships(key: Any, value: Any) -> list[bool] | None:
    """Return, for each item of `key`, whether `value` has it.

    The result is None for types that Kyverno does not compare, and every operator is then false.
    """
    if key is None or isinstance(key, dict) or value is None or isinstance(value, dict):
        return None
    keys = [as_text(each) for each in (key if isinstance(key, list) else [key])]
    if isinstance(value, str) and not isinstance(value, Verbatim):
        if _RANGE.fullmatch(value):
            return [fits(each, value) for each in keys]
        if value.lstrip().startswith("["):
            value = _json_or_text(value)
    values = [as_text(each) for each in (value if isinstance(value, list) else [value])]
    exact, patterns = set(values), list(filter(has_wildcard, values))

    def is_member(item: str) -> bool:
        if item in exact or any(glob(pattern, item) for pattern in patterns):
            return True
        return has_wildcard(item) and any(glob(item, other) for other in values)

    return list(map(is_member, keys))


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _test_membership(quantifier: Callable[[Any], bool], wanted: bool, key: Any, value: Any) -> bool:
    found = _memberships(key, value)
    return found is not None and quantifier(each is wanted for each in found)


OPERATORS: dict[str, Comparison] = {
    **dict.fromkeys(("Equals", "Equal"), _equals),
    **dict.fromkeys(("NotEquals", "NotEqual"), lambda key, value: key is not None and not _equals(key, value)),
    **dict.fromkeys(("AllIn", "In"), partial(_test_membership, all, True)),
    **dict.fromkeys(("AnyNotIn", "NotIn"), partial(_test_membership, any, False)),
    "AnyIn": partial(_test_membership, any, True),
    "AllNotIn": partial(_test_membership, all, False),
    **{name: partial(_is_ordered, sign) for name, sign in _ORDERS.items()},
    **{f"Duration{name}": partial(_compare_durations, _SIGNS[sign]) for name, sign in _ORDERS.items()},
}
