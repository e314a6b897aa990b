"""x"""

import hashlib
import json
from typing import NamedTuple

from keyturn.kube.objects import Object
from keyturn.policy.diff import NamedPath, value_at

MARKER_PREFIX = "transformed.keyturn.dev/"
ANNOTATIONS = ("metadata", "annotations")


class Marker(NamedTuple):
    fields: frozenset[NamedPath]
    # How often admission has written it, which makes each of those writes a new marker. 0 if it was made offline.
    writes: int

    @classmethod
    def read(cls, view: Object | None, name: str) -> "Marker | None":
        try:
            found = json.loads(value_at(view, (*ANNOTATIONS, name)))
            fields = frozenset(tuple(map(str, path)) for path in found["fields"] if path)
            return cls(fields, int(found.get("count", 0)))
        except (TypeError, ValueError, LookupError, OverflowError, RecursionError):
            return None

    def text(self, rule: str) -> str:
        counted = {"count": self.writes} if self.writes else {}
        return json.dumps({"rule": rule, "fields": sorted(self.fields), **counted}, separators=(",", ":"))


def marker_name(rule: str) -> str:
    return MARKER_PREFIX + hashlib.sha256(rule.encode()).hexdigest()[:16]
