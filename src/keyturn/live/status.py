"""Which running containers hold a stale value."""

from keyturn.cluster.client import Client
from keyturn.consumers import containers
from keyturn.errors import InputError
from keyturn.kube.refs import Ref, core_ref
from keyturn.live.planning import observe, require
from keyturn.live.snapshot import read_namespace, read_objects, read_snapshot
from keyturn.plan import Options, Plan, PlanScope, Status, draft, finish


async def read_status(
    client: Client, namespace: str, target: Ref | None, keys: frozenset[str], options: Options
) -> Status:
    """An empty namespace means all of them."""
    if target and namespace:
        snapshot = await read_snapshot(client, {target})
        require(snapshot, target, keys)
    else:
        snapshot = await read_namespace(client, namespace, target)
    refs = frozenset(
        ref for ref in snapshot.objects if not target or (ref.kind, ref.name) == (target.kind, target.name)
    )
    plan = draft(snapshot, PlanScope(refs, keys, settles_doubt=True), options)
    await _refuse_typos(client, namespace, target, plan)
    await observe(client, plan)
    finish(plan)
    notes = list(snapshot.notes)
    orphaned = False
    for workload in snapshot.workloads:
        found = (c for pod in workload.pods for c in containers(pod, workload.ref.namespace, plan.catalog))
        faults = dict.fromkeys(fault.message for c in found for fault in c.faults if fault.object in refs)
        orphaned |= bool(faults)
        notes += [f"{workload.ref.qualified}: {message}" for message in faults]
    return Status(
        [reading for reading in plan.readings if reading.start], plan.steps, plan.outside, notes, refs, orphaned
    )


async def _refuse_typos(client: Client, namespace: str, target: Ref | None, plan: Plan) -> None:
    """A check that names nothing would always pass."""
    if namespace and not plan.snapshot.workloads:
        ref = core_ref("Namespace", "", namespace)
        if (await read_objects(client, {ref})).get(ref, True) is None:
            raise InputError(f"there is no namespace {namespace}")
    if target and not namespace and not plan.scope.objects:
        raise InputError(f"no workload in any namespace reads {target}")
    if not (target and namespace) and (unknown := plan.scope.keys.difference(*plan.histories.values())):
        raise InputError(f"no object that a workload reads has key {', '.join(sorted(unknown))}")
