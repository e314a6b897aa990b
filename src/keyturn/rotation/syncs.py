"""Rotating a Secret that something else keeps in step with a store, such as a SecretSync or External Secrets.

Keyturn never writes such a Secret. It writes the store, asks for a sync where it can, and waits for the value.
"""

import asyncio
import itertools
import re
import secrets
import time
from contextlib import suppress

from keyturn.backoff import Backoff
from keyturn.cluster.client import Client
from keyturn.cluster.discovery import Discovery
from keyturn.cluster.errors import ApiError, Denied
from keyturn.delivery import Progress, Sighting, save_history
from keyturn.kube.live_object import LiveObject
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.metadata import controller_of
from keyturn.kube.objects import Object, mapping
from keyturn.kube.resources import SECRET_SYNC
from keyturn.kube.well_known import FORCE_SYNC
from keyturn.live import read_object
from keyturn.plan import Plan, is_synced, other_owner
from keyturn.rotation.credential import Values
from keyturn.rotation.journal import RotationStopped
from keyturn.rotation.secret import values_of

_EXTERNAL_SECRET = "ExternalSecret"
# For each kind, the annotation whose change makes it read its store at once.
_TRIGGERS = {SECRET_SYNC.kind: FORCE_SYNC, _EXTERNAL_SECRET: "force-sync"}
# The pause stays short, because the time of the change is known only to within one pause.
_POLL = Backoff(first=0.1, longest=1)


async def why_never_synced(client: Client, live: LiveObject) -> str | None:
    """Say why a new value in the store would never reach the Secret, even on request. Return None if it would."""
    owner = _syncing_object(live)
    if owner.get("kind") != _EXTERNAL_SECRET:
        return None
    with suppress(ApiError):
        body = await Discovery(client).get(owner["apiVersion"], owner["kind"], live.ref.namespace, owner["name"])
        spec = mapping(body or {}, "spec")
        policy = spec.get("refreshPolicy") or "Periodic"
        has_zero_interval = policy == "Periodic" and re.fullmatch("(0+[a-z]*)+", str(spec.get("refreshInterval")))
        if has_zero_interval or policy == "CreatedOnce":
            setting = "refreshInterval" if has_zero_interval else "refreshPolicy"
            return f"ExternalSecret {owner['name']} never reads its store again; change its {setting} first"
    return None


async def wait_for_sync(client: Client, plan: Plan, live: LiveObject, values: Values, progress: Progress) -> None:
    """Return once the Secret has the values, which its store has already. Raises RotationStopped at the timeout.

    `plan` is the plan of that write, made before the store had the values.
    """
    source = other_owner(live) or "its sync"
    was_asked = await _request_sync(client, live)
    hint = "; it needs a hard refresh and a sync" if source.startswith("Argo CD") else ""
    progress(live.ref, f"{'asked' if was_asked else 'waiting for'} {source} to sync{hint}")
    deadline, unchanged = time.monotonic() + plan.options.timeout, []
    if plan.snapshot.now and (planned_from := plan.snapshot.objects[live.ref]):
        unchanged = [Sighting(planned_from, plan.snapshot.now)]
    for tries in itertools.count(1):
        began = time.monotonic()
        synced = await read_object(client, live.ref)
        seen = [Sighting(synced, client.clock.during(began))] if synced else []
        if synced and values_of(synced, values) == values:
            progress(live.ref, "synced")
            # With the old value on record, a rollback spares whoever never moved. A SecretSync keeps its own record.
            if plan.diffs[0].changed and not is_synced(synced):
                with suppress(Denied):
                    await save_history(client, unchanged + seen, plan.snapshot.pods_reading(live.ref))
            return
        if time.monotonic() > deadline:
            raise RotationStopped(f"the store has the value, but {source} did not bring it to {live.ref} in time")
        unchanged = seen
        await asyncio.sleep(_POLL.pause(tries))


def _syncing_object(live: LiveObject) -> Object:
    """Return the apiVersion, kind and name of the Secret's SecretSync or controlling owner, or nothing."""
    if is_synced(live):
        return {"apiVersion": SECRET_SYNC.api_version, "kind": SECRET_SYNC.kind, "name": live.ref.name}
    return controller_of(live.body) or {}


async def _request_sync(client: Client, live: LiveObject) -> bool:
    """Ask the Secret's owner to read its store now. Return False if there is no way to, or no right."""
    owner = _syncing_object(live)
    if trigger := _TRIGGERS.get(owner.get("kind", "")):
        with suppress(ApiError):
            resource = await Discovery(client).require(owner["apiVersion"], owner["kind"])
            patch = {"metadata": {"annotations": {trigger: secrets.token_hex(4)}}}
            await client.patch(resource.ref(live.ref.namespace, owner["name"]), patch, FieldManager.ROTATE, resource)
            return True
    return False
