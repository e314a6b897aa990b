"""The labels and annotations by which a generated object shows which rule and trigger made it.

They decide what may be updated or pruned, and they reveal cycles of rules. Clusters store them, so their names and
formats must not change.
"""

import hashlib
import json
import re
from typing import TypeAlias

from keyturn.kube.metadata import annotations, labels
from keyturn.kube.objects import Object, mapping
from keyturn.kube.well_known import OBJECT_COPIES
from keyturn.policy.diff import value_at
from keyturn.policy.markers import MARKER_PREFIX, Marker
from keyturn.policy.results import ObjectId

# A label's value has room for 63 characters and a name may have 253, so labels hold hashes of the names.
RULE_LABEL = "generated.keyturn.dev/rule"
TRIGGER_LABEL = "generated.keyturn.dev/trigger"
# Each trigger and rule that led to the object, in full, the nearest last.
LINEAGE = "generated.keyturn.dev/from"
# The object's own namespace and name, which tell it from a copy that was made by hand.
_GENERATED_AS = "generated.keyturn.dev/as"
MARKER_PREFIXES = ("generated.keyturn.dev/", MARKER_PREFIX)
Lineage: TypeAlias = list[tuple[ObjectId, str]]

# With these, another tool would take the copy for its own, or find the source's old values in it.
_NOT_COPIED = re.compile(
    r"(?:[^/]*\.)?(?:keyturn\.dev|kyverno\.io|helm\.sh|argoproj\.io|fluxcd\.io|k14s\.io|external-secrets\.io"
    r"|cattle\.io|kubectl\.kubernetes\.io|applyset\.kubernetes\.io)/.*|app\.kubernetes\.io/(?:managed-by|instance)"
)


def owner_labels(rule: str, trigger: ObjectId) -> dict[str, str]:
    """Return the labels of the objects that this rule generates for this trigger."""
    return {RULE_LABEL: _hashed(rule), TRIGGER_LABEL: _hashed("/".join(trigger))}


def lineage(body: Object) -> Lineage:
    """Return each trigger and rule that led to the object, the nearest last. A damaged annotation gives none."""
    try:
        steps = json.loads(value_at(body, ("metadata", "annotations", LINEAGE)))
        return [(ObjectId(*(str(s["trigger"][key]) for key in ObjectId._fields)), str(s["rule"])) for s in steps]
    except (TypeError, ValueError, LookupError, RecursionError):
        return []


def is_owned(body: Object, rule: str, trigger: ObjectId) -> bool:
    """Whether this rule generated the object for this trigger. A copy that was made by hand does not count."""
    is_original = mapping(body, "metadata", "annotations").get(_GENERATED_AS) == _address(body)
    has_labels = owner_labels(rule, trigger).items() <= labels(body).items()
    return is_original and has_labels and lineage(body)[-1:] == [(trigger, rule)]


def with_lineage(body: Object, ancestors: Lineage) -> Object:
    """Return the object with the labels and annotations of one that `ancestors` led to."""
    trigger, rule = ancestors[-1]
    steps = [{"rule": name, "trigger": identity._asdict()} for identity, name in ancestors]
    metadata = body["metadata"]
    notes = {LINEAGE: json.dumps(steps, separators=(",", ":")), _GENERATED_AS: _address(body)}
    added = {"labels": owner_labels(rule, trigger), "annotations": notes}
    return body | {"metadata": metadata | {name: (metadata.get(name) or {}) | added[name] for name in added}}


def without_markers(body: Object) -> Object:
    """Return the object without the labels and annotations that the engine itself adds."""
    metadata = dict(body.get("metadata") or {})
    for section in ("labels", "annotations"):
        entries = metadata.pop(section, None) or {}
        if kept := {key: text for key, text in entries.items() if not key.startswith(MARKER_PREFIXES)}:
            metadata[section] = kept
    return body | {"metadata": metadata}


def clone_of(source: Object) -> Object:
    """Return what a clone takes from its source: no status, and of the metadata only labels and annotations."""
    metadata = {}
    for section in ("labels", "annotations"):
        entries = value_at(source, ("metadata", section), None) or {}
        metadata[section] = {
            key: text for key, text in entries.items() if key not in OBJECT_COPIES and not _NOT_COPIED.fullmatch(key)
        }
    for name, text in annotations(source).items():
        # The copy's values are transformed already, and it is Keyturn that sends them.
        if name.startswith(MARKER_PREFIX) and (marker := Marker.read(source, name)):
            metadata["annotations"][name] = marker._replace(writes=0).text(str(json.loads(text).get("rule")))
    return {key: value for key, value in source.items() if key != "status"} | {"metadata": metadata}


def describe_cycle(ancestors: Lineage, end: ObjectId | None = None) -> str:
    """Return a sentence that names each step of a cycle. `end` is the ancestor that would have been replaced."""
    steps = [f"{identity} -> rule {rule}" for identity, rule in ancestors]
    return "a cycle was stopped: " + " -> ".join([*steps, str(end)] if end else steps) + ("" if end else " again")


def _address(body: Object) -> str:
    return "/".join(ObjectId.of(body)[2:])


def _hashed(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:32]
