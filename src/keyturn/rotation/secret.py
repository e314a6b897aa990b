"""The Secret under rotation: planning its change, and keeping controllers from acting on it meanwhile."""

from base64 import b64encode
from collections.abc import Collection
from dataclasses import replace

from keyturn.cluster.client import Client
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import annotations
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.kube.well_known import RELOADER_IGNORE, ROTATING
from keyturn.live import plan_live, read_objects, read_snapshot
from keyturn.plan import Options, Plan, PlanScope, desired_object, is_rotating
from keyturn.render import provenance
from keyturn.rotation.journal import MANAGER, journal_ref
from keyturn.rotation.request import Request, Values


async def read(client: Client, ref: Ref) -> LiveObject | None:
    return (await read_objects(client, {ref}))[ref]


def held(stored: LiveObject | None, keys: Collection[str]) -> Values:
    return {key: stored.contents.data[key] for key in keys if stored and key in stored.contents.data}


async def plan_write(
    client: Client,
    request: Request,
    values: Values,
    options: Options,
    *,
    by_sync: bool = False,
    origin: provenance.Origin | None = None,
) -> Plan:
    """With `by_sync`, the plan is only to be looked at: it is the sync that will write."""
    ref = request.secret
    snapshot = await read_snapshot(client, {ref})
    live = snapshot.objects[ref]
    body = _manifest(ref, live, values, options.manager)
    if keeper := request.keeper:
        body["metadata"].setdefault("annotations", {}).update(keeper.annotations)
        body["type"] = keeper.type
    if origin and any(each.path == origin.path for each in provenance.read_origins(body)):
        body = provenance.with_origins(body, [origin])
    options = replace(options, written_by_owner=by_sync)
    scope = PlanScope(frozenset({ref}), frozenset(values))
    return await plan_live(client, snapshot, scope, options, [desired_object(body)])


async def plan_delivery(client: Client, ref: Ref, keys: Collection[str], options: Options) -> Plan:
    """For what the Secret holds now. Any doubt is settled, as it would hold back the revocation."""
    scope = PlanScope(frozenset({ref}), frozenset(keys), settles_doubt=True)
    return await plan_live(client, await read_snapshot(client, {ref}), scope, options)


async def hold(client: Client, stored: LiveObject | None, *, on: bool) -> None:
    """Keyturn's controller and Reloader would restart every consumer at once."""
    if stored is None or is_rotating(stored.body) == on:
        return
    metadata: Object = {"name": stored.ref.name, "namespace": stored.ref.namespace, "uid": stored.uid}
    if on:
        ignore = {} if RELOADER_IGNORE in annotations(stored.body) else {RELOADER_IGNORE: "true"}
        metadata["annotations"] = {ROTATING: journal_ref(stored.ref).name, **ignore}
    await client.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}, MANAGER)


def _manifest(ref: Ref, live: LiveObject | None, values: Values, writer: str) -> Object:
    """An apply drops what its manager leaves out, so this repeats what that wrote before."""
    metadata: Object = {"name": ref.name, "namespace": ref.namespace}
    for manager in live.managers if live else ():
        if live and manager.name == writer:
            for section in ("labels", "annotations"):
                present = live.metadata.get(section) or {}
                metadata[section] = {name: present[name] for name in manager.owned("metadata", section) & {*present}}
            for name in manager.owned("metadata") & {"finalizers", "ownerReferences"}:
                metadata[name] = live.metadata.get(name)
    own = [key for key, owners in (live.key_owners if live else {}).items() if {o.name for o in owners} == {writer}]
    data = {key: b64encode(value.reveal()).decode() for key, value in (held(live, own) | values).items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
