"""Whether a workload still has to be restarted for some changes, or a restart for them has begun already.

Keyturn restarts a workload by putting a stamp on its Pod template. A workload that is restarted by a time in its spec,
as some Argo Rollouts are, has no stamp, and that time serves in its place.

A new Pod is made from a template, so a restart can carry more than the new value. `why_not_replace` keeps it from
carrying an edit that somebody has held back, or that has failed and waits for their decision.
"""

from collections.abc import Collection, Iterable
from typing import TypeAlias

from keyturn.history import Change, is_stamped, same_restart
from keyturn.kube.kinds import RollingWorkload, Workload
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import conditions, controller_of, created_at, has_condition, is_terminating, parse_timestamp
from keyturn.kube.objects import Object
from keyturn.kube.well_known import RESTARTED_FOR
from keyturn.verdicts import pod_problem

# Each change together with the object that it was made to, or None if that does not exist yet.
ObjectChanges: TypeAlias = Iterable[tuple[LiveObject | None, Change]]

# Only some kinds have a progress deadline. This is its default, and Keyturn holds a new Pod of any kind to it.
_PROGRESS_SECONDS = 600


def rolling(workload: Workload) -> RollingWorkload | None:
    """Return the workload if an edit of its template would start a rollout now, and None if it would not."""
    return workload if isinstance(workload, RollingWorkload) and workload.rolls else None


def needs_restart(workload: RollingWorkload, pods: Collection[Object], changes: ObjectChanges) -> bool:
    """Whether these Pods stay unless Keyturn acts. They do not if anyone's rollout is about to replace them."""
    if all(map(workload.is_outdated, pods)):
        return False
    if (restart_time := workload.restart_time) is not None:
        return any(created_at(pod) >= restart_time for pod in pods)
    return not was_restarted_for(workload, changes) or any(same_restart(pod, workload.template) for pod in pods)


def was_restarted_for(workload: RollingWorkload, changes: ObjectChanges) -> bool:
    """Whether the workload's last restart began after all of these changes."""
    if (restart_time := workload.restart_time) is not None:
        return all(restart_time >= change.latest for _, change in changes)
    return all(live and is_stamped(workload.template, RESTARTED_FOR, live, change) for live, change in changes)


def why_not_replace(workload: Workload, pods: Iterable[Object], changes: ObjectChanges, now: float) -> str | None:
    """Say why replacing these Pods could release something that waits for a person. Return None if it could not."""
    staying = [pod for pod in pods if not is_terminating(pod)]
    if any(map(workload.eviction_changes_template, staying)):
        return (
            "its template has an edit that is being kept from these Pods, and a new Pod would get it; "
            "delete them when you want that, or undo the edit"
        )
    if not staying or not (roller := rolling(workload)):
        return None
    changes = list(changes)
    changed_at = max((change.latest for _, change in changes), default=now)
    was_aborted_since = roller.aborted_at is not None and roller.aborted_at >= changed_at
    if was_aborted_since and roller.restarts_around_edit and needs_restart(roller, staying, changes):
        return "its release was aborted after the change, perhaps because of it; retry or undo the release"
    failing = [pod for pod in roller.updated_pods if _is_failing(pod, now)]
    # Pods below a partition lack an edit by design, so they do not show that the failed rollout carries one.
    in_reach = (pod for pod in roller.pods if not is_terminating(pod) and not roller.restart_obstacle(pod))
    if not (failing or roller.failure()) or not any(map(roller.lacks_edit, in_reach)):
        return None
    if failing and all(created_at(pod) >= changed_at for pod in failing) and all(map(roller.is_outdated, staying)):
        # The new value may be the cause. That rollout is followed, so that its failure keeps the value from spreading.
        return None
    return "the rollout of an edit to its template has failed, and a restart would try it again; mend or undo the edit"


def _is_failing(pod: Object, now: float) -> bool:
    """Whether the Pod is unready because a container cannot start or keeps ending, or has been so for too long."""
    if has_condition(pod, "Ready"):
        return False
    since = conditions(pod).get("Ready", {}).get("lastTransitionTime")
    is_overdue = now - (parse_timestamp(since) if since else created_at(pod)) > _PROGRESS_SECONDS
    return is_overdue or pod_problem(pod) is not None


def who_reverted(workload: Workload) -> str:
    """Say who took Keyturn's stamp off the template. Stamping it again would start a fight that the owner wins."""
    owner = controller_of(workload.body)
    return (f"{owner['kind']} {owner['name']}" if owner else "something") + " reverted the template edit"
