"""When each key last changed: from the record that Keyturn keeps on the object, else from managedFields."""

import base64
import hmac
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, TypeAlias

import msgspec

from keyturn.errors import InputError
from keyturn.history.managed_fields import hint
from keyturn.kube.data import Contents
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import annotations
from keyturn.kube.refs import Ref, core_ref
from keyturn.kube.well_known import RECORD, STATE_SECRET
from keyturn.values import Value

FORMAT = 1
KEY_FIELD = "key"
# What the record adds for each key, beside its name.
BYTES_PER_KEY = 24
# Longer than a write can be under way.
_WRITE_SECONDS = 600
# These two keep the record within the room that a plan leaves for it.
_REMOVALS_KEPT = 50
_SPELLS_KEPT = 30
# Past this, a record is damaged, and sums with it would overflow.
_Time: TypeAlias = Annotated[float, msgspec.Meta(gt=-1e11, lt=1e11)]


class Interval(msgspec.Struct, frozen=True):
    """An earlier time in which a key had one value: from a change between `after` and `before`, to `until` at least."""

    fingerprint: str
    after: float
    before: float
    version: int
    until: float

    @property
    def beginning(self) -> "Change":
        return Change(self.after, self.before, self.version)


@dataclass(frozen=True, slots=True)
class Change:
    """A key took its present value, or was removed, between `earliest` and `latest` on the server's clock."""

    earliest: float
    latest: float
    # From this resourceVersion on, the object has had the value. 0 if it always has.
    version: int
    # Keyturn wrote it, so another owner of the key means that it has been written since.
    written: bool = False
    # Its delivery has begun and not ended.
    pending: bool = False
    # The value that it replaced, kept while it is pending so that a rollback can be recognised.
    replaced: Interval | None = None
    # For a rollback, when the key had this value before. Containers from that time hold it still.
    restored: Interval | None = None
    # The command that made it was told whom to restart, so the controller leaves its delivery to commands.
    bounded: bool = False
    # The object was there before, and lacked the key.
    added: bool = False

    @property
    def is_planned(self) -> bool:
        return math.isinf(self.earliest)


# A change that a plan is yet to write: later than anything that runs.
PLANNED = Change(math.inf, math.inf, 2**63, written=True, pending=True)
# One change of one object. The flags of a Change move on; these do not.
ChangeId: TypeAlias = tuple[Ref, int, float]


def change_id(ref: Ref, change: Change) -> ChangeId:
    return ref, change.version, change.earliest


class _Entry(msgspec.Struct, omit_defaults=True):
    after: _Time
    version: int
    # A removed key has no fingerprint.
    keys: dict[str, str | None]
    # Unknown to the write that makes the change. The time of that write stands in, until the next one fills it in.
    before: _Time | None = None
    written: bool = False
    pending: bool = False
    replaced: Interval | None = None
    restored: Interval | None = None
    bounded: bool = False
    added: bool = False


class _Format(msgspec.Struct):
    format: int


class Record(_Format, rename="camel"):
    key_id: str
    # The fingerprints were still true at this time.
    seen: _Time
    changes: list[_Entry]

    def keys(self, holder: LiveObject | None = None) -> dict[str, tuple[str | None, Change]]:
        """Each key's fingerprint and last change, as recorded. `holder` is the object that the record is on."""
        owners = holder.metadata_owners("annotations", RECORD) if holder else ()
        written_at = min((owner.time + 1 for owner in owners), default=math.inf)
        found: dict[str, tuple[str | None, Change]] = {}
        for entry in self.changes:
            latest = entry.before or min(written_at, entry.after + _WRITE_SECONDS)
            flags = entry.written, entry.pending, entry.replaced, entry.restored, entry.bounded, entry.added
            change = Change(entry.after, latest, entry.version, *flags)
            found |= {key: (fingerprint, change) for key, fingerprint in entry.keys.items()}
        return found


def key_secret(namespace: str) -> Ref:
    return core_ref("Secret", namespace, STATE_SECRET)


def history(stored: LiveObject, fingerprint_key: Value | None, now: float) -> dict[str, Change]:
    """The last change of every key, and of every key known to have been removed."""
    data = stored.contents.data
    record = trusted_record(stored, fingerprint_key)
    if record is None or fingerprint_key is None:
        return {key: Change(*hint(stored, key, now)) for key in data}
    changes = {}
    for key, (known, recorded) in record.keys(stored).items():
        if key not in data:
            # Nothing tells when something else removed a key.
            changes[key] = Change(record.seen, now + 1, stored.version) if known else recorded
        elif known != fingerprint(fingerprint_key, stored.ref, key, data[key]):
            continue
        elif recorded.written and (owners := stored.key_owners.get(key)) and not any(o.is_keyturn for o in owners):
            # Changed and changed back: a container that started in between holds the other value.
            changes[key] = Change(recorded.earliest, hint(stored, key, now, record.seen).latest, stored.version)
        else:
            changes[key] = recorded
    return {key: Change(*hint(stored, key, now, record.seen)) for key in data.keys() - changes.keys()} | changes


def succeed(
    stored: LiveObject, key: str, value: Value, last: Change | None, change: Change, fingerprint_key: Value | None
) -> Change:
    """`change`, which follows `last` and gives the key `value`, with what a rollback needs to know."""
    if not (last and fingerprint_key):
        return change
    old, new = (fingerprint(fingerprint_key, stored.ref, key, each) for each in (stored.contents.data[key], value))
    return following(last, old, new, change)


def following(last: Change, old: str, new: str, change: Change) -> Change:
    """As `succeed`, from the two values' fingerprints."""
    replaced = Interval(old, last.earliest, math.ceil(last.latest), last.version, change.earliest)
    restored = last.replaced if last.replaced and last.replaced.fingerprint == new else None
    return replace(change, replaced=replaced if change.pending else None, restored=restored)


def record(ref: Ref, contents: Contents, changes: Mapping[str, Change], fingerprint_key: Value, now: float) -> str:
    """The annotation's text. A change with no `latest` is the one being written with it."""
    if sum(bool(change.replaced or change.restored) for change in changes.values()) > _SPELLS_KEPT:
        changes = {key: replace(change, replaced=None, restored=None) for key, change in changes.items()}
    removals = sorted(changes.keys() - contents.data.keys(), key=lambda key: changes[key].earliest, reverse=True)
    forgotten = {key for key in removals[_REMOVALS_KEPT:] if not changes[key].pending}
    entries: dict[Change, _Entry] = {}
    for key, change in changes.items():
        if key in forgotten:
            continue
        if change not in entries:
            before = None if math.isinf(change.latest) else math.ceil(change.latest)
            entries[change] = _Entry(
                _rounded(change.earliest),
                change.version,
                {},
                before,
                change.written,
                change.pending,
                change.replaced if change.pending else None,
                change.restored,
                change.bounded,
                change.added,
            )
        value = contents.data.get(key)
        entries[change].keys[key] = None if value is None else fingerprint(fingerprint_key, ref, key, value)
    return msgspec.json.encode(Record(FORMAT, _key_id(fingerprint_key), _rounded(now), list(entries.values()))).decode()


def read_record(text: str, fingerprint_key: Value, about: str = "a record") -> Record | None:
    """None if it is damaged, or was made with another key."""
    try:
        if (number := msgspec.json.decode(text, type=_Format).format) > FORMAT:
            raise InputError(f"{about} was written by a newer Keyturn (record format {number}); upgrade")
        found = msgspec.json.decode(text, type=Record)
    except (msgspec.DecodeError, RecursionError):
        return None
    return found if found.key_id == _key_id(fingerprint_key) else None


def trusted_record(stored: LiveObject, fingerprint_key: Value | None) -> Record | None:
    text = annotations(stored.body).get(RECORD)
    found = read_record(text, fingerprint_key, stored.ref.qualified) if text and fingerprint_key else None
    if found is None:
        return None
    # A restored backup brings a record that fits its values, and knows nothing of what ran since.
    restored = stored.created > found.seen + _WRITE_SECONDS or any(
        not owner.is_keyturn for owner in stored.metadata_owners("annotations", RECORD)
    )
    return None if restored else found


def fingerprint(fingerprint_key: Value, ref: Ref, key: str, value: Value) -> str:
    # The names go in so that two keys with one value do not show it.
    return _digest(fingerprint_key, f"{ref}\0{key}\0".encode() + value.reveal(), 12)


def _key_id(fingerprint_key: Value) -> str:
    return _digest(fingerprint_key, b"key id", 6)


def _digest(fingerprint_key: Value, message: bytes, size: int) -> str:
    return base64.urlsafe_b64encode(hmac.digest(fingerprint_key.reveal(), message, "sha256")[:size]).decode()


def _rounded(earliest: float) -> float:
    return math.floor(earliest * 10) / 10
