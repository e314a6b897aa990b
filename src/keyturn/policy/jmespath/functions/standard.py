"""JMESPath's own functions, where Go's differ from the Python library's in order, equality and number syntax."""

import math
import re
from collections.abc import Callable
from typing import Any

from keyturn.go.encoding import equal, runes, to_bytes, to_json
from keyturn.policy.jmespath.errors import ArgumentError
from keyturn.policy.jmespath.limits import check_size
from keyturn.policy.jmespath.registry import NUMBERS, function, number, type_name

_DECIMAL = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")

function("abs(n: number)")(abs)
function("ceil(n: number)")(math.ceil)
function("floor(n: number)")(math.floor)
function("length(subject: string|array|object)")(len)
function("type(value: any)")(type_name)
function("keys(object: object)")(lambda entries: list(entries))
function("values(object: object)")(lambda entries: list(entries.values()))
function("starts_with(text, prefix)")(lambda text, prefix: to_bytes(text).startswith(to_bytes(prefix)))
function("ends_with(text, suffix)")(lambda text, suffix: to_bytes(text).endswith(to_bytes(suffix)))
function("to_array(value: any)")(lambda value: value if isinstance(value, list) else [value])
function("to_string(value: any)")(lambda value: value if isinstance(value, str) else to_json(value))
function("not_null(value: any, ...)")(lambda *values: next((value for value in values if value is not None), None))
function("merge(object: object, ...)")(lambda *objects: {key: each[key] for each in objects for key in each})
function("map(expression: &expression, array: array)")(lambda step, items: list(map(step, items)))
function("reverse(subject: string|array)")(lambda items: (runes(items) if isinstance(items, str) else items)[::-1])


@function("avg(numbers: array)")
def _avg(numbers: list[Any]) -> Any:
    if not all(type(item) in NUMBERS for item in numbers):
        raise ArgumentError("every item must be a number")
    return number(sum(numbers) / len(numbers)) if numbers else None


@function("contains(subject: string|array, item: any)")
def _contains(subject: str | list[Any], wanted: Any) -> bool:
    if isinstance(subject, str):
        return isinstance(wanted, str) and to_bytes(wanted) in to_bytes(subject)
    return any(equal(item, wanted) for item in subject)


@function("join(separator, strings: array)")
def _join(separator: str, strings: list[Any]) -> str:
    if not all(isinstance(item, str) for item in strings):
        raise ArgumentError("every item must be a string (is a key missing?)")
    check_size(sum(map(len, strings)) + len(separator) * len(strings))
    return separator.join(strings)


@function("to_number(value: any)")
def _to_number(value: Any) -> Any:
    if isinstance(value, str) and _DECIMAL.fullmatch(value) and math.isfinite(float(value)):
        return number(float(value))
    return value if type(value) in NUMBERS else None


def _ranked(items: list[Any], step: Callable[[Any], Any] | None) -> list[tuple[Any, Any]]:
    """Return each item paired with the key that it sorts by."""
    keys = list(map(step, items)) if step else items
    if all(isinstance(key, str) for key in keys):
        keys = list(map(to_bytes, keys))
    elif not all(type(key) in NUMBERS for key in keys) and not (step and len(items) == 1):
        raise ArgumentError("only numbers, or only strings, can be put in order")
    return list(zip(keys, items, strict=True))


@function("sort(array: array)")
@function("sort_by(array: array, expression: &expression)")
def _sort(items: list[Any], step: Callable[[Any], Any] | None = None) -> list[Any]:
    return [item for _, item in sorted(_ranked(items, step), key=lambda pair: pair[0])]


@function("min(array: array)")
@function("min_by(array: array, expression: &expression)")
def _min(items: list[Any], step: Callable[[Any], Any] | None = None) -> Any:
    return min(_ranked(items, step), key=lambda pair: pair[0])[1] if items else None


@function("max(array: array)")
@function("max_by(array: array, expression: &expression)")
def _max(items: list[Any], step: Callable[[Any], Any] | None = None) -> Any:
    return max(_ranked(items, step), key=lambda pair: pair[0])[1] if items else None
