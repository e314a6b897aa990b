"""Label selectors: reading one that a user typed, and writing a workload's own for a query."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from keyturn.errors import InputError
from keyturn.kube.objects import Object

_TERM = re.compile(
    r"\s*(?:!\s*(?P<absent>[\w./-]+)|(?P<key>[\w./-]+)"
    r"(?:\s*(?P<operator>!=|==|=|:)\s*(?P<value>\*|[\w.-]*)|\s+(?P<set>in|notin)\s*\((?P<values>[\w.,\s-]*)\))?)"
    r"\s*(?:,|\Z)"
)
_OPERATORS = {
    "In": "{key} in ({values})",
    "NotIn": "{key} notin ({values})",
    "Exists": "{key}",
    "DoesNotExist": "!{key}",
}


class _Requirement(NamedTuple):
    key: str
    # None stands for any value.
    values: frozenset[str] | None
    # False if an object with such a label is to be left out.
    wanted: bool


@dataclass(frozen=True, slots=True)
class LabelSelector:
    """A selector as kubectl takes it, with Reloader's `k:v`, `k:*` and `k=*` too. An empty one selects everything."""

    terms: tuple[_Requirement, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a selector such as `team=shop,tier notin (test)`. Raises InputError for any other text."""
        terms, position = [], 0
        while text[position:].strip():
            if not (match := _TERM.match(text, position)):
                raise InputError(f"not a label selector: {text}")
            position = match.end()
            values = None
            if match["set"]:
                values = frozenset(value.strip() for value in match["values"].split(","))
            elif match["operator"] and match["value"] != "*":
                values = frozenset([match["value"]])
            negated = match["absent"] or match["operator"] == "!=" or match["set"] == "notin"
            terms.append(_Requirement(match["absent"] or match["key"], values, not negated))
        return cls(tuple(terms))

    def selects(self, labels: Mapping[str, str]) -> bool:
        """Whether an object with these labels meets every requirement."""
        return all(
            (key in labels and (values is None or labels[key] in values)) is wanted
            for key, values, wanted in self.terms
        )


def selector_query(selector: Object) -> str:
    """Write the `spec.selector` of a live workload as the `labelSelector` of a query."""
    terms = [f"{key}={value}" for key, value in (selector.get("matchLabels") or {}).items()]
    for term in selector.get("matchExpressions") or ():
        terms.append(_OPERATORS[term["operator"]].format(key=term["key"], values=",".join(term.get("values") or ())))
    return ",".join(terms)
