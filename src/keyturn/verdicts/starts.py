"""When a container started, on the API server's clock.

The kubelet reports a start on the node's own clock, which may be off. The server's times for the Pod bracket that
report, and show whether it can be believed.
"""

import math
from typing import NamedTuple

from keyturn.kube.metadata import created_at, parse_timestamp
from keyturn.kube.objects import Object
from keyturn.kube.pods import Role, container_specs, container_statuses, is_scheduled

# How far a node's clock is taken to be from the server's, unless the Pod's own times show more.
SKEW_SECONDS = 1
# The kubelet reads a container's variables up to this long before it starts the container.
_LAUNCH_SECONDS = 2


class Start(NamedTuple):
    """The container last read its variables and `subPath` files between `earliest` and `latest`."""

    earliest: float
    latest: float
    # The time that the node reported, or None if its clock looks wrong.
    reported: float | None
    running: bool
    restarted: bool


def last_start(pod: Object, container: str) -> Start | None:
    """Return the container's last start, or None if it is not reported to have run."""
    status = next((entry for entry in container_statuses(pod) if entry["name"] == container), {})
    states = (*(status.get("state") or {}).values(), *(status.get("lastState") or {}).values())
    reported = next((parse_timestamp(state["startedAt"]) for state in states if state.get("startedAt")), None)
    if reported is None:
        return None
    running, restarted = "running" in status["state"], bool(status.get("restartCount"))
    earliest, latest = created_at(pod), _last_report(pod)
    accepted = parse_timestamp(pod["status"].get("startTime") or pod["metadata"]["creationTimestamp"])
    if not all(earliest - SKEW_SECONDS <= moment <= latest + SKEW_SECONDS for moment in (reported, accepted)):
        return Start(earliest, latest, None, running, restarted)
    earliest = max(earliest, reported - SKEW_SECONDS - _LAUNCH_SECONDS)
    return Start(earliest, min(latest, reported + 1 + SKEW_SECONDS), reported, running, restarted)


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
        if entry.get("time") and "f:containerStatuses" in (entry.get("fieldsV1") or {}).get("f:status", ())
    )
    return max(reports, default=math.inf)
