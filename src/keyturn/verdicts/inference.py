"""Inferring a verdict from stamps and times, with no look inside the container.

A container reads its variables and `subPath` files once, when it starts. So the question is whether it started before
or after the key's last change. A stamp answers that exactly. Times answer it only if their ranges do not overlap, and
anything else is `unconfirmed`.
"""

import math
from collections.abc import Mapping
from typing import TypeAlias

from msgspec.structs import replace

from keyturn.consumers import File, on_change
from keyturn.history import Change, came_after, is_stamped
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import created_at, has_condition, is_terminating
from keyturn.kube.objects import Object
from keyturn.kube.pods import is_scheduled, references
from keyturn.kube.well_known import REFRESHED_FOR, RESTARTED_FOR
from keyturn.snapshot import ClusterSnapshot
from keyturn.verdicts.starts import Start, is_starting, last_start
from keyturn.verdicts.status import KeyStatus, Verdict

# Left alone, the kubelet syncs a Pod, and so updates its mounted files, every 60 to 90 s.
KUBELET_SECONDS = 100

_Finding: TypeAlias = tuple[Verdict, str]


def infer(status: KeyStatus, snapshot: ClusterSnapshot, now: float, pod_stamps: Mapping[str, str]) -> KeyStatus:
    """Return the status with its start and its verdict. `pod_stamps` are the controller's, by Pod uid."""
    pod, change, live = status.pod, status.change, snapshot.objects.get(status.object)
    status = replace(status, start=last_start(pod, status.container.name))
    # A Pod's volumes are filled before its sandbox is made, and its variables only as each container starts.
    has_files = isinstance(status.read.into, File) and has_condition(pod, "PodReadyToStartContainers")
    may_be_starting = status.start is None and _may_run_unreported(status) and not _could_not_start(status, live)
    if status.start is None and not has_files and not may_be_starting:
        return replace(status, verdict=Verdict.CURRENT, reason="it will read the key when it starts")
    if live and _holds_restored_value(status, live, now):
        return replace(status, verdict=Verdict.CURRENT, reason="the key is back at the value that it started with")
    if live is None or change.is_planned:
        return status

    if status.container.follows(status.read) and is_stamped(pod, REFRESHED_FOR, live, change):
        status = replace(status, rereads=True)
    start = status.start or Start(now, now + 1, None, running=False, restarted=False)
    if pod_stamps and came_after(pod_stamps.get(pod["metadata"]["uid"], ""), live, change):
        verdict, reason = Verdict.CURRENT, "its Pod reached a node after the change"
    elif may_be_starting and not _was_made_after(pod, live, change):
        # A refresh is no cure yet, as the kubelet takes it up only after the sync that starts the Pod.
        status = replace(status, start=start._replace(earliest=created_at(pod)))
        verdict, reason = Verdict.UNCONFIRMED, "its Pod is starting, and may have the earlier value"
    else:
        verdict, reason = _judge(status, live, start, now)

    node_may_cache = live.immutable and _name_was_in_use(status, live, snapshot)
    if node_may_cache and verdict is not Verdict.STALE:
        verdict, reason = Verdict.UNCONFIRMED, "its node may still serve an earlier immutable object of this name"
    return replace(status, verdict=verdict, reason=reason, node_may_cache=node_may_cache)


def _may_run_unreported(status: KeyStatus) -> bool:
    """Whether the key may have been read although the kubelet has not said so, as it reports only when a sync ends."""
    pod = status.pod
    is_being_set_up = is_scheduled(pod) and not has_condition(pod, "PodReadyToStartContainers")
    return is_starting(pod, status.container.name) or (is_being_set_up and isinstance(status.read.into, File))


def _could_not_start(status: KeyStatus, live: LiveObject | None) -> bool:
    """Whether the container cannot start now, or could not before the key had its present value."""
    read, change = status.read, status.change
    is_first_value = live is None or change.version == 0
    lacked_key = (is_first_value and not read.into.optional) or (change.added and read.requires_key)
    return lacked_key or any(fault.stops_start for fault in status.container.faults)


def _was_made_after(pod: Object, live: LiveObject, change: Change) -> bool:
    return is_stamped(pod, RESTARTED_FOR, live, change) or created_at(pod) >= change.latest


def _holds_restored_value(status: KeyStatus, live: LiveObject, now: float) -> bool:
    """Whether the change is a rollback, and the container has run since the last time that the key had this value."""
    past, start = status.change.restored, status.start
    # A mounted file has followed the value that came in between.
    if not past or not start or start.latest > past.until or status.container.follows(status.read):
        return False
    return _judge(replace(status, change=past.beginning), live, start, now)[0] is Verdict.CURRENT


def _judge(status: KeyStatus, live: LiveObject, start: Start, now: float) -> _Finding:
    """Place a container's start against the change. The surest evidence is tried first."""
    change, read = status.change, status.read
    if _was_made_after(status.pod, live, change):
        return Verdict.CURRENT, "its Pod was made after the change"
    if _waited_for_this_value(status, live, start):
        return Verdict.CURRENT, "it could not start without the key, which has not changed"
    # A container that restarts in place gets whatever its Pod's volume holds by then, which may lag.
    if start.earliest >= change.latest + (KUBELET_SECONDS if isinstance(read.into, File) else 0):
        return Verdict.CURRENT, "it started after the change"
    if status.rereads:
        return _judge_files(status, live, now)
    if status.container.follows(read) and on_change(status.workload) != "restart":
        return Verdict.UNCONFIRMED, "the file follows the change, but the process may have read it only once"
    if start.latest <= change.earliest:
        return Verdict.STALE, "it started before the change"
    if status.start and start.reported is None:
        return Verdict.UNCONFIRMED, "its node's clock is off, so its start cannot be placed against the change"
    if start.latest <= live.created:
        return Verdict.UNCONFIRMED, "it started before this object was made, and holds what an earlier one held, if any"
    if start.earliest >= change.latest:
        return Verdict.UNCONFIRMED, "it started after the change, but perhaps before its Pod's files were updated"
    return Verdict.UNCONFIRMED, "it may have started before or after the change"


def _waited_for_this_value(status: KeyStatus, live: LiveObject, start: Start) -> bool:
    """Whether the container requires the key, and the present value is the only one that it could have started with."""
    change, read = status.change, status.read
    first_start = -math.inf if start.restarted or start.reported is None else start.reported
    # A start in the object's first second could have used an earlier object, unless Keyturn found none just before.
    object_known_from = live.created + (0 if change.written else 1)
    is_newer_than_object = created_at(status.pod) >= live.created or first_start >= object_known_from
    waited_for_object = change.version == 0 and not read.into.optional and is_newer_than_object
    waited_for_key = change.added and read.requires_key and first_start + 1 > change.earliest
    return waited_for_object or waited_for_key


def _judge_files(status: KeyStatus, live: LiveObject, now: float) -> _Finding:
    """Judge a process that rereads its files, which is current as soon as the kubelet has updated them."""
    pod, change = status.pod, status.change
    if status.volume_fault:
        return Verdict.UNCONFIRMED, "the kubelet does not update a volume that lacks a required key or object"
    # When a node stops reporting, the control plane changes only the Pod's own condition.
    if has_condition(pod, "ContainersReady") and not has_condition(pod, "Ready"):
        return Verdict.UNCONFIRMED, "its node may be out of touch"
    if is_stamped(pod, REFRESHED_FOR, live, change):
        return Verdict.CURRENT, "its files were refreshed after the change"
    if is_terminating(pod):
        return Verdict.UNCONFIRMED, "the kubelet no longer updates the files of a terminating Pod"
    if now >= change.latest + KUBELET_SECONDS:
        return Verdict.CURRENT, "the kubelet has had time to update its files"
    return Verdict.UNCONFIRMED, "the kubelet may not have updated its files yet"


def _name_was_in_use(status: KeyStatus, live: LiveObject, snapshot: ClusterSnapshot) -> bool:
    """Whether the node may have read an earlier object of this name.

    The kubelet stops watching an immutable object, and keeps its copy for as long as any Pod on the node names it.
    """
    workload, node = status.workload, status.pod["spec"].get("nodeName")

    def named_it_earlier(body: Object, pod: Object) -> bool:
        return created_at(body) < live.created and live.ref in references(pod, live.ref.namespace)

    neighbours = (pod for other in snapshot.workloads if live.ref in other.references for pod in other.pods)
    if any(pod["spec"].get("nodeName") == node and named_it_earlier(pod, pod) for pod in neighbours):
        return True
    # A rolling restart hands the old bytes from Pod to Pod, and leaves no older Pod to see.
    owners = workload.revisions or ([workload.body] if workload.body else [])
    return any(named_it_earlier(owner, owner["spec"].get("template") or owner) for owner in owners)
