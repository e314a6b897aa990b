"""What Keyturn keeps for a whole namespace, in the state Secret `keyturn-fingerprint-key`.

The key `key` holds the random bytes that fingerprints are made with. The other keys are what the controller has
learned, which the commands read too, so that both come to the same verdicts:

| Key | Holds |
|---|---|
| `secret.db` | a copy of the object's record, which outlives the object |
| `deployment.web` | the stamp of the workload's last restart, which outlives an owner's revert of the template |
| `pods.deployment.web` | by Pod uid, a stamp for each Pod that is known to have reached its node after a change |
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import msgspec

from keyturn.history.changes import Change
from keyturn.history.managed_fields import estimate_change
from keyturn.history.record import Record, decode_record, fingerprint, trusted_record
from keyturn.kube.live_object import LiveObject
from keyturn.kube.refs import MAX_NAME_LENGTH, Ref
from keyturn.kube.resources import SECRET
from keyturn.kube.well_known import STATE_SECRET
from keyturn.values import Value

FINGERPRINT_KEY = "key"


def state_ref(namespace: str) -> Ref:
    """Return the reference to a namespace's state Secret."""
    return SECRET.ref(namespace, STATE_SECRET)


def entry_name(ref: Ref) -> str:
    """Return the key of the state Secret that holds an object's record, or a workload's last stamp."""
    return _fitting(f"{ref.kind.lower()}.{ref.name}")


def pods_entry_name(workload: Ref) -> str:
    """Return the key of the state Secret that holds the stamps of a workload's Pods."""
    return _fitting(f"pods.{workload.kind.lower()}.{workload.name}")


@dataclass(frozen=True, slots=True, repr=False)
class NamespaceState:
    """The contents of a state Secret. A namespace that Keyturn has never written to has no key and no entries."""

    fingerprint_key: Value | None = None
    entries: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, secret: LiveObject | None) -> Self:
        """Read a state Secret, or stand for one that does not exist."""
        data = dict(secret.contents.data) if secret else {}
        key = data.pop(FINGERPRINT_KEY, None)
        return cls(key or None, {name: value.reveal().decode(errors="replace") for name, value in data.items()})

    def last_restart(self, workload: Ref) -> str:
        """Return the stamp of the controller's last restart of a workload, or an empty one."""
        return self.entries.get(entry_name(workload), "")

    def pod_stamps(self, workload: Ref) -> dict[str, str]:
        """Return, by uid, a stamp for each Pod that the controller saw reach its node after a change."""
        try:
            text = self.entries.get(pods_entry_name(workload))
            return msgspec.json.decode(text, type=dict[str, str]) if text else {}
        except msgspec.DecodeError:
            return {}

    def changes(self, live: LiveObject, now: float) -> dict[str, Change]:
        """Return the last change of each of an object's keys, and of each key that is known to have been removed."""
        own = trusted_record(live, self.fingerprint_key)
        if own is None and self.fingerprint_key and (text := self.entries.get(entry_name(live.ref))):
            # An older copy proves nothing, as the key may have changed and changed back while no controller ran. An
            # object without values is the controller's own view, which it took together with the copy.
            copy = decode_record(text, self.fingerprint_key, live.ref.qualified)
            if copy and (copy.checked_version == live.version or not live.has_values):
                return copy.key_changes()
        return changes_on_object(live, own, self.fingerprint_key, now)


def changes_on_object(
    live: LiveObject, record: Record | None, fingerprint_key: Value | None, now: float
) -> dict[str, Change]:
    """Return each key's last change from the object alone: from its record where that fits, or else estimated."""
    data = live.contents.data
    if record is None or fingerprint_key is None:
        return {key: estimate_change(live, key, now) for key in data}
    changes = {}
    for key, (recorded_fingerprint, recorded) in record.recorded_keys(live).items():
        if key not in data:
            # If the record still has a value for it, another writer removed the key, and nothing tells when.
            changes[key] = Change(record.seen, now + 1, live.version) if recorded_fingerprint else recorded
        elif recorded_fingerprint != fingerprint(fingerprint_key, live.ref, key, data[key]):
            continue
        elif recorded.written and _is_owned_by_others(live, key):
            # The key was changed and changed back, so a container that started in between holds the other value.
            latest = estimate_change(live, key, now, record.seen).latest
            changes[key] = Change(recorded.earliest, latest, live.version)
        else:
            changes[key] = recorded
    return {key: estimate_change(live, key, now, record.seen) for key in data.keys() - changes.keys()} | changes


def _is_owned_by_others(live: LiveObject, key: str) -> bool:
    owners = live.key_owners.get(key, ())
    return bool(owners) and not any(owner.is_keyturn for owner in owners)


def _fitting(name: str) -> str:
    if len(name) <= MAX_NAME_LENGTH:
        return name
    return f"{name[:200]}_{hashlib.sha256(name.encode()).hexdigest()[:32]}"
