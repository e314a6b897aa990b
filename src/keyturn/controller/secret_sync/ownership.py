"""Whose a Secret is, and what becomes of it when its SecretSync goes. No finalizer is needed, so none can hang."""

from contextlib import suppress

from keyturn.cluster.client import Client
from keyturn.cluster.errors import NotFound
from keyturn.controller.secret_sync.resource import SecretSync
from keyturn.controller.writing import Refused
from keyturn.kube.live_object import LiveObject
from keyturn.kube.managed_fields import SYNC_MANAGERS, FieldManager
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.kube.resources import SECRET, SECRET_SYNC
from keyturn.kube.well_known import SYNCED_BY
from keyturn.plan import Options, is_synced

_MANAGER = FieldManager.SYNC_OWNER


def write_options(sync: SecretSync, live: LiveObject | None) -> Options:
    """Raises Refused for another's Secret. In its own, a key that someone edited is taken back."""
    takes = bool(live and (sync.spec["adopt"] or is_synced(live)))
    # One that an earlier SecretSync left is taken up again, but for keys that have had another writer since.
    if live and not takes and not any(manager.name in SYNC_MANAGERS for manager in live.managers):
        raise Refused(f"{live.ref} exists, and no SecretSync made it; set spec.adopt to take over the template's keys")
    return Options(adopt=takes, prune=True, manager=FieldManager.SYNC)


async def bind(client: Client, sync: SecretSync, live: LiveObject) -> LiveObject:
    """With `Delete`, an owner reference has Kubernetes delete the Secret. This needs no store, which may be down."""
    before = live.metadata.get("ownerReferences") or []
    owners = [owner for owner in before if (owner["kind"], owner["name"]) != (SECRET_SYNC.kind, sync.ref.name)]
    if sync.spec["deletionPolicy"] == "Delete":
        owners.append(
            {"apiVersion": SECRET_SYNC.api_version, "kind": SECRET_SYNC.kind, "name": sync.ref.name, "uid": sync.uid}
        )
    if not is_synced(live) or {owner["uid"] for owner in owners} == {owner["uid"] for owner in before}:
        return live
    return await _edit(client, live, {"ownerReferences": owners or None})


async def release(client: Client, ref: Ref, secret: Object) -> None:
    """Once the SecretSync `ref` is gone, `keyturn apply` may write its Secret again."""
    live = LiveObject(SECRET.ref(ref.namespace, ref.name), secret)
    # The cache is empty too when it may not list them.
    if is_synced(live) and await client.get(ref) is None:
        with suppress(NotFound):
            await _edit(client, live, {"annotations": {SYNCED_BY: None}})


async def _edit(client: Client, live: LiveObject, metadata: Object) -> LiveObject:
    patch = {"metadata": metadata | {"resourceVersion": str(live.version)}}
    return LiveObject(live.ref, await client.patch(live.ref, patch, _MANAGER))
