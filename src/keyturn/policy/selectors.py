"""Kyverno's wildcards, `*` and `?`, and the label selectors of a policy, which may hold them."""

from collections.abc import Mapping
from typing import Any

from keyturn.policy.jmespath import matches_glob
from keyturn.policy.syntax import PolicyNode

_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")


class Verbatim(str):
    """Text that came from a secret value. No character in it is a wildcard or an operator."""

    __slots__ = ()


def has_wildcard(text: str) -> bool:
    """Whether the text is a pattern that can match more than itself."""
    return ("*" in text or "?" in text) and not isinstance(text, Verbatim)


def glob(pattern: str, text: str) -> bool:
    """Whether the whole text matches the pattern."""
    return matches_glob(pattern, text) if has_wildcard(pattern) else pattern == text


def has_entries(wanted: Mapping[str, Any], entries: Mapping[str, Any]) -> bool:
    """Whether each wanted key and value, which may have wildcards, matches one of the labels or annotations."""
    return all(
        any(glob(key, name) and glob(str(value), text or "") for name, text in entries.items())
        for key, value in wanted.items()
    )


def check_selector(node: PolicyNode) -> PolicyNode:
    """Return the field unchanged, or raise InputError if it is not a label selector."""
    node.allow("matchLabels", "matchExpressions")
    for key in node["matchLabels"].mapping():
        node["matchLabels"][key].text("")
    for term in node["matchExpressions"].items():
        term.allow("key", "operator", "values")["key"].text()
        if term["operator"].text() not in _OPERATORS:
            raise term["operator"].error(f"expected one of {', '.join(_OPERATORS)}")
        for value in term["values"].items():
            value.text("")
    return node


def selects(selector: Mapping[str, Any], present: Mapping[str, Any]) -> bool:
    """Whether an object whose labels are `present` meets a selector that `check_selector` has accepted."""
    for term in selector.get("matchExpressions") or ():
        operator, key = term["operator"], str(term["key"])
        found = key in present and ("Exist" in operator or present[key] in (term.get("values") or ()))
        if found == ("Not" in operator):
            return False
    return has_entries(selector.get("matchLabels") or {}, present)
