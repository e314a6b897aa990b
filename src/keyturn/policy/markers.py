"""The annotation by which a mutate rule says that it has transformed some fields of an object.

A marker names the rule and the fields, and holds nothing derived from their values. `engine.idempotence` decides when
to write one and when to believe one. Clusters store markers, so their name and format must not change.
"""

import hashlib
import json
from typing import NamedTuple

from keyturn.kube.objects import Object
from keyturn.policy.diff import NamedPath, copy_fields, value_at

MARKER_PREFIX = "transformed.keyturn.dev/"
ANNOTATIONS = ("metadata", "annotations")


class Marker(NamedTuple):
    """The contents of one rule's marker."""

    fields: frozenset[NamedPath]
    # How often admission has written the marker, so that each write gives a new one. It is 0 if made offline.
    writes: int

    @classmethod
    def read(cls, view: Object | None, name: str) -> "Marker | None":
        """Return the marker in the annotation `name`, or None if it is missing or damaged."""
        try:
            found = json.loads(value_at(view, (*ANNOTATIONS, name)))
            fields = frozenset(tuple(map(str, path)) for path in found["fields"] if path)
            return cls(fields, int(found.get("count", 0)))
        except (TypeError, ValueError, LookupError, OverflowError, RecursionError):
            return None

    def text(self, rule: str) -> str:
        """Return the annotation's value, for the rule of this full name."""
        counted = {"count": self.writes} if self.writes else {}
        return json.dumps({"rule": rule, "fields": sorted(self.fields), **counted}, separators=(",", ":"))


def marker_name(rule: str) -> str:
    """Return the name of the annotation for the rule of this full name."""
    return MARKER_PREFIX + hashlib.sha256(rule.encode()).hexdigest()[:16]


def with_marker(body: Object, name: str, text: str) -> Object:
    """Return a copy of the object with this annotation."""
    marked: Object = copy_fields(body, {"metadata": {"annotations": {name: text}}}, [(*ANNOTATIONS, name)])
    return marked
