"""One SecretSync's turn: read the store if that is due, write the Secret if it differs, and count who holds it."""

import asyncio
import math
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from prometheus_client import Counter

from keyturn.cluster.cache import Watched
from keyturn.cluster.errors import ApiError, Conflict, NotFound
from keyturn.config import load_config
from keyturn.controller.framework import SECRETS, Feature, Manager
from keyturn.controller.secret_sync import ownership, status
from keyturn.controller.secret_sync.access import Account, Leased, TenantStores, borrow_account
from keyturn.controller.secret_sync.consumers import ConsumerCounter
from keyturn.controller.secret_sync.renewals import Renewal, Renewals
from keyturn.controller.secret_sync.resource import SecretSync
from keyturn.controller.secret_sync.status import Holders, SyncCondition
from keyturn.controller.secret_sync.template import Filled, fill
from keyturn.controller.writing import Refused, WriteLimiter, plan_write, write
from keyturn.delivery import Altered
from keyturn.errors import InputError, KeyturnError, ServiceError
from keyturn.kube.live_object import LiveObject
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.metadata import annotations, conditions
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.kube.resources import SECRET, SECRET_SYNC
from keyturn.kube.well_known import SYNCED_BY
from keyturn.plan import Diff, Verb
from keyturn.render.provenance import Origin
from keyturn.stores.rules import ForbiddenError
from keyturn.stores.store import NotFoundError, UnavailableError

READS = Counter("keyturn_sync_reads", "Reads of a store for a SecretSync, by the Synced condition's reason", ["reason"])
_WORKERS = 8
_MAX_RETRY_SECONDS = 60
_LEASED = "Leased"
_NEEDS_CONSENT = "NeedsConsent"
_ALTERED_ADVICE = f"store the value as admission wants it, or have that rule pass over Secrets annotated {SYNCED_BY}"
# The first that fits.
_REASONS: tuple[tuple[type[KeyturnError], str], ...] = (
    (Leased, _LEASED),
    (ForbiddenError, "Forbidden"),
    (NotFoundError, "NotFound"),
    (UnavailableError, "StoreUnavailable"),
    (Refused, "Refused"),
    (Altered, "WriteFailed"),
    (ApiError, "WriteFailed"),
    (InputError, "InvalidTemplate"),
    (ServiceError, "ReadFailed"),
)


@dataclass
class _State:
    """What spares a read of the store. Losing it costs one."""

    sync: SecretSync
    synced: SyncCondition = status.WRITING
    origins: list[Origin] | None = None
    request: object = None
    # The Secret's resourceVersion when it was last compared with the store.
    compared: str | None = None
    due: float = 0
    failures: int = 0
    renewal: Renewal | None = None


def secret_syncs(audience: str) -> Feature:
    return lambda manager: _Syncs(manager, audience).install()


class _Syncs:
    def __init__(self, manager: Manager, audience: str) -> None:
        self._manager, self._client, self._audience = manager, manager.client, audience
        self._syncs = manager.cache(Watched(SECRET_SYNC, optional=True))
        self._queue = manager.reconciler("secret-syncs", self._reconcile, _WORKERS)
        self._states: dict[Ref, _State] = {}
        self._pace = WriteLimiter()
        # Its own, so that a store which hangs holds up no other feature.
        self._threads = ThreadPoolExecutor(_WORKERS)
        self._secrets = manager.cache(SECRETS)
        self._consumers = ConsumerCounter(manager, self._secret_is_affected)
        self._renewals = Renewals(manager, audience, self._queue.add)

    def install(self) -> None:
        self._manager.on_change(self._syncs, self._sync_changed)
        self._manager.on_change(self._secrets, self._secret_changed)

    def _sync_changed(self, ref: Ref, old: Object | None, new: Object | None) -> None:
        is_echo = old and new and old is not new and SecretSync(old).request == SecretSync(new).request
        if not (is_echo and new and new.get("status")):
            self._queue.add(ref)

    def _secret_changed(self, ref: Ref, _old: Object | None, new: Object | None) -> None:
        if SYNCED_BY in annotations(new or {}) or self._syncs.get(ref.namespace, ref.name):
            self._queue.add(SECRET_SYNC.ref(ref.namespace, ref.name))

    def _secret_is_affected(self, secret: Ref, after: float) -> None:
        if self._syncs.get(secret.namespace, secret.name):
            self._queue.add(SECRET_SYNC.ref(secret.namespace, secret.name), after)

    async def _reconcile(self, ref: Ref) -> float | None:
        body, secret = self._syncs.get(*ref[1:3]), self._secrets.get(*ref[1:3])
        is_covered = self._manager.covers(ref.namespace)
        if not (body and is_covered) or body["metadata"].get("deletionTimestamp"):
            self._states.pop(ref, None)
            self._consumers.forget(SECRET.ref(ref.namespace, ref.name))
            await self._renewals.drop(
                ref, LiveObject(SECRET.ref(ref.namespace, ref.name), secret) if secret and is_covered else None
            )
            if secret and is_covered and not body:
                await ownership.release(self._client, ref, secret)
            return None
        state = self._state(SecretSync(body))
        live = await self._live(state.sync)
        if live:
            live = await ownership.bind(self._client, state.sync, live)
        state.renewal = await self._renewals.follow(state.sync, live)
        if state.renewal and not live:
            # The credential makes the Secret, so that no container starts with the other keys alone.
            await self._publish(state, status.WRITING, status.NO_SECRET)
            return None
        is_touched = state.compared != _version(live)
        if state.request not in (None, state.sync.request):
            self._consumers.list_anew(state.sync.secret)
        if state.request != state.sync.request or time.monotonic() >= state.due:
            live = await self._sync(state, live)
        elif is_touched and not self._pace.wait(ref):
            live = await self._sync(state, live, is_repair=True)
        guarded = () if state.sync.allows_downtime else state.sync.lease_keys
        held = await self._consumers.count(live, guarded) if live else status.NO_SECRET
        if is_waiting := state.compared != _version(live):
            edited = SyncCondition(
                None, "Edited", "something else keeps changing the Secret, so it is put back less often"
            )
            await self._publish(state, edited, held)
        else:
            await self._publish(state, state.synced, held)
        again = min(state.due - time.monotonic(), self._pace.wait(ref) if is_waiting else math.inf)
        return None if math.isinf(again) else max(again, 0.01)

    def _state(self, sync: SecretSync) -> _State:
        state = self._states.get(sync.ref)
        if state is None or state.sync.uid != sync.uid:
            state = self._states[sync.ref] = _State(sync)
        # The answer to our last write of the status can be ahead of the cache.
        elif int(sync.body["metadata"]["resourceVersion"]) > int(state.sync.body["metadata"]["resourceVersion"]):
            state.sync = sync
        return state

    async def _live(self, sync: SecretSync) -> LiveObject | None:
        body = await self._client.get(sync.secret)
        return LiveObject(sync.secret, body) if body else None

    async def _sync(self, state: _State, live: LiveObject | None, *, is_repair: bool = False) -> LiveObject | None:
        """Returns the Secret as it then is. After any failure, that is as it was."""
        sync = state.sync
        last = conditions(sync.body).get("Synced", {})
        try:
            # Each further read would make another credential. The status remembers that across restarts.
            if (last.get("reason"), last.get("observedGeneration")) == (_LEASED, sync.generation):
                raise Leased(last["message"])
            options = ownership.write_options(sync, live)
            filled = await self._read(sync)
            if plan := await plan_write(self._client, filled.desired, live, options):
                # `kubectl wait` must not see the last value's Ready beside a Secret that has the next.
                if state.synced.reason != "WriteFailed":
                    await self._publish(state, status.WRITING, status.UNCOUNTED)
                if is_repair:
                    self._pace.note(sync.ref)
                live = await write(self._client, plan)
                self._consumers.list_anew(sync.secret)
                live = live and await ownership.bind(self._client, sync, live)
                self._tell_written(sync, plan.writes[0], filled.warnings)
            elif state.failures:
                self._manager.events.normal(sync.body, status.IN_STEP.reason, status.IN_STEP.message)
        except Conflict:
            raise
        except KeyturnError as error:
            reason = next((name for kind, name in _REASONS if isinstance(error, kind)), "Failed")
            state.synced = SyncCondition(False, reason, error.message.replace("--adopt", "spec.adopt"))
            if isinstance(error, Altered):
                state.synced = SyncCondition(False, reason, f"{error.message}; {_ALTERED_ADVICE}")
            self._manager.events.warning(sync.body, reason, state.synced.message)
            state.failures += 1
            pause = min(2 ** min(state.failures, 10), _MAX_RETRY_SECONDS, sync.interval)
            state.due = math.inf if reason == _LEASED else time.monotonic() + pause
            if reason == "WriteFailed":
                live = await self._live(sync)
        else:
            state.synced, state.origins, state.failures = status.IN_STEP, filled.origins, 0
            # Those that began together, as after a restart, drift apart.
            state.due = time.monotonic() + sync.interval * random.uniform(0.9, 1)
        READS.labels(state.synced.reason).inc()
        state.request, state.compared = sync.request, _version(live)
        return live

    async def _read(self, sync: SecretSync) -> Filled:
        try:
            account = await borrow_account(self._client, sync, self._audience)
        except ApiError as error:
            raise ServiceError(error.message) from None
        return await asyncio.get_running_loop().run_in_executor(self._threads, partial(_filled, sync, account))

    def _tell_written(self, sync: SecretSync, found: Diff, warnings: list[str]) -> None:
        keys = f": {len(found.added)} added, {len(found.changed)} changed and {len(found.removed)} removed of its keys"
        done = "Created" if found.verb is Verb.CREATE else "Updated"
        self._manager.events.normal(sync.body, done, f"{done.lower()} {found.ref}{keys if found.keys else ''}")
        if warnings:
            self._manager.events.warning(sync.body, "Doubtful", "; ".join(warnings))

    async def _publish(self, state: _State, synced: SyncCondition, held: Holders) -> None:
        sync = state.sync
        renewal = state.renewal
        if renewal and (synced.holds or synced is status.WRITING):
            synced = renewal.problem or (synced if renewal.is_known else status.WRITING)
        if held.needs_consent and (synced.holds or synced.reason == "Held"):
            rest = "" if synced.holds else f"; also, {synced.message}"
            synced = SyncCondition(False, _NEEDS_CONSENT, held.needs_consent + rest)
            if conditions(sync.body).get("Synced", {}).get("reason") != _NEEDS_CONSENT:
                self._manager.events.warning(sync.body, _NEEDS_CONSENT, held.needs_consent)
        wanted = status.status(sync, synced, held, state.origins, renewal.status if renewal else None)
        if wanted == sync.status:
            return
        patch = {"metadata": {"uid": sync.uid}, "status": dict.fromkeys(sync.status) | wanted}
        with suppress(NotFound):
            answer = await self._client.patch(sync.ref, patch, FieldManager.SYNC, subresource="status")
            if SecretSync(answer).request == sync.request:
                state.sync = SecretSync(sync.body | {"status": wanted, "metadata": _with_version(sync.body, answer)})


def _filled(sync: SecretSync, account: Account | None) -> Filled:
    """keyturn.toml is read each time, so that a rule which is taken away stops counting."""
    with closing(TenantStores(load_config(), sync.ref.namespace, account)) as stores:
        try:
            return fill(sync, stores)
        except KeyturnError as error:
            # Another placeholder's fault may come first, and a retry would make one more credential.
            raise (Leased(error.message) if stores.has_leases else error) from None


def _version(live: LiveObject | None) -> str | None:
    return live.metadata["resourceVersion"] if live else None


def _with_version(body: Object, newer: Object) -> Object:
    return {**body["metadata"], "resourceVersion": newer["metadata"]["resourceVersion"]}
