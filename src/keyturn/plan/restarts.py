"""Whether a workload still has to be restarted for some changes, or a restart for them has begun already.

Keyturn restarts a workload by putting a stamp on its Pod template. A workload that is restarted by a time in its spec,
as some Argo Rollouts are, has no stamp, and that time serves in its place.
"""

from collections.abc import Collection, Iterable
from typing import TypeAlias

from keyturn.history import Change, is_stamped, same_restart
from keyturn.kube.kinds.rolling import RollingWorkload
from keyturn.kube.kinds.workload import Workload
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import controller_of, created_at
from keyturn.kube.objects import Object
from keyturn.kube.well_known import RESTARTED_FOR

# Each change together with the object that it was made to, or None if that does not exist yet.
ObjectChanges: TypeAlias = Iterable[tuple[LiveObject | None, Change]]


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


def who_reverted(workload: Workload) -> str:
    """Say who took Keyturn's stamp off the template. Stamping it again would start a fight that the owner wins."""
    owner = controller_of(workload.body)
    return (f"{owner['kind']} {owner['name']}" if owner else "something") + " reverted the template edit"
