"""Reading what a plan or a status needs from the cluster, with no more rights than one namespace's."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable

from keyturn.cluster.client import Client
from keyturn.cluster.errors import Denied
from keyturn.history import key_secret
from keyturn.kube.kinds.registry import resource_of
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import controller_of
from keyturn.kube.refs import Ref, ref_of
from keyturn.kube.resources import Resource
from keyturn.live.workloads import FEW, WorkloadList, list_workloads
from keyturn.snapshot import Snapshot


async def read_snapshot(client: Client, refs: Collection[Ref], known: Iterable[LiveObject] = ()) -> Snapshot:
    """The named objects, their namespaces' workloads, and all else that their consumers read.

    `known` objects are not read again, unless they have consumers.
    """
    namespaces = {ref.namespace for ref in refs} - {""}
    objects: dict[Ref, LiveObject | None] = {stored.ref: stored for stored in known}
    wanted = {*refs, *map(key_secret, namespaces)} - objects.keys()
    owners, fetched = await asyncio.gather(list_workloads(client, namespaces), read_objects(client, wanted))
    return await _complete(client, owners, set(refs), objects | fetched, fresh=fetched.keys())


async def read_namespace(client: Client, namespace: str, name: Ref | None = None) -> Snapshot:
    """Everything that is consumed in a namespace, or in all if it is empty. `name` keeps to one kind and name."""
    owners = await list_workloads(client, {namespace})
    refs = {ref for workload in owners.workloads for ref in workload.references}
    if name:
        refs = {ref for ref in refs if ref._replace(namespace=name.namespace) == name}
    objects = await read_objects(client, refs | {key_secret(ref.namespace) for ref in refs})
    return await _complete(client, owners, refs, objects, fresh=objects.keys())


async def read_objects(client: Client, refs: Collection[Ref]) -> dict[Ref, LiveObject | None]:
    """A Namespace that we may not read is left out: whoever works in one namespace rarely may."""
    found: dict[Ref, LiveObject | None] = dict.fromkeys(refs)
    batches: dict[tuple[Resource, str], list[Ref]] = defaultdict(list)
    for ref in refs:
        batches[resource_of(ref), ref.namespace].append(ref)

    async def get(ref: Ref) -> None:
        try:
            body = await client.get(ref)
            found[ref] = LiveObject(ref, body) if body else None
        except Denied:
            if ref.kind != "Namespace":
                raise
            del found[ref]

    async def read(kind: Resource, namespace: str, batch: list[Ref]) -> None:
        if len(batch) > FEW:
            try:
                listed = {ref_of(body): body for body in await client.list(kind, namespace)}
            except Denied:
                pass
            else:
                found.update({ref: LiveObject(ref, listed[ref]) for ref in batch if ref in listed})
                return
        await asyncio.gather(*map(get, batch))

    await asyncio.gather(*(read(*scope, batch) for scope, batch in batches.items()))
    return found


async def _complete(
    client: Client, owners: WorkloadList, refs: set[Ref], objects: dict[Ref, LiveObject | None], fresh: Collection[Ref]
) -> Snapshot:
    consumers = [workload for workload in owners.workloads if not refs.isdisjoint(workload.references)]
    for workload in consumers:
        # Without its owner, a consumer could be neither restarted nor trusted to come back.
        kinds = {workload.ref.kind, (controller_of(workload.body) or {}).get("kind")}
        for (kind, namespace), denied in owners.denied.items():
            if kind.kind in kinds and namespace in ("", workload.ref.namespace):
                raise denied
    # One object can shadow another's keys, so a consumer's other sources matter too.
    others = {ref for workload in consumers for ref in workload.references}.difference(fresh)
    notes = [f"workloads with no Pod were not checked: {denied}" for denied in owners.denied.values()]

    async def fetch_others(batch: set[Ref]) -> None:
        try:
            objects.update(await read_objects(client, batch))
        except Denied as denied:
            notes.append(f"keys that other objects shadow may count as read: {denied}")

    await asyncio.gather(
        *(fetch_others({ref for ref in others if ref.kind == kind}) for kind in ("Secret", "ConfigMap"))
    )
    return Snapshot(objects, owners.workloads, client.clock.now(), notes)
