"""An object's history as it is stored in a namespace's state.

Clusters store this form, so no field may change, and a new one must be optional. Keys that changed together share the
description of that change, which keeps the entry of an object with thousands of keys small.
"""

import math
from dataclasses import replace
from typing import Annotated

import msgspec

from keyturn.history.fingerprints import key_id
from keyturn.history.observe import UNKNOWN_UID, ObjectHistory, missing_since
from keyturn.history.record import Record, StoredTime, decode_record
from keyturn.history.timeline import ANY_KEY, Change
from keyturn.kube.metadata import TimeRange
from keyturn.values import Value

FORMAT = 2
# JSON has no infinity.
_FAR_FUTURE = 1e10
_FLAGS = {"exact": "x", "written": "w", "pending": "p", "manual": "m"}


class _Format(msgspec.Struct):
    format: int


class _Stored(_Format, rename="camel", omit_defaults=True):
    key_id: str
    uid: str
    version: int
    seen: StoredTime
    # Each has the earliest and latest time, the version, a letter for each flag, the revision and the deleted uid.
    changes: list[tuple[StoredTime, StoredTime, int, str, str, str]]
    # Each key's timeline, as the index of each change with the value that it brought.
    keys: dict[str, Annotated[list[tuple[int, str]], msgspec.Meta(min_length=1)]]
    immutable: bool = False
    binary_keys: list[str] = []
    watched_at: StoredTime = 0


def encode_history(history: ObjectHistory, fingerprint_key: Value) -> str:
    """Return the text of an entry. Times are rounded outwards, so that it claims no more than the history did."""
    indexes: dict[tuple[float, float, int, str, str, str], int] = {}

    def index(change: Change) -> int:
        flags = "".join(letter for name, letter in _FLAGS.items() if getattr(change, name))
        latest = -_rounded_down(-min(change.latest, _FAR_FUTURE))
        return indexes.setdefault(
            (_rounded_down(change.earliest), latest, change.version, flags, change.revision, change.deleted_uid),
            len(indexes),
        )

    keys = {key: [(index(each), each.value) for each in history.timelines[key]] for key in sorted(history.timelines)}
    stored = _Stored(
        FORMAT,
        key_id(fingerprint_key),
        history.uid,
        history.version,
        _rounded_down(history.seen),
        list(indexes),
        keys,
        history.immutable,
        sorted(history.binary_keys),
        _rounded_down(history.watched_at),
    )
    return msgspec.json.encode(stored).decode()


def decode_history(text: str, fingerprint_key: Value) -> ObjectHistory | None:
    """Return the history in an entry, or None if that is damaged or was made with another fingerprint key.

    An entry of format 1 is a copy of the object's record. One of a later format is only missing evidence.
    """
    try:
        number = msgspec.json.decode(text, type=_Format).format
        if number > FORMAT:
            return None
        if number < FORMAT:
            return _from_record(decode_record(text, fingerprint_key))
        stored = msgspec.json.decode(text, type=_Stored)
        shared = [_change(*fields) for fields in stored.changes]
        timelines = {
            key: tuple(replace(shared[index], value=value) for index, value in changes)
            for key, changes in stored.keys.items()
        }
    except (msgspec.DecodeError, RecursionError, IndexError):
        return None
    if stored.key_id != key_id(fingerprint_key) or ANY_KEY not in timelines:
        return None
    binary_keys = frozenset(stored.binary_keys)
    return ObjectHistory(
        timelines, stored.uid, stored.version, stored.seen, stored.immutable, binary_keys, stored.watched_at
    )


def _change(earliest: float, latest: float, version: int, letters: str, revision: str, deleted_uid: str) -> Change:
    exact, written, pending, manual = (letter in letters for letter in _FLAGS.values())
    return Change("", earliest, latest, version, exact, written, pending, manual, revision, deleted_uid)


def _from_record(record: Record | None) -> ObjectHistory | None:
    if record is None:
        return None
    if not record.changes:
        # A copy with no keys says that the object was missing.
        return missing_since(record.seen, TimeRange(record.seen, record.seen))
    timelines = record.timelines()
    return ObjectHistory(timelines, UNKNOWN_UID, max(each[-1].version for each in timelines.values()), record.seen)


def _rounded_down(seconds: float) -> float:
    """Round to a tenth of a second. A time that is rounded already stays as it is, whatever its float's error."""
    return math.floor(seconds * 10 + 1e-3) / 10
