"""Telling a change that is owed to consumers from a rewrite of the same values. Pure.

The record on an object is lost when the object is replaced, and is closed by a command that knows only its own
consumers. So whoever delivers continuously keeps a copy, in which `pending` means that it still owes the change.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from keyturn.history import record as tracking
from keyturn.history.managed_fields import hint
from keyturn.history.record import Change
from keyturn.kube.live_object import LiveObject
from keyturn.kube.managed_fields import FieldManager
from keyturn.values import Value

# Two processes' ideas of the server's clock differ by less than this.
_CLOCK_SECONDS = 2


class Noticed(NamedTuple):
    # For the copy.
    changes: dict[str, Change]
    # For the object, if its record is to be written.
    record: dict[str, Change] | None


def notice(
    stored: LiveObject,
    fingerprint_key: Value,
    copy_text: str,
    now: float,
    *,
    follows_copy: bool = False,
    delivered: Collection[tuple[str, Change]] = (),
) -> Noticed:
    """`follows_copy` says that the version just before this one had the copy's values. `delivered` are closed."""
    data = stored.contents.data
    on_object = tracking.history(stored, fingerprint_key, now)
    own, copy = tracking.trusted_record(stored, fingerprint_key), tracking.read_record(copy_text, fingerprint_key)
    if not (last := copy or own):
        return Noticed(on_object, on_object)
    own_keys = own.keys(stored) if own else {}
    last_keys = copy.keys() if copy else own_keys
    since = last.seen
    if follows_copy:
        since = max([since, *(manager.time for manager in stored.managers if manager.time <= now + 1)])
    changes, record, is_outdated = {}, {}, False
    for key in sorted(data.keys() | last_keys.keys()):
        fingerprint = tracking.fingerprint(fingerprint_key, stored.ref, key, data[key]) if key in data else None
        old, before = last_keys.get(key, (None, None))
        told = on_object[key] if key in own_keys and own_keys[key][0] == fingerprint else None
        # A record can be older than the copy: an old export brings one back with its values.
        is_news = told and (not before or told.version > before.version or told.earliest > last.seen - _CLOCK_SECONDS)
        if told and not copy:
            change = replace(told, pending=told.pending and not told.bounded)
        elif before and old == fingerprint and not (told and told.written and told.version > before.version):
            change = before
        elif told and is_news:
            change = replace(told, pending=not told.bounded)
        else:
            change, told, is_outdated = _found(stored, key, now, since, is_first=not last_keys), None, True
            if before and old and fingerprint:
                change = tracking.following(before, old, fingerprint, change)
            elif fingerprint and last_keys:
                change = replace(change, added=True)
        if (key, change) in delivered:
            change = replace(change, pending=False)
            # A command closes what it wrote, once the consumers that did not opt in have it too.
            if (
                told
                and told.pending
                and not (told.written and any(each.name == FieldManager.APPLY for each in stored.managers))
            ):
                told, is_outdated = replace(told, pending=False), True
        changes[key], record[key] = change, told or change
    return Noticed(changes, record if is_outdated else None)


def _found(stored: LiveObject, key: str, now: float, since: float, *, is_first: bool) -> Change:
    if key not in stored.contents.data:
        return Change(since, math.floor(now) + 2, stored.version, pending=True)
    earliest, latest, version = hint(stored, key, now, since)
    # Where there was no key before, a container that requires this one cannot have started without it.
    return Change(earliest, latest, hint(stored, key, now).version if is_first else version, pending=True)
