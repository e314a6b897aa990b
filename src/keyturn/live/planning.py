"""Making plans: for an input against the cluster, and for objects that are already there."""

import asyncio
from collections.abc import Collection, Iterator, Sequence

from keyturn.cluster.client import Client
from keyturn.cluster.errors import Denied
from keyturn.cluster.exec import exec_permission
from keyturn.consumers import declared_workloads
from keyturn.errors import InputError
from keyturn.kube.kinds.registry import resource_of
from keyturn.kube.refs import KeyRef, Ref, core_ref
from keyturn.kube.resources import POD, Permission
from keyturn.live.probe import probe
from keyturn.live.snapshot import read_snapshot
from keyturn.manifests.document import Document
from keyturn.plan import (
    Action,
    Options,
    Plan,
    PlanScope,
    Verb,
    check_patterns,
    desired_objects,
    draft,
    finish,
    noting_unwritten,
)
from keyturn.snapshot import Snapshot


async def plan_input(client: Client, documents: Sequence[Document], namespace: str, options: Options) -> Plan:
    desired = desired_objects(documents, namespace)
    declared = declared_workloads(documents, namespace)
    refs = {wanted.ref for wanted in desired}
    snapshot = await read_snapshot(
        client, refs | {core_ref("Namespace", "", ref.namespace) for ref in refs if ref.namespace}
    )
    check_patterns(snapshot, options)
    plan = draft(snapshot, PlanScope(frozenset(refs)), options, desired)
    await observe(client, plan)
    return noting_unwritten(finish(plan, declared), documents)


async def plan_refresh(client: Client, ref: Ref, keys: Collection[str], options: Options) -> Plan:
    snapshot = await read_snapshot(client, {ref})
    require(snapshot, ref, keys)
    check_patterns(snapshot, options)
    plan = draft(snapshot, PlanScope(frozenset({ref}), frozenset(keys), settles_doubt=True), options)
    await observe(client, plan)
    return finish(plan)


def require(snapshot: Snapshot, ref: Ref, keys: Collection[str]) -> None:
    if not snapshot.objects[ref]:
        users = [str(workload.ref) for workload in snapshot.workloads if workload.pods and ref in workload.references]
        hint = f"; if it was deleted, {', '.join(users)} may hold its values until restarted" if users else ""
        raise InputError(f"there is no {ref} in namespace {ref.namespace}{hint}")
    if unknown := set(keys) - snapshot.history(ref).keys():
        raise InputError(f"{ref.qualified} has no key {', '.join(sorted(unknown))}")


async def observe(client: Client, plan: Plan, but: Collection[KeyRef] = ()) -> None:
    """Probe, if asked to. Nobody can hold a value that is yet to be written."""
    if plan.options.probe:
        readings = (r for r in plan.readings if not r.change.is_planned and r.read.source not in but)
        await probe(client, readings, plan.catalog)


async def check_permissions(client: Client, plan: Plan) -> None:
    """Find out now, and not with the Secret written and half its consumers restarted."""
    needed = list(dict.fromkeys(_permissions(plan)))
    general = list({wanted._replace(name="") for wanted in needed})
    allowed = dict(zip(general, await asyncio.gather(*map(client.allows, general)), strict=True))
    for wanted in needed:
        # A role may grant a verb on some names only.
        if not allowed[wanted._replace(name="")] and not (wanted.name and await client.allows(wanted)):
            raise Denied(wanted)


def _permissions(plan: Plan) -> Iterator[Permission]:
    for found in plan.writes:
        resource, (_, namespace, name, _) = resource_of(found.ref), found.ref
        yield resource.permission("delete" if found.verb is Verb.DELETE else "patch", namespace, name)
        if found.verb is Verb.CREATE:
            yield resource.permission("create", namespace, name)
    for step in plan.steps:
        workload, (_, namespace, name, _) = step.workload, step.workload.ref
        if step.action in (Action.RESTART, Action.WAIT, Action.EVICT) and workload.body and not workload.is_bare_pod:
            yield workload.resource.permission("get", namespace, name)
        if step.action is Action.RESTART:
            yield workload.resource.permission("patch", namespace, name)
        if step.evicts:
            yield POD.permission("create", namespace, subresource="eviction")
        if step.acts and plan.options.probe:
            yield exec_permission(namespace)
