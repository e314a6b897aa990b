"""The record of an object's keys, as it is stored: each key's fingerprint, and when the key last changed.

The record is JSON in the annotation `keyturn.dev/keys`, and the controller keeps a copy in the same form. Clusters
store the names of these fields, so none may change, and a new field must be optional.
"""

import base64
import hmac
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, NamedTuple, TypeAlias

import msgspec

from keyturn.errors import InputError
from keyturn.history.changes import Change, PastValue
from keyturn.kube.data import Contents
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import annotations
from keyturn.kube.refs import Ref
from keyturn.kube.well_known import RECORD
from keyturn.values import Value

FORMAT = 1
# What the record adds to an object's annotations for each key, beside the key's name.
RECORD_BYTES_PER_KEY = 24
# This is longer than a write can be under way.
_WRITE_SECONDS = 600
# These two limits keep the record within the room that a plan leaves for it.
_REMOVALS_KEPT = 50
_PAST_VALUES_KEPT = 30
# A time past this bound is damage, and sums with it would overflow.
_Time: TypeAlias = Annotated[float, msgspec.Meta(gt=-1e11, lt=1e11)]


class RecordedKey(NamedTuple):
    """What a record says of one key."""

    # None for a key that was removed.
    fingerprint: str | None
    change: Change


class _Entry(msgspec.Struct, omit_defaults=True):
    """One `Change`, and the fingerprints of all the keys that share it."""

    after: _Time
    version: int
    keys: dict[str, str | None]
    # The write that makes a change cannot know when it will land. Until a later write fills this in, the time that
    # managedFields give for the record stands in.
    before: _Time | None = None
    written: bool = False
    pending: bool = False
    replaced: PastValue | None = None
    restored: PastValue | None = None
    manual: bool = msgspec.field(default=False, name="bounded")
    added: bool = False


class _Format(msgspec.Struct):
    format: int


class Record(_Format, rename="camel", omit_defaults=True):
    """A record as it was decoded."""

    # Identifies the key that the fingerprints were made with.
    key_id: str
    # The fingerprints were still true at this time.
    seen: _Time
    changes: list[_Entry]
    # Only in the controller's copy, and only while the object has no record of its own: the resourceVersion of the
    # object that the copy was last checked against.
    checked_version: int | None = None

    def recorded_keys(self, holder: LiveObject | None = None) -> dict[str, RecordedKey]:
        """Return what is recorded of each key. `holder` is the object that the record is on, unless it is a copy."""
        owners = holder.metadata_owners("annotations", RECORD) if holder else ()
        written_at = min((owner.time + 1 for owner in owners), default=math.inf)
        found: dict[str, RecordedKey] = {}
        for entry in self.changes:
            latest = entry.before or min(written_at, entry.after + _WRITE_SECONDS)
            flags = entry.written, entry.pending, entry.replaced, entry.restored, entry.manual, entry.added
            change = Change(entry.after, latest, entry.version, *flags)
            found |= {key: RecordedKey(fingerprint, change) for key, fingerprint in entry.keys.items()}
        return found

    def key_changes(self) -> dict[str, Change]:
        """Return the last change of each key, from a copy of a record."""
        return {key: recorded.change for key, recorded in self.recorded_keys().items()}


def encode_record(
    ref: Ref,
    contents: Contents,
    changes: Mapping[str, Change],
    fingerprint_key: Value,
    now: float,
    checked_version: int | None = None,
) -> str:
    """Return the text of a record. A change whose `latest` is infinite is the one that is being written with it."""
    if sum(bool(change.replaced or change.restored) for change in changes.values()) > _PAST_VALUES_KEPT:
        changes = {key: replace(change, replaced=None, restored=None) for key, change in changes.items()}
    removals = sorted(changes.keys() - contents.data.keys(), key=lambda key: changes[key].earliest, reverse=True)
    forgotten = {key for key in removals[_REMOVALS_KEPT:] if not changes[key].pending}
    entries: dict[Change, _Entry] = {}
    for key, change in changes.items():
        if key in forgotten:
            continue
        if change not in entries:
            entries[change] = _entry(change)
        value = contents.data.get(key)
        entries[change].keys[key] = None if value is None else fingerprint(fingerprint_key, ref, key, value)
    record = Record(FORMAT, _key_id(fingerprint_key), _rounded_down(now), list(entries.values()), checked_version)
    return msgspec.json.encode(record).decode()


def decode_record(text: str, fingerprint_key: Value, about: str = "a record") -> Record | None:
    """Return the record, or None if it is damaged or was made with another fingerprint key.

    Raises InputError, which names `about`, if a newer Keyturn wrote it.
    """
    try:
        if (number := msgspec.json.decode(text, type=_Format).format) > FORMAT:
            raise InputError(f"{about} was written by a newer Keyturn (record format {number}); upgrade")
        found = msgspec.json.decode(text, type=Record)
    except (msgspec.DecodeError, RecursionError):
        return None
    return found if found.key_id == _key_id(fingerprint_key) else None


def trusted_record(live: LiveObject, fingerprint_key: Value | None) -> Record | None:
    """Return the record on an object, unless there is none or it came back with a backup.

    A restored backup brings a record that fits its values, and that knows nothing of what has run since.
    """
    text = annotations(live.body).get(RECORD)
    found = decode_record(text, fingerprint_key, live.ref.qualified) if text and fingerprint_key else None
    if found is None:
        return None
    is_older_than_object = live.created > found.seen + _WRITE_SECONDS
    was_written_by_another = any(not owner.is_keyturn for owner in live.metadata_owners("annotations", RECORD))
    return None if is_older_than_object or was_written_by_another else found


def fingerprint(fingerprint_key: Value, ref: Ref, key: str, value: Value) -> str:
    """Return a keyed hash of a value. The names are hashed with it, so two keys with one value do not show that."""
    return _digest(fingerprint_key, f"{ref}\0{key}\0".encode() + value.reveal(), 12)


def _entry(change: Change) -> _Entry:
    return _Entry(
        after=_rounded_down(change.earliest),
        version=change.version,
        keys={},
        before=None if math.isinf(change.latest) else math.ceil(change.latest),
        written=change.written,
        pending=change.pending,
        replaced=change.replaced if change.pending else None,
        restored=change.restored,
        manual=change.manual,
        added=change.added,
    )


def _key_id(fingerprint_key: Value) -> str:
    return _digest(fingerprint_key, b"key id", 6)


def _digest(fingerprint_key: Value, message: bytes, size: int) -> str:
    return base64.urlsafe_b64encode(hmac.digest(fingerprint_key.reveal(), message, "sha256")[:size]).decode()


def _rounded_down(seconds: float) -> float:
    return math.floor(seconds * 10) / 10
