"""How a generated object shows which rule and trigger made it, and what a copy takes from its source."""

import hashlib
import json
import re
from typing import TypeAlias

from keyturn.kube.objects import Object
from keyturn.kube.well_known import OBJECT_COPIES
from keyturn.policy.diff import value_at
from keyturn.policy.markers import MARKER_PREFIX, Marker
from keyturn.policy.results import ObjectId

# A label's value has room for 63 characters and a name may have 253, so labels hold hashes of the names.
RULE_LABEL = "generated.keyturn.dev/rule"
TRIGGER_LABEL = "generated.keyturn.dev/trigger"
# Each trigger and rule that led to the object, in full, the nearest last.
LINEAGE = "generated.keyturn.dev/from"
_SELF = "generated.keyturn.dev/as"
MARKS = ("generated.keyturn.dev/", MARKER_PREFIX)
Lineage: TypeAlias = list[tuple[ObjectId, str]]

# With these, another tool would take the copy for its own, or find the source's old values in it.
_NOT_COPIED = re.compile(
    r"(?:[^/]*\.)?(?:keyturn\.dev|kyverno\.io|helm\.sh|argoproj\.io|fluxcd\.io|k14s\.io|external-secrets\.io"
    r"|cattle\.io|kubectl\.kubernetes\.io|applyset\.kubernetes\.io)/.*|app\.kubernetes\.io/(?:managed-by|instance)"
)


def labels(rule: str, trigger: ObjectId) -> dict[str, str]:
    return {RULE_LABEL: _hashed(rule), TRIGGER_LABEL: _hashed("/".join(trigger))}


def lineage(body: Object) -> Lineage:
    try:
        steps = json.loads(value_at(body, ("metadata", "annotations", LINEAGE)))
        return [(ObjectId(*(str(s["trigger"][key]) for key in ObjectId._fields)), str(s["rule"])) for s in steps]
    except (TypeError, ValueError, LookupError, RecursionError):
        return []


def is_owned(body: Object, rule: str, trigger: ObjectId) -> bool:
    """A marker that came along when someone copied the object by hand names another object, and does not count."""
    present = value_at(body, ("metadata", "labels"), None) or {}
    is_same = value_at(body, ("metadata", "annotations", _SELF), None) == _address(body)
    return is_same and labels(rule, trigger).items() <= present.items() and lineage(body)[-1:] == [(trigger, rule)]


def marked(body: Object, ancestors: Lineage) -> Object:
    trigger, rule = ancestors[-1]
    steps = [{"rule": name, "trigger": identity._asdict()} for identity, name in ancestors]
    metadata = body["metadata"]
    annotations = {LINEAGE: json.dumps(steps, separators=(",", ":")), _SELF: _address(body)}
    added = {"labels": labels(rule, trigger), "annotations": annotations}
    return body | {"metadata": metadata | {name: (metadata.get(name) or {}) | added[name] for name in added}}


def content(body: Object) -> Object:
    """Without Keyturn's markers."""
    metadata = dict(body.get("metadata") or {})
    for section in ("labels", "annotations"):
        entries = metadata.pop(section, None) or {}
        if kept := {key: text for key, text in entries.items() if not key.startswith(MARKS)}:
            metadata[section] = kept
    return body | {"metadata": metadata}


def copied(source: Object) -> Object:
    """Of the metadata, only labels and annotations: no owner, finalizer or server's field."""
    metadata = {}
    for section in ("labels", "annotations"):
        entries = value_at(source, ("metadata", section), None) or {}
        metadata[section] = {
            key: text for key, text in entries.items() if key not in OBJECT_COPIES and not _NOT_COPIED.fullmatch(key)
        }
    for name, text in (value_at(source, ("metadata", "annotations"), None) or {}).items():
        # The copy's values are transformed already, and it is Keyturn that sends them.
        if name.startswith(MARKER_PREFIX) and (marker := Marker.read(source, name)):
            metadata["annotations"][name] = marker._replace(writes=0).text(str(json.loads(text).get("rule")))
    return {key: value for key, value in source.items() if key != "status"} | {"metadata": metadata}


def name_cycle(ancestors: Lineage, end: ObjectId | None = None) -> str:
    steps = [f"{identity} -> rule {rule}" for identity, rule in ancestors]
    return "a cycle was stopped: " + " -> ".join([*steps, str(end)] if end else steps) + ("" if end else " again")


def _address(body: Object) -> str:
    return "/".join(ObjectId.of(body)[2:])


def _hashed(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:32]
