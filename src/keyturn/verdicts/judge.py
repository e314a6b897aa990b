"""The verdict on one read, from the values that the container could have read, and the reason for it."""

import math

from msgspec.structs import replace

from keyturn.consumers import File, on_change
from keyturn.history import (
    ANY_KEY,
    GONE,
    NO_OBJECT,
    OTHER,
    UNKNOWN,
    Change,
    Timeline,
    has_only_returned,
    is_stamped,
    same_value,
)
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import TimeRange, created_at, format_timestamp, is_terminating
from keyturn.kube.pods import references
from keyturn.kube.well_known import REFRESHED_FOR
from keyturn.snapshot import ClusterSnapshot
from keyturn.verdicts.intervals import Interval, interval_at_start, interval_of_files, overlapping, why_files_lag
from keyturn.verdicts.starts import Start, last_start, scheduled_at
from keyturn.verdicts.status import KeyStatus, Verdict


def judge(status: KeyStatus, timeline: Timeline, snapshot: ClusterSnapshot, now: TimeRange) -> KeyStatus:
    """Return the status with its start, its verdict and the reason. `status.change` is the timeline's last."""
    pod, live = status.pod, snapshot.objects.get(status.object)
    # A refresh stamp is left only on a Pod that was taken to reread its files.
    was_refreshed = (
        live and status.container.follows(status.read) and is_stamped(pod, REFRESHED_FOR, live, status.change)
    )
    status = replace(
        status, start=last_start(pod, status.container.name), rereads=status.rereads or bool(was_refreshed)
    )
    at_start = interval_at_start(status, timeline, live, snapshot.state(status.object.namespace).pod_order(pod), now)
    if at_start is None:
        return _not_started(status)

    started_with = possible = _readable(status, timeline, at_start)
    if status.rereads:
        possible = _readable(status, timeline, interval_of_files(status, timeline, live, at_start, now))
    elif status.container.follows(status.read) and status.read.source.key != ANY_KEY:
        # Nothing says when the process reads the file, so it may hold any value that the file has had.
        possible = _readable(status, timeline, at_start._replace(latest=math.inf, before_version=math.inf))
    if not possible and not status.start:
        return _not_started(status)

    verdict = _verdict(status, timeline, possible)
    if verdict is Verdict.UNCONFIRMED and not status.rereads and on_change(status.workload) == "restart":
        # The workload has declared that it reads its files only as it starts.
        verdict = Verdict.STALE if _verdict(status, timeline, started_with) is Verdict.STALE else verdict
    if not status.start and verdict is Verdict.UNCONFIRMED:
        status = replace(status, start=Start(at_start.earliest, now.latest, running=False))
    node_may_cache = bool(
        live and live.immutable and not status.change.is_planned and _name_was_in_use(status, live, snapshot)
    )
    reason = _reason(status, verdict, timeline, possible, started_with, live)
    if node_may_cache and verdict is not Verdict.STALE:
        verdict, reason = Verdict.UNCONFIRMED, "its node may still serve an earlier immutable object of this name"
    # An object that is deleted and comes back unchanged concerns only those that started while it was gone.
    is_unaffected = has_only_returned(timeline) and not any(each.value == NO_OBJECT for each in possible)
    return replace(
        status,
        verdict=verdict,
        reason=reason,
        possible=possible,
        started_with=started_with,
        node_may_cache=node_may_cache,
        is_pending=status.change.pending and not is_unaffected,
    )


def _not_started(status: KeyStatus) -> KeyStatus:
    return replace(status, verdict=Verdict.CURRENT, reason="it will read the key when it starts")


def _readable(status: KeyStatus, timeline: Timeline, interval: Interval) -> Timeline:
    """Return the changes that overlap the interval, but for those under which the container cannot have started."""
    read, found = status.read, overlapping(timeline, interval)
    impossible = GONE if read.requires_key else {NO_OBJECT} if not read.into.optional else set()
    if isinstance(read.into, File) and found[0].value in impossible:
        # The kubelet leaves a volume as it was while something that it requires is missing.
        found = overlapping(timeline, interval._replace(earliest=scheduled_at(status.pod), after_version=0))
    return tuple(change for change in found if change.value not in impossible)


def _verdict(status: KeyStatus, timeline: Timeline, possible: Timeline) -> Verdict:
    present = status.change
    if possible and all(same_value(change, present) for change in possible):
        return Verdict.CURRENT
    if present.is_planned or status.needs_what_is_gone:
        return Verdict.STALE
    # With nothing possible, the container runs although the timeline says that it could not have started.
    if not possible or any(same_value(change, present) for change in possible):
        return Verdict.UNCONFIRMED
    unknown = [change for change in possible if change.value == UNKNOWN]
    return Verdict.UNCONFIRMED if unknown and not _is_new_since(timeline, unknown[-1]) else Verdict.STALE


def _is_new_since(timeline: Timeline, unknown: Change) -> bool:
    """Whether the key is known to have changed after an unknown stretch, to a value that it is not known to have had.

    Such a value is taken to differ from all that the stretch held.
    """
    *past, present = timeline
    later = past[next(index for index, change in enumerate(past) if change is unknown) :]
    has_changed = any(change.is_value or change.value == OTHER for change in later)
    return has_changed and not any(change.is_value and same_value(change, present) for change in past)


def _reason(
    status: KeyStatus,
    verdict: Verdict,
    timeline: Timeline,
    possible: Timeline,
    started_with: Timeline,
    live: LiveObject | None,
) -> str:
    present = status.change
    if verdict is Verdict.CURRENT:
        if possible[0] is not present:
            return "the key is back at the value that it started with"
        return (
            "its files have been updated since the change"
            if started_with != possible
            else "it started after the change"
        )
    if present.is_planned:
        return "the key is about to change"
    if verdict is Verdict.STALE:
        if present.value in GONE:
            return "it still holds a value whose " + (
                "object was deleted" if present.value == NO_OBJECT else "key was removed"
            )
        return "it started before the key was added" if possible[-1].value in GONE else "it started before the change"
    if not status.is_running and (lag := why_files_lag(status)):
        return lag
    if not possible or any(change.value == UNKNOWN for change in possible):
        return _why_unknown(status, timeline, possible, live)
    if status.rereads:
        terminating = (
            "the kubelet no longer updates the files of a terminating Pod" if is_terminating(status.pod) else ""
        )
        return why_files_lag(status) or terminating or "the kubelet may not have updated its files yet"
    if started_with != possible and not any(same_value(change, present) for change in started_with[1:]):
        return "the file follows the change, but the process may have read it only once"
    if status.start and status.start.clock_is_off:
        return "its node's clock is off, so its start cannot be placed against the change"
    if status.start and status.start.earliest >= present.latest:
        return "it started after the change, but perhaps before its Pod's files were updated"
    return "it started too close to the change to tell which came first"


def _why_unknown(status: KeyStatus, timeline: Timeline, possible: Timeline, live: LiveObject | None) -> str:
    """Say why nothing is known of the key at the time when the container may have read it."""
    if live is None:
        return "the object does not exist, and nothing shows whether it did when the container started"
    unknown = next(
        (index for index, change in enumerate(timeline) if change.value == UNKNOWN and change in possible), None
    )
    known_from = timeline[unknown + 1] if unknown is not None else None
    if known_from is None or known_from.version == 0:
        return "it may have started before this object was made, with what an earlier one held"
    writers = [each for each in live.managers if each.time + 1 == known_from.latest]
    write = (
        f"{writers[0].name} wrote the object at {format_timestamp(writers[0].time)}"
        if writers
        else "the object was written"
    )
    doubt = "removed a key that the container holds" if status.change.value in GONE else "changed this key"
    return f"{write}, and nothing shows whether that {doubt}"


def _name_was_in_use(status: KeyStatus, live: LiveObject, snapshot: ClusterSnapshot) -> bool:
    """Whether the node may have read an earlier object of this name.

    The kubelet stops watching an immutable object, and keeps its copy for as long as any Pod on the node names it.
    """
    workload, node = status.workload, status.pod["spec"].get("nodeName")

    if node in snapshot.nodes_with_older_reader(live):
        return True
    # A rolling restart hands the old bytes from Pod to Pod, and leaves no older Pod to see.
    owners = workload.revisions or ([workload.body] if workload.body else [])
    older = (owner for owner in owners if created_at(owner) < live.created)
    return any(live.ref in references(each["spec"].get("template") or each, live.ref.namespace) for each in older)
