"""Annotations that say which version of each object a Pod came after.

A stamp is written only after the version that it names, so it orders a Pod and a change with no clock at all.
"""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from keyturn.history.record import Change
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import annotations
from keyturn.kube.objects import Object
from keyturn.kube.well_known import RESTARTED_FOR


class _Stamp(msgspec.Struct):
    # Makes every stamp differ from the last, even for the same versions.
    serial: int
    # "secret/db" to the start of its uid, and its resourceVersion.
    objects: dict[str, tuple[str, int]]


def covers(pod: Object, annotation: str, stored: LiveObject, change: Change) -> bool:
    return came_after(annotations(pod).get(annotation, ""), stored, change)


def came_after(stamp: str, stored: LiveObject, change: Change) -> bool:
    uid, version = _kept(stamp).objects.get(str(stored.ref), ("", 0))
    return bool(uid) and stored.uid.startswith(uid) and version >= change.version


def next_stamp(pod: Object, annotation: str, objects: Iterable[LiveObject]) -> str:
    stamp = _read(annotations(pod).get(annotation, ""))
    stamp.serial += 1
    stamp.objects.update({str(stored.ref): (stored.uid[:8], stored.version) for stored in objects})
    return msgspec.json.encode(stamp, order="deterministic").decode()


def same_restart(pod: Object, template: Object) -> bool:
    return annotations(pod).get(RESTARTED_FOR) == annotations(template).get(RESTARTED_FOR)


def _read(stamp: str) -> _Stamp:
    try:
        return msgspec.json.decode(stamp, type=_Stamp)
    except (msgspec.DecodeError, RecursionError):
        return _Stamp(0, {})


# A stamp is asked about once for each key that its Pod reads, and grows with their number too.
_kept = lru_cache(maxsize=16)(_read)
