"""The plan for one opted-in workload, and the questions that the controller asks of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

from keyturn.checks.changes import breakages
from keyturn.controller.observe import TrackedObject
from keyturn.delivery import ChangeSet
from keyturn.history import Change, ChangeId
from keyturn.kube.kinds import Workload
from keyturn.kube.live_object import LiveObject
from keyturn.kube.pods import container_specs, projections
from keyturn.kube.refs import Ref
from keyturn.plan import Action, Options, Plan, PlanScope, Step, make_plan, rolling, was_restarted_for
from keyturn.snapshot import ClusterSnapshot
from keyturn.values import Value

# Changes by their identities.
Changes: TypeAlias = Mapping[ChangeId, Change]


@dataclass(frozen=True, repr=False)
class WorkloadPlan:
    """An ordinary plan whose snapshot has one workload, and in which only changes that it receives are pending."""

    plan: Plan
    # The objects that it has opted in to, as the tracker knew them when the snapshot was taken.
    tracked: Mapping[Ref, TrackedObject]

    @classmethod
    def of(cls, snapshot: ClusterSnapshot, tracked: Mapping[Ref, TrackedObject], options: Options) -> Self:
        """Plan the delivery of the pending changes. A container that missed an older change is only counted."""
        return cls(make_plan(snapshot, PlanScope(frozenset(snapshot.objects), pending_only=True), options), tracked)

    @property
    def workload(self) -> Workload:
        """The workload, with its Pods."""
        return self.plan.snapshot.workloads[0]

    @cached_property
    def step(self) -> Step:
        """What the containers that are behind need."""
        return next((step for step in self.plan.steps if step.to_update), Step(self.workload, Action.NONE))

    @cached_property
    def pending(self) -> Changes:
        """The changes whose delivery has not ended, to this workload or to any other."""
        return {key: change for each in self.tracked.values() for key, change in each.pending.items()}

    @cached_property
    def undelivered(self) -> Changes:
        """The pending changes that a container of this workload lacks, or may lack."""
        return {ChangeId.of(status.object, status.change): status.change for status in self.step.to_update}

    @cached_property
    def restarted_for(self) -> Changes:
        """The pending changes for which a restart of this workload has begun."""
        roller, objects = rolling(self.workload), self.plan.snapshot.objects
        return {
            key: change
            for key, change in self.pending.items()
            if roller and was_restarted_for(roller, [(objects[key.object], change)])
        }

    def found_at(self, change: ChangeId) -> float:
        """Return when the tracker found a pending change, on the monotonic clock."""
        return self.tracked[change.object].found_at[change]

    def restart_fault(self, objects: Mapping[Ref, LiveObject | None]) -> str | None:
        """Say why new Pods would not start, or would start without a removed key. `objects` must have their values."""
        catalog = {ref: live.contents if live else None for ref, live in objects.items()}
        # The Pods to come are made from the template.
        coming = replace(self.workload, pods=[]) if self.workload.template else self.workload
        changed = {status.read.source for status in self.step.to_update}
        before = dict(catalog)
        for ref, key in changed:
            if (contents := before.get(ref)) and key not in contents.data:
                before[ref] = replace(contents, data={**contents.data, key: Value(b"")})
        faults = breakages(coming, before, catalog, changed)
        return next((fault.message for fault in faults if fault.stops_start or fault.is_caused), None)


def change_set(changes: Changes) -> ChangeSet:
    """Describe some changes for the rollout scheduler."""
    return ChangeSet(frozenset(key.object for key in changes), min(map(changed_at, changes.values()), default=0))


def changed_at(change: Change) -> float:
    """Return the best guess at the time of a change. Its `latest` has been rounded up to the next second."""
    return max(change.earliest, change.latest - 1)


def picks_files_by_value(workload: Workload) -> bool:
    """Whether the names of keys are not enough to tell what a workload reads, as a subPathExpr can take in a value."""
    for pod in workload.pods:
        spec = pod["spec"]
        keyed = {each["name"] for each in spec.get("volumes") or () if any(projections(each, (), ""))}
        mounts = (mount for container, _, _ in container_specs(spec) for mount in container.get("volumeMounts") or ())
        if any(mount.get("subPathExpr") and mount["name"] in keyed for mount in mounts):
            return True
    return False
