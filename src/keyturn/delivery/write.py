"""Writing objects, each with the record of its keys in the same call, so that neither lands without the other."""

import asyncio
import base64
import math
import secrets
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus

from keyturn.cluster.client import Client
from keyturn.cluster.errors import ApiError, Conflict, NotFound
from keyturn.cluster.transport import CONNECTIONS
from keyturn.errors import KeyturnError, ServiceError
from keyturn.history import KEY_FIELD, Change, key_secret
from keyturn.history import record as tracking
from keyturn.kube.data import DATA_FIELDS, Contents
from keyturn.kube.live_object import LiveObject
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.kube.well_known import LAST_APPLIED, RECORD
from keyturn.plan import Diff, Plan, Verb, diff
from keyturn.values import Value

_TRIES = 3
# A rehearsal doubles the calls, so a run of more writes than this rehearses only those that have consumers.
_BULK = 100
# Longer than any container's start is in doubt on a node with a good clock.
_TIE_SECONDS = 3
# No object has this version, so an apply that names it creates or fails, and never overwrites.
_CREATE_ONLY = "1"


class Altered(KeyturnError):
    """What the cluster holds is not what was sent."""


class Writer:
    def __init__(self, client: Client, plan: Plan) -> None:
        self._client = client
        self._plan = plan
        self._keys: dict[str, Value] = {}
        # None for an object that was deleted.
        self.written: dict[Ref, LiveObject | None] = {}
        # Sent, with no answer that says whether it landed.
        self.unsure: set[Ref] = set()

    async def write_all(self) -> None:
        """Stops at the first failure. What was written by then is in `written`."""
        writes = self._plan.writes
        namespaces = [found for found in writes if found.ref.kind == "Namespace"]
        objects = [found for found in writes if found.ref.kind != "Namespace"]
        await self._write_each(namespaces)
        keyed = {found.ref.namespace for found in objects if found.verb is not Verb.DELETE or self._is_read(found)}
        await asyncio.gather(*map(self._fingerprint_key, keyed))
        rehearsed = objects if len(objects) <= _BULK else filter(self._is_read, objects)
        await asyncio.gather(*(self._rehearse(found) for found in rehearsed if found.after))
        await self._pass_the_starts()
        await self._write_each(objects)

    async def mark(self, stored: LiveObject, changes: Mapping[str, Change], extra: Object | None = None) -> LiveObject:
        """Rewrite only the record, and whatever `extra` patches. Fails if the object has changed since it was read."""
        contents = Contents({}) if extra else stored.contents
        key = await self._fingerprint_key(stored.ref.namespace)
        record = tracking.record(stored.ref, contents, changes, key, self._client.clock.now())
        return await write_record(self._client, stored, record, extra)

    async def delete(self, stored: LiveObject) -> None:
        with suppress(NotFound):
            await self._client.delete(stored.ref, stored.uid)
        self.written[stored.ref] = None

    def _is_read(self, found: Diff) -> bool:
        return found.ref in self._plan.histories

    async def _rehearse(self, found: Diff) -> None:
        """Where admission would refuse or alter an object, find out before changing any."""
        with suppress(Conflict):
            verify(found, await self._apply(found, dry_run=True))

    async def _pass_the_starts(self) -> None:
        """A container that started this very second could later be taken for one that started after the write."""
        readings = (reading for reading in self._plan.readings if self._plan.is_due(reading) and not reading.rereads)
        latest = max((reading.start.latest for reading in readings if reading.start), default=0)
        await self._client.clock.reach(latest + 0.1, at_most=_TIE_SECONDS)

    async def _write_each(self, diffs: Collection[Diff]) -> None:
        queue = iter(diffs)
        failures: list[KeyturnError] = []

        async def work() -> None:
            for found in queue:
                if failures:
                    return
                try:
                    await self._write(found)
                except KeyturnError as error:
                    failures.append(error)
                    # From 429 up, the call was tried again, and an earlier try may have landed.
                    is_refusal = isinstance(error, ApiError) and error.status < HTTPStatus.TOO_MANY_REQUESTS
                    if not is_refusal and found.ref not in self.written:
                        self.unsure.add(found.ref)

        # Calls under way are left to finish, so that `written` is the whole truth.
        await asyncio.gather(*(work() for _ in range(CONNECTIONS)))
        if failures:
            raise failures[0]

    async def _write(self, planned: Diff) -> None:
        found = planned
        for tries_left in reversed(range(_TRIES)):
            try:
                await self._write_once(found)
                return
            except Conflict:
                # A label edit, or an earlier try of ours that did land, is no reason to stop.
                body = await self._client.get(planned.ref)
                found = diff(planned.desired, LiveObject(planned.ref, body) if body else None, self._plan.options)
                if not tries_left or found.refusals or not set(found.keys) <= set(planned.keys):
                    raise

    async def _write_once(self, found: Diff) -> None:
        live = found.live
        if found.verb is Verb.NONE:
            self.written[found.ref] = live
        elif live and found.verb is Verb.DELETE:
            await self._empty_or_delete(found, live)
        else:
            self.written[found.ref] = stored = await self._apply(found)
            verify(found, stored)
            if found.adopted or found.strips_last_applied:
                self.written[found.ref] = await self._take_over(stored, found.adopted)

    async def _empty_or_delete(self, found: Diff, live: LiveObject) -> None:
        """Deleting an object would delete the record that lets a killed run finish, so its readers move first."""
        if not any(reading.read.source.object == found.ref for step in self._plan.steps for reading in step.due):
            await self.delete(live)
        elif found.keys:
            emptied = dict.fromkeys(DATA_FIELDS[found.ref.kind])
            self.written[found.ref] = await self.mark(live, self._changes(found), emptied)

    async def _apply(self, found: Diff, *, dry_run: bool = False) -> LiveObject:
        ref, live, desired, after = found.ref, found.live, found.desired, found.after or Contents({})
        metadata = {
            "name": ref.name,
            "resourceVersion": str(live.version) if live else _CREATE_ONLY,
            "labels": desired.labels,
            "annotations": dict(desired.annotations),
            **({"uid": live.uid} if live else {}),
            **desired.lists,
        }
        body: Object = {"apiVersion": "v1", "kind": ref.kind, "metadata": metadata}
        if ref.kind != "Namespace":
            metadata["namespace"] = ref.namespace
            now = self._client.clock.now()
            metadata["annotations"][RECORD] = tracking.record(
                ref, after, self._changes(found), self._keys[ref.namespace], now
            )
            body |= _data_fields(found, after)
        for section in ("labels", "annotations"):
            if not metadata[section]:
                del metadata[section]
        return LiveObject(ref, await self._client.apply(body, self._plan.options.manager, dry_run=dry_run))

    def _changes(self, found: Diff) -> dict[str, Change]:
        live, now = found.live, self._client.clock.now()
        version, bounded = live.version + 1 if live else 0, self._plan.options.is_bounded
        change = Change(now, math.inf, version, written=True, pending=self._is_read(found), bounded=bounded)
        key = self._keys[found.ref.namespace]
        return found.history_after(tracking.history(live, key, now) if live else {}, change, key)

    async def _take_over(self, stored: LiveObject, keys: Collection[str]) -> LiveObject:
        """Force takes only the keys that it changes. The rest are taken by editing managedFields."""
        entries = []
        for entry in stored.metadata["managedFields"]:
            fields = dict(entry.get("fieldsV1") or {})
            if (entry["manager"], entry["operation"]) != (self._plan.options.manager, "Apply"):
                for section in (f"f:{name}" for name in DATA_FIELDS[stored.ref.kind]):
                    kept = {name: owned for name, owned in fields.pop(section, {}).items() if name[2:] not in keys}
                    if kept:
                        fields[section] = kept
            if fields:
                entries.append({**entry, "fieldsV1": fields})
        metadata = {
            "resourceVersion": str(stored.version),
            "managedFields": entries,
            "annotations": {LAST_APPLIED: None},
        }
        return LiveObject(
            stored.ref, await self._client.patch(stored.ref, {"metadata": metadata}, FieldManager.TRACKER)
        )

    async def _fingerprint_key(self, namespace: str) -> Value:
        key = self._keys.get(namespace) or self._plan.snapshot.fingerprint_key(namespace)
        key = key or (await make_key_secret(self._client, namespace)).contents.data[KEY_FIELD]
        self._keys[namespace] = key
        return key


async def write_record(client: Client, stored: LiveObject, record: str, extra: Object | None = None) -> LiveObject:
    patch = {"metadata": {"resourceVersion": str(stored.version), "annotations": {RECORD: record}}, **(extra or {})}
    return LiveObject(stored.ref, await client.patch(stored.ref, patch, FieldManager.TRACKER))


async def make_key_secret(client: Client, namespace: str) -> LiveObject:
    """The namespace's Secret with a fingerprint key in it: a new one, unless there is one by now."""
    ref = key_secret(namespace)
    new = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": ref.name, "namespace": namespace, "labels": {"app.kubernetes.io/managed-by": "keyturn"}},
        "data": {KEY_FIELD: base64.b64encode(secrets.token_bytes(32)).decode()},
    }
    try:
        body: Object | None = await client.create(new, FieldManager.TRACKER)
    except Conflict:
        body = await client.get(ref)
    if body and (holder := LiveObject(ref, body)).contents.data.get(KEY_FIELD):
        return holder
    raise ServiceError(f"{ref.qualified} holds no key; delete it, and Keyturn makes a new one")


def with_pending(changes: Mapping[str, Change], keys: Collection[str], pending: bool) -> dict[str, Change]:
    return {key: replace(change, pending=pending) if key in keys else change for key, change in changes.items()}


def verify(found: Diff, stored: LiveObject | None) -> None:
    """Raises unless the object holds the input's keys, byte for byte, and none that were to go."""
    held = stored.contents.data if stored else {}
    wrong = [
        key for key, value in found.desired.contents.data.items() if held.get(key) != value and not found.desired.absent
    ]
    wrong += [key for key in found.removed if key in held]
    if wrong:
        found_owners = (owner for key in wrong for owner in (stored.key_owners.get(key, ()) if stored else ()))
        owners = {owner.name for owner in found_owners if not owner.is_keyturn}
        who = ", ".join(sorted(owners)) or "an admission webhook or a controller"
        raise Altered(
            f"{found.ref.qualified}: {who} alters key {', '.join(wrong)}, so the input's value would not arrive"
        )


def _data_fields(found: Diff, after: Contents) -> Object:
    """Always `data`: under server-side apply, a key dropped from stringData would stay."""
    fields: Object = {}
    foreign = set(found.foreign)
    is_secret = found.ref.kind == "Secret"
    for key, value in after.data.items():
        if key in foreign:
            continue
        if is_secret or key in after.binary:
            fields.setdefault("data" if is_secret else "binaryData", {})[key] = base64.b64encode(
                value.reveal()
            ).decode()
        else:
            fields.setdefault("data", {})[key] = value.reveal().decode()
    if is_secret:
        fields["type"] = found.type
    if found.desired.document.body.get("immutable") or (found.live and found.live.immutable):
        fields["immutable"] = True
    return fields
