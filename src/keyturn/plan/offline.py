"""A plan against other files. It is apart from `prepare` so as not to load the HTTP client."""

from collections.abc import Sequence

from keyturn.consumers import declared_workloads
from keyturn.kube.live_object import LiveObject
from keyturn.kube.refs import Ref
from keyturn.manifests.document import Document
from keyturn.plan.desired import desired_objects
from keyturn.plan.options import Options
from keyturn.plan.planner import Plan, PlanScope, check_patterns, draft, finish, noting_unwritten
from keyturn.snapshot import Snapshot


def plan_offline(documents: Sequence[Document], against: Sequence[Document], namespace: str, options: Options) -> Plan:
    desired = desired_objects(documents, namespace)
    objects: dict[Ref, LiveObject | None] = {
        wanted.ref: None if wanted.absent else LiveObject(wanted.ref, wanted.document.body, offline=True)
        for wanted in desired_objects(against, namespace)
    }
    snapshot = Snapshot(objects, declared_workloads(against, namespace), None)
    # The input's version of a workload is the one that will run.
    workloads = {
        workload.ref: workload for workload in (*snapshot.workloads, *declared_workloads(documents, namespace))
    }
    snapshot.workloads = list(workloads.values())
    for wanted in desired:
        snapshot.objects.setdefault(wanted.ref, None)
    check_patterns(snapshot, options)
    plan = draft(snapshot, PlanScope(frozenset(wanted.ref for wanted in desired)), options, desired)
    return noting_unwritten(finish(plan), documents)
