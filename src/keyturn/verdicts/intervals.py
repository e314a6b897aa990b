"""The interval in which a container read a key, and the part of the key's timeline that overlaps it."""

import math
from typing import NamedTuple

from keyturn.consumers import File
from keyturn.history import NO_OBJECT, Change, PodOrder, Timeline, stamp_of
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import TimeRange, annotations, created_at, has_condition, is_terminating
from keyturn.kube.objects import text
from keyturn.kube.pods import is_scheduled
from keyturn.kube.refs import Ref
from keyturn.kube.well_known import REFRESHED_FOR, RESTARTED_FOR
from keyturn.verdicts.starts import is_starting, scheduled_at
from keyturn.verdicts.status import KeyStatus

# Left alone, the kubelet syncs a Pod, and so updates its mounted files, every 60 to 90 s.
KUBELET_SECONDS = 100


class Interval(NamedTuple):
    """The container's value is one that the key had at some moment within all of these bounds."""

    earliest: float
    latest: float
    # An object of this name had reached this version.
    after_version: int = 0
    # No write with this resourceVersion or a greater one had been made.
    before_version: float = math.inf
    # These Helm revisions had been written.
    after_revisions: tuple[str, ...] = ()
    # The objects of this name that were created by this time had been created. Infinity includes the present one.
    after_creations: float = -math.inf

    def follows(self, change: Change) -> bool:
        """Whether the whole interval is known to come after a change."""
        is_later = change.latest <= self.earliest or 0 < change.version <= self.after_version
        is_creation = change.version == 0 and change.value != NO_OBJECT and not change.is_planned
        came_together = is_creation and change.latest <= self.after_creations
        return is_later or came_together or change.revision in self.after_revisions

    def precedes(self, change: Change) -> bool:
        """Whether the whole interval is known to come before a change."""
        return change.earliest >= self.latest or (change.exact and change.version >= self.before_version)

    def after(self, version: int, uid: str, live: LiveObject | None) -> "Interval":
        """Return the part of the interval that follows a version of the object whose uid starts with `uid`."""
        is_present_object = bool(live and uid and live.uid.startswith(uid))
        creations = math.inf if is_present_object else self.after_creations
        return self._replace(after_version=max(self.after_version, version), after_creations=creations)

    def after_stamp(self, stamp: str, ref: Ref, live: LiveObject | None, timeline: Timeline) -> "Interval":
        """Return the part that follows a stamp. One that names an unknown object may come from another cluster."""
        version, uid = stamp_of(stamp, ref)
        is_known = uid and ((live and live.uid.startswith(uid)) or any(each.deleted_uid == uid for each in timeline))
        return self.after(version, uid, live) if is_known else self


def overlapping(timeline: Timeline, interval: Interval) -> Timeline:
    """Return the changes whose values the key may have had during the interval. There is always at least one."""
    first = max((index for index, change in enumerate(timeline) if interval.follows(change)), default=0)
    later = (index for index in range(first + 1, len(timeline)) if interval.precedes(timeline[index]))
    return timeline[first : next(later, None)]


def interval_at_start(
    status: KeyStatus, timeline: Timeline, live: LiveObject | None, order: PodOrder, now: TimeRange
) -> Interval | None:
    """Return when the container read the key as it started. Return None if it has yet to, whatever else happens."""
    pod, start, is_file = status.pod, status.start, isinstance(status.read.into, File)
    scheduled = scheduled_at(pod)
    # A Pod's volumes are filled before its sandbox is made, and its variables only as each container starts.
    has_files = is_file and has_condition(pod, "PodReadyToStartContainers")
    if start:
        earliest, latest = start.earliest, start.latest
    elif may_run_unreported(status):
        earliest, latest = scheduled, math.inf
    elif has_files:
        earliest, latest = now.earliest, math.inf
    else:
        return None
    if is_file:
        # A container gets whatever its Pod's volume holds by then, which may lag or be frozen.
        earliest = scheduled if status.volume_fault else max(scheduled, earliest - KUBELET_SECONDS)
    before = order.before.get(start.container_id, math.inf) if start else math.inf
    interval = Interval(earliest, latest, 0, before, order.after_revisions, _installed_by(status))
    interval = interval.after(*order.after.get(str(status.object), (0, "")), live)
    return interval.after_stamp(annotations(pod).get(RESTARTED_FOR, ""), status.object, live, timeline)


def interval_of_files(
    status: KeyStatus, timeline: Timeline, live: LiveObject | None, at_start: Interval, now: TimeRange
) -> Interval:
    """Return when the kubelet last wrote the files of a running container's volume."""
    pod = status.pod
    interval = at_start._replace(latest=math.inf, before_version=math.inf)
    if why_files_lag(status):
        return interval
    interval = interval.after_stamp(annotations(pod).get(REFRESHED_FOR, ""), status.object, live, timeline)
    # The kubelet no longer updates the files of a terminating Pod.
    synced = 0 if is_terminating(pod) else now.earliest - KUBELET_SECONDS
    return interval._replace(earliest=max(interval.earliest, synced))


def why_files_lag(status: KeyStatus) -> str | None:
    """Say why neither time nor a refresh shows that a container's files are up to date. Return None if they do."""
    if not status.start and may_run_unreported(status):
        # The kubelet takes up a refresh only after the sync that starts the Pod.
        return "its Pod is starting, and may have the earlier value"
    if status.volume_fault:
        return "the kubelet does not update a volume that lacks a required key or object"
    # When a node stops reporting, the control plane changes only the Pod's own condition.
    if has_condition(status.pod, "ContainersReady") and not has_condition(status.pod, "Ready"):
        return "its node may be out of touch"
    return None


def may_run_unreported(status: KeyStatus) -> bool:
    """Whether the key may have been read although the kubelet has not said so, as it reports only when a sync ends."""
    pod = status.pod
    if any(fault.stops_start for fault in status.container.faults):
        return False
    is_being_set_up = is_scheduled(pod) and not has_condition(pod, "PodReadyToStartContainers")
    return is_starting(pod, status.container.name) or (is_being_set_up and isinstance(status.read.into, File))


def _installed_by(status: KeyStatus) -> float:
    """Return the end of the second in which the workload was created, if the container requires the object.

    An install makes both in one second, where times cannot order them. A workload that is no older than an object
    which it requires is taken never to have run with an earlier one.
    """
    bodies = (status.workload.body, status.pod)
    if status.read.into.optional or not all(text(body, "metadata", "creationTimestamp") for body in bodies):
        return -math.inf
    return min(map(created_at, bodies)) + 1
