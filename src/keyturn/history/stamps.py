"""Stamps: notes that say which version of each object a Pod came after.

A stamp is written only after the version that it names, so it orders a Pod and a change with no clock at all.
"""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from keyturn.history.changes import Change
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import annotations
from keyturn.kube.objects import Object
from keyturn.kube.well_known import RESTARTED_FOR


class _Stamp(msgspec.Struct):
    # This makes every stamp differ from the last, even one for the same versions.
    serial: int
    # For each object, such as "secret/db", the start of its uid and its resourceVersion.
    objects: dict[str, tuple[str, int]]


def is_stamped(pod: Object, annotation: str, live: LiveObject, change: Change) -> bool:
    """Whether the stamp in this annotation of a Pod or Pod template came after the change."""
    return came_after(annotations(pod).get(annotation, ""), live, change)


def came_after(stamp: str, live: LiveObject, change: Change) -> bool:
    """Whether the stamp names this very object, at the change's version or a later one. A damaged stamp does not."""
    uid, version = _decode_once(stamp).objects.get(str(live.ref), ("", 0))
    return bool(uid) and live.uid.startswith(uid) and version >= change.version


def next_stamp(previous: str, versions: Iterable[tuple[LiveObject, int]]) -> str:
    """Return the stamp that follows `previous`, and that also names each of these objects at a version."""
    stamp = _decode(previous)
    stamp.serial += 1
    stamp.objects.update({str(live.ref): (live.uid[:8], version) for live, version in versions})
    return msgspec.json.encode(stamp, order="deterministic").decode()


def same_restart(pod: Object, template: Object) -> bool:
    """Whether the Pod has the template's stamp, so that no restart of Keyturn's lies between the two."""
    return annotations(pod).get(RESTARTED_FOR) == annotations(template).get(RESTARTED_FOR)


def _decode(stamp: str) -> _Stamp:
    try:
        return msgspec.json.decode(stamp, type=_Stamp)
    except (msgspec.DecodeError, RecursionError):
        return _Stamp(0, {})


# A stamp is asked about once for each key that its Pod reads, and it grows with their number too.
_decode_once = lru_cache(maxsize=16)(_decode)
