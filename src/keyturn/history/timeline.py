"""A key's timeline: the values that it has had, in order, each with the range of time in which it began.

Times are seconds on the API server's clock. They come as ranges, because the server reports only whole seconds and
because a change may be seen long after it was made.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

from keyturn.kube.refs import Ref

# What stands in a timeline in place of a value's fingerprint.
NO_KEY = "-"
NO_OBJECT = "~"
# Any number of values, of which nothing is known. The present one may be among them.
UNKNOWN = "?"
# A value of which all that is known is that a change replaced it. It is taken to differ from the present one.
OTHER = "!"
GONE = frozenset({NO_KEY, NO_OBJECT})

# The timeline under this name stands for every key that has none of its own. It says since when the object is known
# to have had no key but the known ones. No real key can have the name.
ANY_KEY = "*"
# Older changes are forgotten, so that a key which changes every minute does not fill the store.
_MAX_CHANGES = 32


@dataclass(frozen=True, slots=True)
class Change:
    """A key took a value between `earliest` and `latest`, and kept it until the next change."""

    # A fingerprint, or one of the marks above.
    value: str
    earliest: float = 0
    latest: float = 0
    # Every version that the object has had from this resourceVersion on came after the change. Unless the change is
    # `exact`, the object may never have had this very version. It is 0 if the change is the object's creation.
    version: int = 0
    # The change is the very write that made `version`.
    exact: bool = False
    # Keyturn wrote the value.
    written: bool = False
    # The delivery of the change has begun and has not ended. The controller and the commands each keep their own flag:
    # the controller's is in the stored history, and a command's is in the record on the object.
    pending: bool = False
    # The user told the command whom to restart, so the controller leaves the delivery to commands.
    manual: bool = False
    # The id of the Helm revision that made the change, if it is known from that.
    revision: str = ""
    # For a deletion: the start of the deleted object's uid, by which the stamps that name it are still understood.
    deleted_uid: str = ""

    @property
    def is_planned(self) -> bool:
        """Whether the change is only part of a plan, and has not been written."""
        return math.isinf(self.earliest)

    @property
    def is_value(self) -> bool:
        """Whether the key is known to have had one particular value, which the fingerprint would recognise."""
        return self.value not in (NO_KEY, NO_OBJECT, UNKNOWN, OTHER)


# The oldest comes first, and the last has the present value. The first has no beginning, so its times mean nothing.
Timeline: TypeAlias = tuple[Change, ...]
# The timelines of one object, by key.
Timelines: TypeAlias = Mapping[str, Timeline]
Histories: TypeAlias = Mapping[Ref, Timelines]

# The change that a plan is yet to write. It is later than the start of anything that runs.
PLANNED = Change("planned", math.inf, math.inf, 2**63, written=True, pending=True)


class ChangeId(NamedTuple):
    """Identifies one change of one object. The flags of a `Change` move on with its delivery, and these do not."""

    object: Ref
    version: int
    earliest: float

    @classmethod
    def of(cls, ref: Ref, change: Change) -> Self:
        """Return the identity of a change to the object `ref`."""
        return cls(ref, change.version, change.earliest)


def timeline_of(timelines: Timelines, key: str) -> Timeline:
    """Return a key's own timeline, or else that of all unknown keys. With neither, the key is new and never existed."""
    return timelines.get(key) or timelines.get(ANY_KEY) or (Change(NO_KEY),)


def same_value(one: Change, other: Change) -> bool:
    """Whether a container gets the same from both. It makes no difference whether the key or its object is missing."""
    return {one.value, other.value} <= GONE or (one.is_value and one.value == other.value)


def after_gap(timeline: Timeline, since: float, change: Change, between: str = UNKNOWN) -> Timeline:
    """Return a timeline that was known until `since`, continued with a stretch of `between` and then the change."""
    gap = Change(between, since, change.latest, change.version)
    return appended(timeline, gap, replace(change, earliest=min(max(change.earliest, since), change.latest)))


def appended(timeline: Timeline, *changes: Change) -> Timeline:
    """Return the timeline with further changes, and with its beginning forgotten if it has grown too long."""
    longer = (*timeline, *changes)
    return longer if len(longer) <= _MAX_CHANGES else (Change(UNKNOWN), *longer[1 - _MAX_CHANGES :])


def with_flags(timeline: Timeline, **flags: bool) -> Timeline:
    """Return the timeline with other flags on its last change."""
    return (*timeline[:-1], replace(timeline[-1], **flags))  # type: ignore[arg-type]


def delivered(timeline: Timeline) -> Timeline:
    """Return the timeline with no change pending."""
    return tuple(replace(change, pending=False) if change.pending else change for change in timeline)


def has_only_returned(timeline: Timeline) -> bool:
    """Whether the last change brought a deleted object back with the value that had been delivered before."""
    if len(timeline) < 3:
        return False
    before, between, last = timeline[-3:]
    return between.value == NO_OBJECT and same_value(before, last) and not before.pending
