"""The least that each workload needs, decided from its containers' readings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from keyturn.consumers import on_change
from keyturn.history import came_after, covers
from keyturn.kube.kinds.workload import Workload
from keyturn.kube.metadata import is_terminating
from keyturn.kube.objects import Object
from keyturn.kube.pods import Role, pull_secrets
from keyturn.kube.refs import Ref
from keyturn.kube.well_known import ON_CHANGE, RESTARTED_FOR
from keyturn.plan.options import Options
from keyturn.plan.restarts import needs_restart, rolling, who_reverted
from keyturn.snapshot import Snapshot
from keyturn.verdicts import Histories, KeyStatus


class Action(StrEnum):
    NONE = "none"
    REFRESH = "refresh"
    RESTART = "restart"
    # Follow a rollout that is already under way.
    WAIT = "wait"
    EVICT = "evict"
    # Left as it is by choice: the user's, the workload's, or because it is a running Job.
    SKIP = "skip"
    # Left stale for want of a way to replace its Pods.
    BLOCKED = "blocked"


@dataclass(slots=True)
class Step:
    workload: Workload
    action: Action
    # The readings that are behind.
    due: list[KeyStatus] = field(default_factory=list)
    reason: str = ""
    # The readings whose files are to be refreshed, whatever else happens.
    refreshed: list[KeyStatus] = field(default_factory=list)
    # Pods that a rollout replaces, or that are on their way out already.
    leaving: list[Object] = field(default_factory=list, repr=False)
    # Pods that only an eviction replaces.
    held: list[Object] = field(default_factory=list, repr=False)
    evicts: bool = False
    downtime: str | None = None
    # A skip that no later run would take up.
    permanent: bool = False

    @property
    def disrupts(self) -> bool:
        return self.action is Action.RESTART or self.evicts

    @property
    def acts(self) -> bool:
        return bool(self.refreshed) or self.action in (Action.RESTART, Action.WAIT, Action.EVICT)


def decide(workload: Workload, due: list[KeyStatus], snapshot: Snapshot, options: Options) -> Step:
    if on_change(workload) == "ignore":
        return Step(workload, Action.SKIP, due, f"it is annotated {ON_CHANGE}: ignore", permanent=True)
    if workload.is_batch and snapshot.now is None:
        return Step(workload, Action.NONE, due, "its next run reads the new value")
    if workload.is_batch:
        return Step(
            workload,
            Action.SKIP,
            due,
            "a running Job is never killed; its next run reads the new value",
            permanent=True,
        )
    if options.leaves_out(workload.ref):
        return Step(workload, Action.SKIP, due, options.why_left_out)
    if any(reading.cached for reading in due):
        reason = "its node may keep serving an earlier immutable object of this name, even to new Pods; use a new name"
        return Step(workload, Action.BLOCKED, due, reason)
    if frozen := next((fault for reading in due if reading.rereads and (fault := reading.frozen_by)), None):
        return Step(workload, Action.BLOCKED, due, f"the kubelet does not update its volume, as {frozen.message}")
    refreshed = [
        reading for reading in due if reading.container.follows(reading.read) and not is_terminating(reading.pod)
    ]
    step = Step(workload, Action.REFRESH, due, refreshed=refreshed)
    pinned = [reading for reading in due if not reading.rereads or is_terminating(reading.pod)]
    if pinned and not options.restart:
        step.action, step.reason = Action.SKIP, "it needs a restart, and --no-restart is set"
    elif pinned:
        _plan_replacement(step, pinned, snapshot, options)
    return step


def idle(
    workload: Workload, touched: Iterable[Ref], histories: Histories, snapshot: Snapshot, options: Options
) -> Step:
    """The step of a workload that names a changing object, and has no container that is behind."""
    if _has_unfinished_rollout(workload, touched, histories, snapshot) and not options.leaves_out(workload.ref):
        return Step(workload, Action.WAIT, reason="its last restart has not finished")
    if workload.is_batch:
        reason = "its next run reads the new value"
    elif workload.references.isdisjoint(touched) and pull_secrets(workload.template, workload.ref.namespace):
        reason = "a pull secret is read anew for each pull"
    elif not (workload.replicas if snapshot.now is None else workload.pods):
        reason = "it has no Pod"
    else:
        reason = "it holds no changed key"
    return Step(workload, Action.NONE, reason=reason)


def distinct_pods(readings: Iterable[KeyStatus]) -> list[Object]:
    return list({id(reading.pod): reading.pod for reading in readings}.values())


def is_debugger(reading: KeyStatus) -> bool:
    """An ephemeral container is someone's debugging shell, which is no reason to restart a workload."""
    return reading.container.role is Role.EPHEMERAL


def _plan_replacement(step: Step, pinned: Sequence[KeyStatus], snapshot: Snapshot, options: Options) -> None:
    workload = step.workload
    changes = [(snapshot.objects.get(reading.read.source.object), reading.change) for reading in pinned]
    to_roll = []
    for pod in distinct_pods(pinned):
        if is_terminating(pod):
            step.leaving.append(pod)
        elif reason := workload.restart_obstacle(pod):
            step.held.append(pod)
            step.reason = reason
        else:
            to_roll.append(pod)
    last_stamp = snapshot.stamps.get(workload.ref)
    was_stamped = last_stamp and all(stored and came_after(last_stamp, stored, change) for stored, change in changes)
    roller = rolling(workload)
    if roller and to_roll and was_stamped and needs_restart(roller, to_roll, changes):
        step.held, step.reason, to_roll = step.held + to_roll, who_reverted(workload), []
    step.leaving += to_roll
    evictable = bool(step.held) and not workload.is_bare_pod
    step.evicts = evictable and options.evict
    if evictable and not options.evict:
        step.reason += "; --evict replaces them one at a time, within disruption budgets"
    if roller and to_roll and (snapshot.now is None or needs_restart(roller, to_roll, changes)):
        step.action = Action.RESTART
        step.downtime = roller.rollout_downtime()
    elif step.held and not to_roll:
        step.action = Action.EVICT if step.evicts else Action.BLOCKED
    else:
        step.action, step.reason = Action.WAIT, step.reason or "its Pods are already being replaced"
    if step.evicts:
        step.downtime = step.downtime or workload.eviction_downtime()


def _has_unfinished_rollout(
    workload: Workload, touched: Iterable[Ref], histories: Histories, snapshot: Snapshot
) -> bool:
    if snapshot.now is None or not (roller := rolling(workload)) or roller.progress().is_complete:
        return False
    return any(
        change.pending and covers(workload.template, RESTARTED_FOR, stored, change)
        for ref in touched
        if (stored := snapshot.objects.get(ref))
        for change in histories[ref].values()
    )
