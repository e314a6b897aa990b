"""Turning the syntax tree of an expression into a Python function.

The library's own interpreter reads a missing key as null. In Kyverno it is an error along a plain path and on the right
of &&, and null everywhere else.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from keyturn.errors import InputError
from keyturn.go.encoding import equal
from keyturn.policy.jmespath.calls import find_function
from keyturn.policy.jmespath.errors import ExpressionError, UnknownKeyError
from keyturn.policy.jmespath.limits import ITEM_SIZE, check_size, size_of
from keyturn.policy.jmespath.registry import NUMBERS
from keyturn.policy.jmespath.time_limit import check_time

SyntaxNode: TypeAlias = dict[str, Any]
Evaluator: TypeAlias = Callable[[Any], Any]

_ORDERINGS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}


def build(node: SyntaxNode) -> Evaluator:
    """Return a function that evaluates the node on a value."""
    return _BUILDERS[node["type"]](node)


def _or_null(node: SyntaxNode, forgiven: type[ExpressionError] = UnknownKeyError) -> Evaluator:
    """Do as `build`, but have the function return null in place of raising `forgiven`."""
    step = build(node)

    def run(value: Any) -> Any:
        try:
            return step(value)
        except forgiven:
            return None

    return run


def _is_true(value: Any) -> bool:
    return bool(value) or type(value) in NUMBERS


def _field(node: SyntaxNode) -> Evaluator:
    key = node["value"]

    def run(value: Any) -> Any:
        if type(value) is not dict and not isinstance(value, Mapping):
            return None
        try:
            return value[key]
        except KeyError:
            raise UnknownKeyError(key) from None

    return run


def _chain(steps: Iterable[Evaluator]) -> Evaluator:
    ordered = tuple(steps)

    def run(value: Any) -> Any:
        for step in ordered:
            value = step(value)
        return value

    return run


def _index(node: SyntaxNode) -> Evaluator:
    index = node["value"]
    return lambda value: value[index] if isinstance(value, list) and -len(value) <= index < len(value) else None


def _slice(node: SyntaxNode) -> Evaluator:
    part = slice(*node["children"])
    if part.step == 0:
        raise InputError("a slice's step cannot be 0")
    return lambda value: value[part] if isinstance(value, list) else None


def _comparator(node: SyntaxNode) -> Evaluator:
    left, right = map(_or_null, node["children"])
    if node["value"] in ("eq", "ne"):
        wanted = node["value"] == "eq"
        return lambda value: equal(left(value), right(value)) is wanted
    ordered = _ORDERINGS[node["value"]]

    def run(value: Any) -> Any:
        first, second = left(value), right(value)
        return ordered(first, second) if type(first) in NUMBERS and type(second) in NUMBERS else None

    return run


def _or(node: SyntaxNode) -> Evaluator:
    left, right = map(_or_null, node["children"])
    return lambda value: first if _is_true(first := left(value)) else right(value)


def _and(node: SyntaxNode) -> Evaluator:
    left, right = _or_null(node["children"][0]), build(node["children"][1])
    return lambda value: right(value) if _is_true(first := left(value)) else first


def _not(node: SyntaxNode) -> Evaluator:
    inner = _or_null(node["children"][0])
    return lambda value: not _is_true(inner(value))


def _each(step: Evaluator, items: Iterable[Any]) -> list[Any]:
    return [result for item in items if (result := step(item)) is not None]


def _projection(node: SyntaxNode) -> Evaluator:
    left, right = map(_or_null, node["children"])
    return lambda value: _each(right, items) if isinstance(items := left(value), list) else None


def _value_projection(node: SyntaxNode) -> Evaluator:
    left, right = _or_null(node["children"][0], ExpressionError), _or_null(node["children"][1])
    return lambda value: _each(right, found.values()) if isinstance(found := left(value), Mapping) else None


def _filter_projection(node: SyntaxNode) -> Evaluator:
    left = _or_null(node["children"][0], ExpressionError)
    right, test = map(_or_null, node["children"][1:])

    def run(value: Any) -> Any:
        items = left(value)
        return _each(right, (item for item in items if _is_true(test(item)))) if isinstance(items, list) else None

    return run


def _flatten(node: SyntaxNode) -> Evaluator:
    left = _or_null(node["children"][0], ExpressionError)

    def run(value: Any) -> Any:
        if not isinstance(items := left(value), list):
            return None
        check_size(ITEM_SIZE * sum(len(item) for item in items if isinstance(item, list)))
        return [inner for item in items for inner in (item if isinstance(item, list) else [item])]

    return run


def _bounded(value: Any) -> Any:
    check_time()
    check_size(size_of(value))
    return value


def _select_list(node: SyntaxNode) -> Evaluator:
    steps = [_or_null(child) for child in node["children"]]
    return lambda value: None if value is None else _bounded([step(value) for step in steps])


def _select_object(node: SyntaxNode) -> Evaluator:
    steps = {pair["value"]: _or_null(pair["children"][0]) for pair in node["children"]}
    return lambda value: None if value is None else _bounded({key: step(value) for key, step in steps.items()})


def _call(node: SyntaxNode) -> Evaluator:
    call = find_function(node["value"], node["children"]).call
    steps = [_reference(child) if child["type"] == "expref" else _or_null(child) for child in node["children"]]
    return lambda value: call([step(value) for step in steps])


def _reference(node: SyntaxNode) -> Evaluator:
    step = _or_null(node["children"][0])
    return lambda _: step


def _stray_reference(_node: SyntaxNode) -> Evaluator:
    raise InputError("&expression can only be an argument of map, sort_by, min_by or max_by")


_BUILDERS: dict[str, Callable[[SyntaxNode], Evaluator]] = {
    "field": _field,
    "subexpression": lambda node: _chain(map(build, node["children"])),
    "index_expression": lambda node: _chain(map(build, node["children"])),
    "pipe": lambda node: _chain(map(_or_null, node["children"])),
    "literal": lambda node: lambda _: node["value"],
    "current": lambda _: lambda value: value,
    "identity": lambda _: lambda value: value,
    "index": _index,
    "slice": _slice,
    "comparator": _comparator,
    "or_expression": _or,
    "and_expression": _and,
    "not_expression": _not,
    "projection": _projection,
    "value_projection": _value_projection,
    "filter_projection": _filter_projection,
    "flatten": _flatten,
    "multi_select_list": _select_list,
    "multi_select_dict": _select_object,
    "function_expression": _call,
    "expref": _stray_reference,
}
