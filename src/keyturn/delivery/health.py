"""Signs that a new Pod is not coming up. A status message can quote a value, so only reasons and codes are reported."""

from collections.abc import Iterable
from typing import NamedTuple

from keyturn.kube.kinds.workload import Workload
from keyturn.kube.metadata import conditions, has_condition
from keyturn.kube.objects import Object
from keyturn.kube.pods import container_statuses

_FAILED_STARTS = (
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
)
# One crash can be bad luck. The second restart comes about 10 s after it.
_LASTING_RESTARTS = 2


class PodProblem(NamedTuple):
    """Something that is wrong with one of a Pod's containers."""

    description: str
    # Whether it has happened often enough that waiting will not help.
    is_lasting: bool


def pod_problem(pod: Object) -> PodProblem | None:
    """Return the problem of the Pod's first container that has crashed or cannot start, if any has."""
    for status in container_statuses(pod):
        state, restarts = status.get("state") or {}, status.get("restartCount", 0)
        waiting_for = (state.get("waiting") or {}).get("reason")
        exit_code = (state.get("terminated") or {}).get("exitCode")
        is_restarting = restarts > 0 and not status.get("ready")
        if waiting_for in _FAILED_STARTS:
            sign = f"is in {waiting_for}"
        elif exit_code or (exit_code is not None and is_restarting):
            sign = f"exited with status {exit_code}"
        elif is_restarting and "terminated" not in state:
            sign = "restarted and is not ready"
        else:
            continue
        description = f"container {status['name']} of Pod {pod['metadata']['name']} {sign}"
        return PodProblem(description, is_lasting=restarts >= _LASTING_RESTARTS)
    return None


def why_no_pod(workload: Workload, pods: Iterable[Object]) -> str:
    """Return the end of a message that says why no new Pod runs, or nothing if there is no known reason.

    A node or some quota may yet turn up, so this alone is not a failure.
    """
    if has_condition(workload.body, "ReplicaFailure"):
        return "; its Pods cannot be created (see the ReplicaSet's events)"
    for pod in pods:
        if conditions(pod).get("PodScheduled", {}).get("reason") == "Unschedulable":
            return f"; no node has room for {pod['metadata']['name']}"
    return ""
