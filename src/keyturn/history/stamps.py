"""Evidence that orders a Pod and a change with no clock at all.

A stamp says which version of each object a Pod came after. It is written only after the versions that it names.
`PodOrder` says the same of a Pod that has no stamp, and is found out afterwards.
"""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from keyturn.history.timeline import Change
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import annotations
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.kube.well_known import RESTARTED_FOR


class _Stamp(msgspec.Struct):
    # This makes every stamp differ from the last, even one for the same versions.
    serial: int
    # For each object, such as "secret/db", the start of its uid and its resourceVersion.
    objects: dict[str, tuple[str, int]]


class PodOrder(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """Where a Pod stands against the changes of the objects that it reads. Clusters store these fields."""

    # For each object, such as "secret/db", a version of it at which the Pod had no node yet, and the start of the uid
    # that it had then, if that is known.
    after: dict[str, tuple[int, str]] = {}
    # The ids of Helm revisions whose Secrets and ConfigMaps had been written when the Pod was made.
    after_revisions: tuple[str, ...] = ()
    # For the id of each container, a resourceVersion at which it was running already.
    before: dict[str, int] = {}

    @classmethod
    def decode(cls, text: str) -> "PodOrder":
        """Read a stored order. A damaged one says nothing."""
        try:
            return msgspec.json.decode(text, type=PodOrder) if text else _NO_ORDER
        except (msgspec.DecodeError, RecursionError):
            return _NO_ORDER

    def encode(self) -> str:
        """Return the text to store, which is empty if the order says nothing."""
        return "" if self == _NO_ORDER else msgspec.json.encode(self, order="deterministic").decode()

    def joined(self, other: "PodOrder") -> "PodOrder":
        """Return all that the two orders say together."""
        return PodOrder(
            self.after | {name: max(each, self.after.get(name, each)) for name, each in other.after.items()},
            tuple(sorted({*self.after_revisions, *other.after_revisions})),
            self.before | {name: min(each, self.before.get(name, each)) for name, each in other.before.items()},
        )


_NO_ORDER = PodOrder()


def stamp_of(stamp: str, ref: Ref) -> tuple[int, str]:
    """Return the version of an object that a stamp names, and the start of its uid. With none, that is empty."""
    uid, version = _decode_once(stamp).objects.get(str(ref), ("", -1))
    return version, uid


def stamped_version(stamp: str, live: LiveObject) -> int:
    """Return the version of this very object that a stamp names, or -1. A damaged stamp names none."""
    version, uid = stamp_of(stamp, live.ref)
    return version if uid and live.uid.startswith(uid) else -1


def is_stamped(pod: Object, annotation: str, live: LiveObject, change: Change) -> bool:
    """Whether the stamp in this annotation of a Pod or Pod template came after the change."""
    return came_after(annotations(pod).get(annotation, ""), live, change)


def came_after(stamp: str, live: LiveObject, change: Change) -> bool:
    """Whether the stamp names this very object, at the change's version or a later one."""
    return stamped_version(stamp, live) >= change.version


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
