"""Kyverno's wildcards, and label selectors that may hold them."""

import re
from collections.abc import Mapping
from typing import Any

from keyturn.policy.jmespath import matches_glob
from keyturn.policy.results import RuleError
from keyturn.policy.syntax import PolicyNode

_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_TERM = re.compile(r"\s*(!?)\s*([-\w./]+)\s*(?:(!=|==?)\s*([-\w.]*)|\s(in|notin)\s*\(([-\w.,\s]*)\))?\s*(?:,|$)")


class Verbatim(str):
    """Text from a value. Its `*` is a star and its `|` a bar, whatever it is compared with."""

    __slots__ = ()


def has_wildcard(text: str) -> bool:
    return ("*" in text or "?" in text) and not isinstance(text, Verbatim)


def glob(pattern: str, text: str) -> bool:
    return matches_glob(pattern, text) if has_wildcard(pattern) else pattern == text


def has_entries(wanted: Mapping[str, Any], entries: Mapping[str, Any]) -> bool:
    return all(
        any(glob(key, name) and glob(str(value), text or "") for name, text in entries.items())
        for key, value in wanted.items()
    )


def check_selector(node: PolicyNode) -> PolicyNode:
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


def selects(selector: Mapping[str, Any], labels: Mapping[str, Any]) -> bool:
    for term in selector.get("matchExpressions") or ():
        operator, key = term["operator"], str(term["key"])
        found = key in labels and ("Exist" in operator or labels[key] in (term.get("values") or ()))
        if found == ("Not" in operator):
            return False
    return has_entries(selector.get("matchLabels") or {}, labels)


def parse_selector(text: str) -> dict[str, Any]:
    """From the form that a URL has."""
    terms, index = [], 0
    while index < len(text):
        found = _TERM.match(text, index)
        if not found:
            raise RuleError("the labelSelector is not valid")
        negated, key, sign, value, word, listed = found.groups()
        if sign or word:
            values = [value] if sign else [each.strip() for each in listed.split(",")]
            terms.append(
                {"key": key, "operator": "NotIn" if (sign or word) in ("!=", "notin") else "In", "values": values}
            )
        else:
            terms.append({"key": key, "operator": "DoesNotExist" if negated else "Exists"})
        index = found.end()
    return {"matchExpressions": terms}
