"""Semantic versions and their ranges, in the dialect of Go's blang/semver."""

import operator
import re
from collections.abc import Callable
from typing import Any

from keyturn.policy.jmespath.errors import ArgumentError
from keyturn.policy.jmespath.registry import function

_NUMBER = r"(?:0|[1-9][0-9]{0,18})"
_TAG = rf"(?:{_NUMBER}|[0-9]*+[-A-Za-z][-0-9A-Za-z]*+)"
_VERSION = re.compile(
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_TAG}(?:\.{_TAG})*))?(?:\+[-0-9A-Za-z]++(?:\.[-0-9A-Za-z]++)*)?"
)
_WILDCARD = re.compile(rf"({_NUMBER})(?:\.({_NUMBER})|\.x)?\.x")
_COMPARISON = re.compile(r"(>=|<=|==|!=|[<>=!]?)(.*)", re.DOTALL)
_OPERATORS: dict[str, Callable[[int, int], bool]] = {">": operator.gt, ">=": operator.ge, "<": operator.lt}
_OPERATORS |= {"<=": operator.le, "!": operator.ne, "!=": operator.ne}


def _sort_key(text: str) -> tuple[Any, ...] | None:
    """Return a tuple that sorts as the version does, or None if the text is not a version."""
    if not (found := _VERSION.fullmatch(text)):
        return None
    tags = [(0, int(tag)) if tag.isdigit() else (1, tag) for tag in found[4].split(".")] if found[4] else []
    return int(found[1]), int(found[2]), int(found[3]), not tags, tags


def _holds(version: tuple[Any, ...], comparison: str) -> bool:
    symbol, bound = _COMPARISON.findall(comparison)[0]
    if wildcard := _WILDCARD.fullmatch(bound):
        major, minor = int(wildcard[1]), int(wildcard[2] or 0)
        beyond = (major, minor + 1) if wildcard[2] else (major + 1, 0)
        side = (version >= (*beyond, 0, True, [])) - (version < (major, minor, 0, True, []))
    elif limit := _sort_key(bound):
        side = (version > limit) - (version < limit)
    else:
        raise ArgumentError("the range is not valid: a version has three numbers and no v, as 1.2.3")
    return _OPERATORS.get(symbol, operator.eq)(side, 0)


@function("semver_compare(version, range)")
def _semver_compare(version: str, ranges: str) -> bool:
    # Kyverno takes what is no version, such as the tag `latest`, for 0.0.0, and policies count on that.
    rank = _sort_key(version) or (0, 0, 0, True, [])
    choices = [choice.split() or [""] for choice in re.sub(r"(?<=[<>=]) +", "", ranges).split("||")]
    # Every comparison is made, so that a bad one fails whatever the version.
    results = [[_holds(rank, comparison) for comparison in choice] for choice in choices]
    return any(map(all, results))
