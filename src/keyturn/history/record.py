"""The record that Keyturn puts on an object that it writes: each key's fingerprint, and the end of its timeline.

The record is JSON in the annotation `keyturn.dev/keys`. It is part of the same write as the values, so a run that is
killed cannot leave one without the other. Clusters store the names of these fields, so none may change, and a new
field must be optional.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, TypeAlias

import msgspec

from keyturn.history.fingerprints import key_id
from keyturn.history.timeline import (
    ANY_KEY,
    GONE,
    NO_KEY,
    NO_OBJECT,
    OTHER,
    UNKNOWN,
    Change,
    Timeline,
    Timelines,
    same_value,
    timeline_of,
)
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import annotations
from keyturn.kube.well_known import RECORD
from keyturn.values import Value

FORMAT = 1
# What the record adds to an object's annotations for each key, beside the key's name.
RECORD_BYTES_PER_KEY = 24
# A write lands within this long of the time that its record gives. An object that is younger still came from a backup.
_WRITE_SECONDS = 600
# These two limits keep the record within the room that a plan leaves for it.
_REMOVALS_KEPT = 50
_PAST_VALUES_KEPT = 30
# A time past this bound is damage, and sums with it would overflow.
StoredTime: TypeAlias = Annotated[float, msgspec.Meta(gt=-1e11, lt=1e11)]


class _PastValue(msgspec.Struct, frozen=True):
    fingerprint: str
    # The key took the value between these two times, at this version.
    after: StoredTime
    before: StoredTime
    version: int
    # It still had the value at this time.
    until: StoredTime


class _Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """The last change of some keys."""

    after: StoredTime
    version: int
    # The fingerprint of each of those keys, or None for one that was removed.
    keys: dict[str, str | None]
    # The write that makes a change cannot know when it will land. Until a later write fills this in, the time that
    # managedFields give for the record stands in.
    before: StoredTime | None = None
    written: bool = False
    pending: bool = False
    # The value that the change replaced. It is kept while the change is pending, so that a rollback is recognised.
    replaced: _PastValue | None = None
    # An earlier time at which the key had the same value.
    restored: _PastValue | None = None
    manual: bool = msgspec.field(default=False, name="bounded")
    # The object existed before the change, and lacked the key.
    added: bool = False
    # Nothing is known of the key between `after` and `before`, not even that it changed. With `restored`, this holds
    # from the end of that value on.
    unknown: bool = False
    # The key may also have had the same value at some time before `restored`.
    unknown_before: bool = msgspec.field(default=False, name="unknownBefore")


class _Format(msgspec.Struct):
    format: int


class Record(_Format, rename="camel", omit_defaults=True):
    """A record as it was decoded."""

    key_id: str
    # The fingerprints were still true at this time.
    seen: StoredTime
    changes: list[_Entry]
    # Until this time and version, the object may have had keys that the record does not name.
    keys_known_from: tuple[StoredTime, int] | None = None
    # Other writers' keys are left out, as there are too many of them.
    partial: bool = False

    def timelines(self, holder: LiveObject | None = None) -> dict[str, Timeline]:
        """Return each key's timeline until `seen`. `holder` is the object that the record is on, if it is on one."""
        owners = holder.metadata_owners("annotations", RECORD) if holder else ()
        written_by = min((owner.time + 1 for owner in owners), default=math.inf)
        found: dict[str, Timeline] = {ANY_KEY: (Change(NO_KEY),)}
        if self.keys_known_from:
            found[ANY_KEY] = (Change(UNKNOWN), Change(NO_KEY, 0, *self.keys_known_from))
        for entry in self.changes:
            latest = entry.before or (written_by if math.isfinite(written_by) else entry.after + _WRITE_SECONDS)
            # A record that was written by a clock ahead of the server's cannot say how early the change was.
            earliest = entry.after if entry.after <= latest else 0
            last = Change(NO_KEY, earliest, latest, entry.version, False, entry.written, entry.pending, entry.manual)
            past = _changes_before(entry, last)
            found |= {key: (*past, replace(last, value=value or NO_KEY)) for key, value in entry.keys.items()}
        return found


def encode_record(timelines: Timelines, fingerprint_key: Value, now: float, *, partial: bool = False) -> str:
    """Return the text of a record. A change whose `latest` is infinite is the one that is being written with it."""
    named = {key: timeline for key, timeline in timelines.items() if key != ANY_KEY}
    removed = [key for key, timeline in named.items() if timeline[-1].value in GONE]
    removed.sort(key=lambda key: named[key][-1].earliest, reverse=True)
    forgotten = {key for key in removed[_REMOVALS_KEPT:] if not named[key][-1].pending}
    entries = {key: _entry(timeline) for key, timeline in named.items() if key not in forgotten}
    if sum(bool(entry.replaced or entry.restored) for entry in entries.values()) > _PAST_VALUES_KEPT:
        entries = {key: msgspec.structs.replace(each, replaced=None, restored=None) for key, each in entries.items()}
    shared: dict[bytes, _Entry] = {}
    for key, entry in entries.items():
        last = named[key][-1]
        shared.setdefault(msgspec.json.encode(entry), entry).keys[key] = last.value if last.is_value else None

    # The changes up to which some key is not named are those of the unknown keys, and the forgotten removals.
    unnamed = [named[key][-1] for key in forgotten] + list(timeline_of(timelines, ANY_KEY)[1:])
    known_from = None
    if unnamed:
        known_from = (
            math.ceil(min(max(each.latest for each in unnamed), now + 2)),
            max(each.version for each in unnamed),
        )
    record = Record(FORMAT, key_id(fingerprint_key), _rounded_down(now), list(shared.values()), known_from, partial)
    return msgspec.json.encode(record).decode()


def has_newer_record(live: LiveObject) -> bool:
    """Whether a later release of Keyturn wrote an object's record, which a write would then cut short."""
    try:
        return msgspec.json.decode(annotations(live.body).get(RECORD, ""), type=_Format).format > FORMAT
    except (msgspec.DecodeError, RecursionError):
        return False


def decode_record(text: str, fingerprint_key: Value) -> Record | None:
    """Return the record, or None if it is damaged, of a later format, or made with another fingerprint key."""
    try:
        found = msgspec.json.decode(text, type=Record)
    except (msgspec.DecodeError, RecursionError):
        return None
    return found if found.format <= FORMAT and found.key_id == key_id(fingerprint_key) else None


def trusted_record(live: LiveObject, fingerprint_key: Value) -> Record | None:
    """Return the record on an object, unless there is none or it came back with a backup.

    A restored backup brings a record that fits its values, and that knows nothing of what has run since.
    """
    text = annotations(live.body).get(RECORD)
    found = decode_record(text, fingerprint_key) if text else None
    if found is None:
        return None
    is_older_than_object = live.created > found.seen + _WRITE_SECONDS
    was_written_by_another = any(not owner.is_keyturn for owner in live.metadata_owners("annotations", RECORD))
    return None if is_older_than_object or was_written_by_another else found


def _changes_before(entry: _Entry, last: Change) -> Timeline:
    """Return the part of a timeline that comes before an entry's change."""
    values = [each for each in (entry.restored, entry.replaced) if each]
    if not values and entry.unknown:
        gap = Change(UNKNOWN, last.earliest, last.latest, last.version)
        return (Change(OTHER), gap) if last.earliest and last.version else (Change(UNKNOWN),)
    if not values:
        if entry.added or (entry.written and not entry.version):
            return (Change(NO_KEY if entry.added else NO_OBJECT),)
        return (Change(OTHER if entry.version and last.earliest else UNKNOWN),)
    timeline = [Change(OTHER if values[0].version and values[0].after and not entry.unknown_before else UNKNOWN)]
    changes = [Change(each.fingerprint, each.after, each.before, each.version) for each in values]
    for value, change, following in zip(values, changes, [*changes[1:], last], strict=True):
        timeline.append(change)
        if value is entry.restored or value.until < following.earliest:
            between = UNKNOWN if entry.unknown else OTHER
            timeline.append(Change(between, value.until, following.latest, following.version))
    return tuple(timeline)


def _entry(timeline: Timeline) -> _Entry:
    """Return the end of a timeline. Read back, it leaves in doubt every container that the whole timeline did."""
    *past, last = timeline

    def past_value(index: int | None) -> _PastValue | None:
        if index is None:
            return None
        change, until = timeline[index], timeline[index + 1].earliest
        if math.isinf(change.latest):
            return None
        after = _rounded_down(change.earliest)
        return _PastValue(change.value, after, math.ceil(change.latest), change.version, _rounded_down(until))

    restored = next((i for i in reversed(range(len(past))) if past[i].is_value and same_value(past[i], last)), None)
    is_replacement = past and past[-1].is_value and not same_value(past[-1], last)
    gap = _last_gap(past, restored)
    return _Entry(
        after=_rounded_down(min(gap.earliest, last.earliest) if gap and restored is None else last.earliest),
        version=last.version,
        keys={},
        before=None if math.isinf(last.latest) else math.ceil(last.latest),
        written=last.written,
        pending=last.pending,
        replaced=past_value(len(past) - 1 if is_replacement and last.pending else None),
        restored=past_value(restored),
        manual=last.manual,
        added=bool(last.written and last.version and past and past[-1].value in GONE),
        # An object that Keyturn creates may have had an earlier one of its name.
        unknown=gap is not None or (not last.version and len(past) > 1),
        unknown_before=any(each.value == UNKNOWN or same_value(each, last) for each in past[: restored or 0]),
    )


def _last_gap(past: Sequence[Change], restored: int | None) -> Change | None:
    """Return the first unknown stretch in which a key may already have had its present value, if there is one.

    That is any since it was last known to have that value. If it never was, it is one that no other value followed.
    """
    known = (index for index, change in enumerate(past) if change.is_value or change.value == OTHER)
    start = max(known, default=0) if restored is None else restored
    return next((change for change in past[start:] if change.value == UNKNOWN), None)


def _rounded_down(seconds: float) -> float:
    return math.floor(seconds * 10) / 10
