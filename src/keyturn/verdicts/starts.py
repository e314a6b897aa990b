"""When a container started, on the API server's clock."""

import math
from typing import NamedTuple

from keyturn.kube.metadata import created_at, parse_timestamp
from keyturn.kube.objects import Object
from keyturn.kube.pods import container_statuses

# How far a node's clock is taken to be from the server's, unless the Pod's own times show more.
SKEW_SECONDS = 1
# The kubelet reads a container's variables up to this long before it starts.
_LAUNCH_SECONDS = 2


class Start(NamedTuple):
    earliest: float
    latest: float
    # The node's own word, where its clock looks right.
    stated: float | None
    running: bool
    restarted: bool


def is_starting(pod: Object, container: str) -> bool:
    """Whether a container that has no reported start may be running all the same.

    The kubelet reports between syncs, and one sync mounts the volumes, pulls each image, starts each container and
    waits for its postStart hook. That can take minutes.
    """
    if not pod["spec"].get("nodeName"):
        return False
    statuses = {entry["name"]: entry for entry in container_statuses(pod)}
    for init in pod["spec"].get("initContainers") or ():
        if init["name"] == container:
            break
        if (status := statuses.get(init["name"])) and not _makes_way(init, status):
            return False
    waiting = (statuses.get(container, {}).get("state") or {}).get("waiting") or {}
    return waiting.get("reason") in (None, "ContainerCreating", "PodInitializing")


def _makes_way(init: Object, status: Object) -> bool:
    if init.get("restartPolicy") == "Always":
        return bool(status.get("started"))
    return ((status.get("state") or {}).get("terminated") or {}).get("exitCode") == 0


def last_start(pod: Object, container: str) -> Start | None:
    """None if the container is not reported to have run."""
    status = next((entry for entry in container_statuses(pod) if entry["name"] == container), {})
    states = (*(status.get("state") or {}).values(), *(status.get("lastState") or {}).values())
    stated = next((parse_timestamp(state["startedAt"]) for state in states if state.get("startedAt")), None)
    if stated is None:
        return None
    running, restarted = "running" in status["state"], bool(status.get("restartCount"))
    # The server's own times bracket the start: the Pod's creation, and the kubelet's last report.
    earliest = created_at(pod)
    reports = [
        parse_timestamp(entry["time"]) + 1
        for entry in pod["metadata"].get("managedFields") or ()
        if entry.get("time") and "f:containerStatuses" in (entry.get("fieldsV1") or {}).get("f:status", ())
    ]
    latest = max(reports, default=math.inf)
    accepted = parse_timestamp(pod["status"].get("startTime") or pod["metadata"]["creationTimestamp"])
    if not all(earliest - SKEW_SECONDS <= moment <= latest + SKEW_SECONDS for moment in (stated, accepted)):
        return Start(earliest, latest, None, running, restarted)
    earliest = max(earliest, stated - SKEW_SECONDS - _LAUNCH_SECONDS)
    return Start(earliest, min(latest, stated + 1 + SKEW_SECONDS), stated, running, restarted)
