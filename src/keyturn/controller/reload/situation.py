"""One subscriber against the objects that it reads, at one moment: the plan, and what the controller asks of it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from keyturn.checks.changes import breakages
from keyturn.consumers import containers
from keyturn.controller.reload.tracker import Tracked
from keyturn.controller.reload.turns import Cargo
from keyturn.controller.reload.witnesses import Witnesses
from keyturn.history import Change, ChangeId, change_id
from keyturn.kube.kinds.workload import Workload
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import is_terminating
from keyturn.kube.pods import container_specs, container_statuses, projections
from keyturn.kube.refs import Ref
from keyturn.plan import Action, Options, Plan, PlanScope, Step, draft, finish, is_debugger, rolling, was_restarted_for
from keyturn.snapshot import Snapshot
from keyturn.values import Value
from keyturn.verdicts import KeyStatus, Verdict


@dataclass(repr=False)
class Situation:
    workload: Workload
    # The objects whose changes it receives.
    tracked: Mapping[Ref, Tracked]
    plan: Plan
    step: Step

    @classmethod
    async def of(
        cls, snapshot: Snapshot, tracked: Mapping[Ref, Tracked], options: Options, witnesses: Witnesses
    ) -> "Situation":
        """The snapshot's Pods must have been listed after `tracked` was read."""
        (workload,) = snapshot.workloads
        snapshot.histories = {ref: each.changes for ref, each in tracked.items()}
        plan = draft(snapshot, PlanScope(frozenset(tracked), pending_only=True), options)
        await witnesses.spare_later_pods(plan)
        step = next((step for step in finish(plan).steps if step.due), Step(workload, Action.NONE))
        return cls(workload, tracked, plan, step)

    @property
    def owed(self) -> dict[ChangeId, Change]:
        return {change_id(ref, change): change for ref, each in self.tracked.items() for _, change in each.owed}

    @property
    def due(self) -> dict[ChangeId, Change]:
        return {change_id(reading.read.source.object, reading.change): reading.change for reading in self.step.due}

    @property
    def stamped(self) -> dict[ChangeId, Change]:
        """What is owed, and a restart has been begun for."""
        objects = self.plan.snapshot.objects
        return {
            key: change
            for key, change in self.owed.items()
            if (roller := rolling(self.workload)) and was_restarted_for(roller, [(objects[key[0]], change)])
        }

    def found_at(self, changes: Mapping[ChangeId, Change]) -> list[float]:
        return [self.tracked[ref].found_at[change] for (ref, _, _), change in changes.items()]

    def behind(self) -> tuple[int, int]:
        """How many containers are stale or owed a change, and how many more are in doubt."""
        doubted = [r for r in self.plan.readings if r.start and r.verdict is not Verdict.CURRENT and not is_debugger(r)]
        # No event tells when a terminating Pod is gone, unless its rollout is being followed.
        doubted = [r for r in doubted if r.change.pending or not is_terminating(r.pod)]
        stale = _containers(r for r in doubted if r.verdict is Verdict.STALE or r.change.pending)
        return len(stale), len(_containers(doubted) - stale)

    def may_run_without(self, missing: Ref) -> bool:
        """A container that can do without the object may be running before its kubelet says so."""
        for pod in self.workload.pods:
            faults = (fault for each in containers(pod, missing.namespace, {missing: None}) for fault in each.faults)
            is_held = any(fault.stops_start and fault.object == missing for fault in faults)
            if not is_held or any(status.get("containerID") for status in container_statuses(pod)):
                return True
        return False

    def fault(self, objects: Mapping[Ref, LiveObject | None]) -> str | None:
        """Why new Pods would not start, or would start without a changed key. `objects` have their values."""
        catalog = {ref: stored.contents if stored else None for ref, stored in objects.items()}
        # The Pods to come are the template's.
        coming = replace(self.workload, pods=[]) if self.workload.template else self.workload
        changed = {reading.read.source for reading in self.step.due}
        before = dict(catalog)
        for ref, key in changed:
            if (contents := before.get(ref)) and key not in contents.data:
                before[ref] = replace(contents, data={**contents.data, key: Value(b"")})
        faults = breakages(coming, before, catalog, changed)
        return next((fault.message for fault in faults if fault.stops_start or fault.is_caused), None)


def cargo(changes: Mapping[ChangeId, Change]) -> Cargo:
    """A change's `latest` is rounded up to the next second."""
    oldest = min((max(change.earliest, change.latest - 1) for change in changes.values()), default=0)
    return Cargo(frozenset(ref for ref, _, _ in changes), oldest)


def describe(readings: Collection[KeyStatus]) -> str:
    """As "secret/db (password, user), configmap/settings (mode)"."""
    keys: dict[Ref, set[str]] = {}
    for reading in readings:
        keys.setdefault(reading.read.source.object, set()).add(reading.read.source.key)
    return _some([f"{ref} ({_some(sorted(names))})" for ref, names in sorted(keys.items())])


def picks_files_by_value(workload: Workload) -> bool:
    """Whether names of keys are not enough to tell what it reads, as a subPathExpr may take in a value."""
    for pod in workload.pods:
        spec = pod["spec"]
        keyed = {each["name"] for each in spec.get("volumes") or () if any(projections(each, (), ""))}
        mounts = (mount for container, _, _ in container_specs(spec) for mount in container.get("volumeMounts") or ())
        if any(mount.get("subPathExpr") and mount["name"] in keyed for mount in mounts):
            return True
    return False


def _containers(readings: Iterable[KeyStatus]) -> set[tuple[str, str]]:
    return {(reading.pod_name, reading.container.name) for reading in readings}


def _some(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
