"""How the controller tells a change that it must deliver from a rewrite of the same values.

The record on an object is not enough for that. It is lost when the object is replaced, and a command that knows only
its own consumers marks it as delivered. So the controller keeps a copy, in which `pending` means that the controller
has yet to deliver the change. This module compares the object with both records, and says what each should now hold.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from keyturn.history.changes import Change
from keyturn.history.managed_fields import estimate_change
from keyturn.history.record import RecordedKey, decode_record, fingerprint, trusted_record
from keyturn.history.state import changes_on_object
from keyturn.kube.live_object import LiveObject
from keyturn.kube.managed_fields import FieldManager
from keyturn.values import Value

# Two processes' ideas of the server's clock differ by less than this.
_CLOCK_SECONDS = 2


class Detection(NamedTuple):
    """The last change of each key, as each of the two records should have it."""

    for_copy: dict[str, Change]
    # None if the object's own record needs no write.
    for_object: dict[str, Change] | None


def detect_changes(
    live: LiveObject,
    fingerprint_key: Value,
    copy_text: str,
    now: float,
    *,
    follows_copy: bool = False,
    delivered: Collection[tuple[str, Change]] = (),
) -> Detection:
    """Compare an object with its records. With no record at all, its values are the baseline and nothing is pending.

    `follows_copy` says that the version just before this one had the copy's values, which narrows the time of a change.
    The `delivered` keys and changes stop being pending.
    """
    data = live.contents.data
    own, copy = trusted_record(live, fingerprint_key), decode_record(copy_text, fingerprint_key)
    on_object = changes_on_object(live, own, fingerprint_key, now)
    if not (last_record := copy or own):
        return Detection(on_object, on_object)
    own_keys = own.recorded_keys(live) if own else {}
    last_keys = copy.recorded_keys() if copy else own_keys
    unchanged_until = last_record.seen
    if follows_copy:
        unchanged_until = max([unchanged_until, *(each.time for each in live.managers if each.time <= now + 1)])

    for_copy, for_object, needs_write = {}, {}, False
    for key in sorted(data.keys() | last_keys.keys()):
        present = fingerprint(fingerprint_key, live.ref, key, data[key]) if key in data else None
        last = last_keys.get(key)
        # What the object's own record says, if that is about the present value.
        recorded = on_object[key] if key in own_keys and own_keys[key].fingerprint == present else None
        if recorded and not copy:
            change = replace(recorded, pending=recorded.pending and not recorded.manual)
        elif last and last.fingerprint == present and not _was_written_again(recorded, last.change):
            change = last.change
        elif recorded and _is_news(recorded, last, last_record.seen):
            change = replace(recorded, pending=not recorded.manual)
        else:
            change = _unrecorded_change(live, key, present, last_keys, unchanged_until, now)
            recorded, needs_write = None, True
        if (key, change) in delivered:
            change = replace(change, pending=False)
            if recorded and recorded.pending and not _is_a_commands_to_close(recorded, live):
                recorded, needs_write = replace(recorded, pending=False), True
        for_copy[key], for_object[key] = change, recorded or change
    return Detection(for_copy, for_object if needs_write else None)


def _was_written_again(recorded: Change | None, last: Change) -> bool:
    """Whether Keyturn has changed the key and changed it back since the copy was made."""
    return recorded is not None and recorded.written and recorded.version > last.version


def _is_news(recorded: Change, last: RecordedKey | None, copied_at: float) -> bool:
    """Whether the object's record is newer than the copy. An old export brings back an old record with its values."""
    return last is None or recorded.version > last.change.version or recorded.earliest > copied_at - _CLOCK_SECONDS


def _is_a_commands_to_close(recorded: Change, live: LiveObject) -> bool:
    """Whether a command wrote the change. It ends the delivery itself, once consumers that did not opt in have it."""
    return recorded.written and any(each.name == FieldManager.APPLY for each in live.managers)


def _unrecorded_change(
    live: LiveObject,
    key: str,
    present: str | None,
    last_keys: Mapping[str, RecordedKey],
    unchanged_until: float,
    now: float,
) -> Change:
    """Return the change that another writer has made to a key. `present` is its fingerprint, or None if it is gone."""
    if present is None:
        return Change(unchanged_until, math.floor(now) + 2, live.version, pending=True)
    change = replace(estimate_change(live, key, now, unchanged_until), pending=True)
    if not last_keys:
        # The object had no keys or did not exist, so a container that requires this key cannot have started without it.
        return replace(change, version=estimate_change(live, key, now).version)
    if (last := last_keys.get(key)) and last.fingerprint:
        return change.after(last.change, last.fingerprint, present)
    return replace(change, added=True)
