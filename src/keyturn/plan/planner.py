"""The plan: what to write, what each consumer then needs, and what forbids it. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from keyturn.checks.changes import breakages
from keyturn.consumers import ON_CHANGE_VALUES, Catalog, UnmodelledRead, on_change, unmodelled_reads
from keyturn.errors import InputError, Location
from keyturn.history import PLANNED, Change
from keyturn.kube.kinds.workload import Workload
from keyturn.kube.pods import pull_secrets
from keyturn.kube.refs import KeyRef, Ref, core_ref
from keyturn.kube.well_known import ON_CHANGE
from keyturn.manifests.document import Document
from keyturn.plan.desired import Desired, is_written
from keyturn.plan.diff import Diff, Verb, diff
from keyturn.plan.options import Options, matches
from keyturn.plan.steps import Action, Step, decide, idle, is_debugger
from keyturn.plan.varying import keeping_live
from keyturn.snapshot import Snapshot
from keyturn.verdicts import KeyStatus, Verdict, assess


class Refusal(NamedTuple):
    message: str
    location: Location | None = None


@dataclass(frozen=True, slots=True)
class PlanScope:
    """Which keys a run is about."""

    objects: frozenset[Ref]
    # Empty for all.
    keys: frozenset[str] = frozenset()
    # Whether doubt alone is reason to act. Otherwise it is only while a delivery of Keyturn's is unfinished.
    settles_doubt: bool = False
    # Whether even a stale container is left alone, unless the change that it missed is pending.
    pending_only: bool = False

    @property
    def spans_namespaces(self) -> bool:
        return len({ref.namespace for ref in self.objects} - {""}) > 1


# No repr: asyncio would build it for each finished task, over every object.
@dataclass(repr=False)
class Plan:
    snapshot: Snapshot
    scope: PlanScope
    options: Options
    diffs: list[Diff]
    # What the objects will hold, and when the keys in scope last changed, once the diffs are written.
    catalog: Catalog
    histories: dict[Ref, dict[str, Change]]
    readings: list[KeyStatus]
    steps: list[Step] = field(default_factory=list)
    outside: list[tuple[Workload, UnmodelledRead]] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def writes(self) -> list[Diff]:
        return [found for found in self.diffs if found.verb is not Verb.NONE]

    @property
    def has_work(self) -> bool:
        return bool(self.writes) or any(step.acts for step in self.steps)

    def is_due(self, reading: KeyStatus) -> bool:
        if is_debugger(reading) or reading.likely_current or (self.scope.pending_only and not reading.change.pending):
            return False
        if reading.verdict is Verdict.UNCONFIRMED:
            # No restart would settle the doubt about a node's cache.
            return not reading.cached and (self.scope.settles_doubt or reading.change.pending)
        return reading.verdict is Verdict.STALE


def draft(snapshot: Snapshot, scope: PlanScope, options: Options, desired: Sequence[Desired] = ()) -> Plan:
    """The diffs and the inferred readings. A probe may correct the readings before `finish` acts on them."""
    diffs = [
        diff(wanted, snapshot.objects.get(wanted.ref), options)
        for wanted in keeping_live(desired, snapshot.objects)
        # A Namespace that we may not read is taken to exist.
        if wanted.ref in snapshot.objects or wanted.ref.kind != "Namespace" or snapshot.now is None
    ]
    consumed = {ref for workload in snapshot.workloads for ref in snapshot.sources(workload)}
    catalog = {ref: stored.contents if stored else None for ref, stored in snapshot.objects.items() if ref in consumed}
    histories = {
        ref: {key: change for key, change in snapshot.history(ref).items() if key in scope.keys or not scope.keys}
        for ref in scope.objects & consumed
    }
    for found in diffs:
        if found.ref in consumed and found.verb is not Verb.NONE:
            catalog[found.ref] = found.after
            key = snapshot.fingerprint_key(found.ref.namespace)
            histories[found.ref] = found.history_after(histories[found.ref], PLANNED, key)
    readings = list(assess(snapshot, catalog, histories, options.rereads))
    # Running containers that need an object which is not there had an earlier one of that name.
    remade = {
        found.ref for found in diffs if found.verb is Verb.CREATE and found.desired.document.body.get("immutable")
    }
    for reading in readings:
        if reading.read.source.object in remade and reading.start and not reading.read.into.optional:
            reading.cached = True
    return Plan(snapshot, scope, options, diffs, catalog, histories, readings, notes=list(snapshot.notes))


def finish(plan: Plan, declared: Sequence[Workload] = ()) -> Plan:
    """Decide the steps and look for what forbids them. `declared` are the input's own workloads."""
    snapshot, options = plan.snapshot, plan.options
    changed = {KeyRef(found.ref, key) for found in plan.diffs for key in found.keys}
    changing = {key.object for key in changed} | {found.ref for found in plan.diffs if found.verb is Verb.DELETE}
    unfinished = {ref for ref, changes in plan.histories.items() if any(change.pending for change in changes.values())}
    due: dict[int, list[KeyStatus]] = defaultdict(list)
    for reading in filter(plan.is_due, plan.readings):
        due[id(reading.workload)].append(reading)
    for workload in snapshot.workloads:
        plan.outside += [(workload, read) for read in _outside(workload)]
        if id(workload) in due:
            step = decide(workload, due[id(workload)], snapshot, options)
        else:
            step = idle(workload, unfinished & workload.references, plan.histories, snapshot, options)
            named = workload.references | pull_secrets(workload.template, workload.ref.namespace)
            if step.action is Action.NONE and changing.isdisjoint(named):
                continue
        plan.steps.append(step)
    deployed = {workload.ref for workload in snapshot.workloads}
    for workload in declared:
        if workload.ref not in deployed and not changing.isdisjoint(workload.references):
            plan.steps.append(Step(workload, Action.NONE, reason="it is not deployed yet"))
    plan.refusals += _object_refusals(plan)
    documents = {found.ref: found.desired.document for found in plan.writes}
    for step in plan.steps:
        plan.refusals += _step_refusals(step, plan, changed, documents)
    return plan


def noting_unwritten(plan: Plan, documents: Sequence[Document]) -> Plan:
    if others := Counter(document.body["kind"] for document in documents if not is_written(document)):
        kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(others.items()))
        plan.notes.append(f"read as consumers at most, and not written: {kinds}")
    return plan


def check_patterns(snapshot: Snapshot, options: Options) -> None:
    """A mistyped --skip would restart the very workload that it was to spare."""
    for pattern in (*options.only, *options.skip):
        if not any(matches(pattern, workload.ref) for workload in snapshot.workloads):
            raise InputError(f"no workload matches {pattern}; write NAME, KIND/NAME or NAMESPACE/KIND/NAME")


def _outside(workload: Workload) -> list[UnmodelledRead]:
    pods = workload.pods or ([workload.template] if workload.document else [])
    return list(dict.fromkeys(read for pod in pods for read in unmodelled_reads(pod, workload.ref.namespace)))


def _object_refusals(plan: Plan) -> Iterator[Refusal]:
    made = {found.ref for found in plan.diffs if found.ref.kind == "Namespace"}
    watched = {reading.read.source.object for step in plan.steps for reading in step.due}
    missing = set()
    for found in plan.writes:
        location = found.desired.document.location
        yield from (Refusal(f"{found.ref.qualified}: {message}", location) for message in found.refusals)
        namespace = core_ref("Namespace", "", found.ref.namespace)
        if plan.snapshot.objects.get(namespace, True) is None and namespace not in made and namespace not in missing:
            missing.add(namespace)
            yield Refusal(f"namespace {namespace.name} does not exist; create it, or add it to the input", location)
        # A deletion is delivered by emptying the object first, which these do not allow.
        if (
            found.verb is Verb.DELETE
            and found.ref in watched
            and found.live
            and (found.live.immutable or found.type != "Opaque")
        ):
            yield Refusal(f"{found.ref.qualified}: running containers read it; remove their references first", location)


def _step_refusals(
    step: Step, plan: Plan, changed: set[KeyRef], documents: Mapping[Ref, Document]
) -> Iterator[Refusal]:
    workload = step.workload
    name = workload.ref.qualified
    if step.due and step.action is not Action.SKIP and on_change(workload) not in ON_CHANGE_VALUES:
        yield Refusal(f"{name}: {ON_CHANGE} must be one of {', '.join(ON_CHANGE_VALUES)}")
    if step.downtime and not plan.options.allow_downtime:
        yield Refusal(
            f"{name} would be down while it restarts, as {step.downtime};"
            f" give --allow-downtime, or --skip {workload.ref}"
        )
    for fault in breakages(workload, plan.snapshot.catalog, plan.catalog, changed):
        document = documents.get(fault.object)
        if document and fault.is_caused:
            yield Refusal(f"this would break {name}: {fault.message}", document.location)
        elif fault.stops_start and step.disrupts:
            yield Refusal(f"{name} would not come back from a restart: {fault.message}")
        elif fault.object in plan.scope.objects:
            plan.notes.append(f"{name}: {fault.message}")
