"""When a container started, on the API server's clock.

The kubelet reports a start on the node's own clock, which may be off by any amount. The server's times for the Pod
bound that error: the kubelet took the Pod up after the server had bound it, and reported a start after it happened.
"""

import math
from typing import NamedTuple

from keyturn.kube.metadata import conditions, created_at, parse_timestamp
from keyturn.kube.objects import Object, mapping
from keyturn.kube.pods import Role, container_specs, container_statuses, is_scheduled

# The kubelet reads a container's variables up to this long before the time that it reports for the start.
LAUNCH_SECONDS = 3
# A node's clock is taken to be at most this far behind, unless the Pod's times show that it is behind. They hide a
# larger error only if the kubelet also takes that long to take up the Pod.
BEHIND_SECONDS = 2


class Start(NamedTuple):
    """The container last read its variables and `subPath` files between `earliest` and `latest`."""

    earliest: float
    latest: float
    running: bool
    # Identifies this run of the container. It is empty if the kubelet has not reported one.
    container_id: str = ""
    # Whether the node's clock is seen to differ from the server's, which is why the range may be wide.
    clock_is_off: bool = False


def last_start(pod: Object, container: str) -> Start | None:
    """Return the container's last start, or None if it is not reported to have run."""
    status = next((entry for entry in container_statuses(pod) if entry["name"] == container), {})
    states = (*(status.get("state") or {}).values(), *(status.get("lastState") or {}).values())
    reported = next((parse_timestamp(state["startedAt"]) for state in states if state.get("startedAt")), None)
    if reported is None:
        return None
    scheduled, last_report = scheduled_at(pod), _last_report(pod)
    accepted = parse_timestamp(pod["status"]["startTime"]) if pod["status"].get("startTime") else math.inf
    # Both of the node's times are rounded down to a second.
    most_ahead = max(accepted + 1 - scheduled, 1)
    is_behind = accepted + 1 <= scheduled
    earliest = max(scheduled, reported - most_ahead - LAUNCH_SECONDS)
    latest = last_report if is_behind else min(last_report, reported + 1 + BEHIND_SECONDS)
    is_ahead = reported > last_report
    if earliest > latest:
        # The node's clock has been set since it took up the Pod, so only the server's times are left.
        earliest, latest = scheduled, last_report
    return Start(earliest, latest, "running" in status["state"], container_id(status), is_behind or is_ahead)


def container_id(status: Object) -> str:
    """Return a short id of a container's present run, from its status."""
    return str(status.get("containerID", ""))[-16:]


def scheduled_at(pod: Object) -> float:
    """Return a time on the server's clock before which the Pod had no node, and so nothing had been read for it."""
    entries = pod["metadata"].get("managedFields")
    bound = conditions(pod).get("PodScheduled", {})
    # The server dates the condition when it binds a Pod. For one that was created with a node, the kubelet does.
    was_bound = entries and not any("f:nodeName" in mapping(entry, "fieldsV1", "f:spec") for entry in entries)
    if was_bound and bound.get("status") == "True" and bound.get("lastTransitionTime"):
        return max(created_at(pod), parse_timestamp(bound["lastTransitionTime"]))
    return created_at(pod)


def is_starting(pod: Object, container: str) -> bool:
    """Whether a container that has no reported start may be running all the same.

    The kubelet reports between syncs, and one sync mounts the volumes, pulls each image, starts each container and
    waits for its postStart hook. That can take minutes.
    """
    if not is_scheduled(pod):
        return False
    statuses = {entry["name"]: entry for entry in container_statuses(pod)}
    for earlier, role, _ in container_specs(pod["spec"]):
        if earlier["name"] == container or role not in (Role.INIT, Role.SIDECAR):
            break
        if (status := statuses.get(earlier["name"])) and not _lets_the_next_start(role, status):
            return False
    waiting = (statuses.get(container, {}).get("state") or {}).get("waiting") or {}
    return waiting.get("reason") in (None, "ContainerCreating", "PodInitializing")


def _lets_the_next_start(role: Role, status: Object) -> bool:
    if role is Role.SIDECAR:
        return bool(status.get("started"))
    return ((status.get("state") or {}).get("terminated") or {}).get("exitCode") == 0


def _last_report(pod: Object) -> float:
    """Return a time on the server's clock by which the kubelet had last reported on the Pod's containers."""
    reports = (
        parse_timestamp(entry["time"]) + 1
        for entry in pod["metadata"].get("managedFields") or ()
        if entry.get("time") and "f:containerStatuses" in mapping(entry, "fieldsV1", "f:status")
    )
    return max(reports, default=math.inf)
