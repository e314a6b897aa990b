"""A Secret that something else keeps in step with a store: asking for a sync, and seeing it arrive."""

import asyncio
import re
import secrets
import time
from contextlib import suppress

from keyturn.cluster.client import Client
from keyturn.cluster.discovery import Discovery
from keyturn.cluster.errors import ApiError, Conflict
from keyturn.delivery import ObjectWriter, Progress
from keyturn.history import Change
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import controller_of
from keyturn.plan import Plan, is_synced, other_owner
from keyturn.rotation import secret
from keyturn.rotation.journal import MANAGER
from keyturn.rotation.request import Stopped, Values

_SECRET_SYNC = ("keyturn.dev/v1alpha1", "SecretSync")
# An edit of this annotation makes each kind read its store at once.
_TRIGGERS = {"SecretSync": "keyturn.dev/force-sync", "ExternalSecret": "force-sync"}


async def follow(client: Client, plan: Plan, live: LiveObject, values: Values, progress: Progress) -> None:
    """`plan` is that of the change, from before the store had it."""
    source = other_owner(live) or "its sync"
    is_asked = await _trigger(client, live)
    hint = "; it needs a hard refresh and a sync" if source.startswith("Argo CD") else ""
    progress(live.ref, f"{'asked' if is_asked else 'waiting for'} {source} to sync{hint}")
    began, unchanged_at = time.monotonic(), plan.snapshot.now or 0
    while True:
        now = client.clock.now()
        found = await secret.read(client, live.ref)
        if found and secret.held(found, values) == values:
            break
        unchanged_at = now
        if (waited := time.monotonic() - began) > plan.options.timeout:
            raise Stopped(f"the store has the value, but {source} did not bring it to {live.ref} in time")
        await asyncio.sleep(min(0.1 + waited / 20, 2))
    progress(live.ref, "synced")
    # A SecretSync keeps the record itself.
    if plan.diffs[0].changed and not is_synced(found):
        await _record(client, plan, found, unchanged_at)


async def obstacle(client: Client, live: LiveObject | None) -> str | None:
    """Why a new value would never arrive. External Secrets then passes over the trigger too."""
    owner = (live and controller_of(live.body)) or {}
    if not live or owner.get("kind") != "ExternalSecret":
        return None
    with suppress(ApiError):
        body = await Discovery(client).get(owner["apiVersion"], owner["kind"], live.ref.namespace, owner["name"])
        spec = (body or {}).get("spec") or {}
        policy = spec.get("refreshPolicy") or "Periodic"
        is_off = policy == "Periodic" and re.fullmatch("(0+[a-z]*)+", str(spec.get("refreshInterval")))
        if is_off or policy == "CreatedOnce":
            setting = "refreshInterval" if is_off else "refreshPolicy"
            return f"ExternalSecret {owner['name']} never reads its store again; change its {setting} first"
    return None


async def source_paths(client: Client, live: LiveObject) -> list[str]:
    """Those that the Secret's SecretSync, if it has one, last read."""
    if is_synced(live):
        with suppress(ApiError):
            body = await Discovery(client).get(*_SECRET_SYNC, *live.ref[1:3]) or {}
            return [source["path"] for source in (body.get("status") or {}).get("sources") or ()]
    return []


async def _trigger(client: Client, live: LiveObject) -> bool:
    owner = controller_of(live.body) or {}
    if is_synced(live):
        (api_version, kind), name = _SECRET_SYNC, live.ref.name
    else:
        api_version, kind, name = (owner.get(part, "") for part in ("apiVersion", "kind", "name"))
    with suppress(ApiError):
        if kind in _TRIGGERS and (resource := await Discovery(client).find(api_version, kind)):
            patch = {"metadata": {"annotations": {_TRIGGERS[kind]: secrets.token_hex(4)}}}
            await client.patch(resource.ref(live.ref.namespace, name), patch, MANAGER, resource)
            return True
    return False


async def _record(client: Client, plan: Plan, found: LiveObject, unchanged_at: float) -> None:
    """We saw when it changed, and from what. With that on record, going back spares those who never moved."""
    before = plan.snapshot.history(found.ref)
    change = Change(unchanged_at, client.clock.now() + 1, found.version, pending=True)
    after = plan.diffs[0].history_after(before, change, plan.snapshot.state(found.ref.namespace).fingerprint_key)
    earlier = plan.diffs[0].live.contents.data if plan.diffs[0].live else {}
    # A template may have put the value in other keys too.
    after |= {
        key: change
        for key, value in found.contents.data.items()
        if earlier.get(key) != value and key not in plan.diffs[0].changed
    }
    with suppress(Conflict):
        await ObjectWriter(client, plan).rewrite_record(found, after)
