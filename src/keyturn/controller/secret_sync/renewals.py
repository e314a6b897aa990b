"""spec.dynamic: a credential that is rotated, as `keyturn rotate` would, before its lease or its token expires."""

import asyncio
import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import suppress

from prometheus_client import Counter

from keyturn.config import load_config
from keyturn.controller.framework import Manager
from keyturn.controller.secret_sync import ownership
from keyturn.controller.secret_sync.access import TenantStores, borrow_account
from keyturn.controller.secret_sync.resource import SecretSync
from keyturn.controller.secret_sync.status import SyncCondition
from keyturn.controller.writing import Refused
from keyturn.errors import KeyturnError
from keyturn.go.durations import parse_seconds
from keyturn.kube.live_object import LiveObject
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.metadata import format_timestamp
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.kube.resources import SECRET_SYNC
from keyturn.kube.well_known import SYNCED_BY
from keyturn.plan import Downtime, Options, is_rotating
from keyturn.rotation import dynamic, secret
from keyturn.rotation.journal import Journal, Lease
from keyturn.rotation.prepare import propose
from keyturn.rotation.request import Keeper, Request
from keyturn.rotation.run import End, Report, rotate
from keyturn.stores.store import Store

ROTATIONS = Counter("keyturn_sync_rotations", "Runs of a rotation for a SecretSync, by how each ended", ["result"])
# Apart from the template's, so that neither prunes the other's keys.
_MANAGER = FieldManager.SYNC_LEASE
_ISSUING = SyncCondition(False, "Rotating", "a new credential is being issued and delivered")
_MAX_RETRY_SECONDS = 60
# Each try of a credential that the first workload chokes on restarts it twice.
_MAX_RETRY_AFTER_RESTORE = 3600
_MIN_SECONDS = 10
_BORROW_SECONDS = 120

log = logging.getLogger(__name__)


class Renewals:
    def __init__(self, manager: Manager, audience: str, tell: Callable[[Ref], None]) -> None:
        """`tell` is given each SecretSync whose status has news."""
        self._manager, self._audience, self._tell = manager, audience, tell
        self._running: dict[Ref, tuple[Renewal, asyncio.Task[None]]] = {}

    async def follow(self, sync: SecretSync, live: LiveObject | None) -> "Renewal | None":
        if not sync.lease_keys:
            await self.drop(sync.ref, live)
            return None
        if sync.ref in self._running and self._running[sync.ref][0].sync.uid != sync.uid:
            self._running.pop(sync.ref)[1].cancel()
        if sync.ref not in self._running:
            renewal = Renewal(self._manager, self._audience, sync, self._tell)
            self._running[sync.ref] = renewal, self._manager.spawn(renewal.run())
        renewal = self._running[sync.ref][0]
        renewal.notice(sync, live)
        return renewal

    async def drop(self, ref: Ref, live: LiveObject | None) -> None:
        """The lease is left to expire. A rotation that was cut short must not keep the reloader off the Secret."""
        if ref in self._running:
            self._running.pop(ref)[1].cancel()
        if live and is_rotating(live.body) and any(each.name == _MANAGER for each in live.managers):
            journal = await Journal.read(self._manager.client, live.ref)
            if journal.state.dynamic or not journal.is_open:
                await secret.hold(self._manager.client, live, on=False)


class Renewal:
    """One SecretSync's credential. The journal has all that matters, so another leader can take it up."""

    def __init__(self, manager: Manager, audience: str, sync: SecretSync, tell: Callable[[Ref], None]) -> None:
        self.sync = sync
        # What keeps it from being in step, if anything.
        self.problem: SyncCondition | None = None
        # False until the journal has been read.
        self.is_known = False
        self._manager, self._client, self._audience, self._tell = manager, manager.client, audience, tell
        self._lease: Lease | None = None
        self._wake = asyncio.Event()
        self._failures = 0

    @property
    def status(self) -> Object | None:
        if (lease := self._lease) is None:
            return None
        return {"expiresAt": format_timestamp(lease.expires), "rotatesAt": format_timestamp(self._due(lease))}

    def notice(self, sync: SecretSync, live: LiveObject | None) -> None:
        is_changed = sync.generation != self.sync.generation
        self.sync = sync
        if is_changed or (self.is_known and not self.problem and not self._is_intact(live)):
            # Until it has been looked at, `kubectl wait` must not take the last Ready for this spec's.
            self.is_known = False
            self._wake.set()

    async def run(self) -> None:
        while True:
            self._wake.clear()
            try:
                pause = await self._turn()
            except KeyturnError as error:
                pause = self._fail("Refused" if isinstance(error, Refused) else "RotationFailed", error.message)
            except Exception:
                # One SecretSync must not end the process.
                log.exception("a rotation failed, and is tried again", extra={"fields": self._about})
                pause = self._fail("RotationFailed", "see the controller's log")
            self.is_known = not self._wake.is_set()
            self._tell(self.sync.ref)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), max(pause, 0.1))

    async def _turn(self) -> float:
        """Gives the time until the next."""
        sync, client = self.sync, self._client
        journal, live = await Journal.read(client, sync.secret), await secret.read(client, sync.secret)
        self._lease = lease = _lease_in_use(journal, sync)
        request = self._request(live, journal)
        if lease and not journal.is_open and self._is_intact(live):
            is_as_asked = (lease.path, lease.tag) == (_path(sync), _tag(sync, sync.lease_templates))
            is_young = client.clock.now() < self._due(lease)
            if is_as_asked and is_young and not await dynamic.has_ended(client, request, lease):
                self.problem, self._failures = None, 0
                return min(self._due(lease) - client.clock.now(), sync.interval)
        proposal = await propose(client, request)
        if proposal.plan.refusals:
            raise Refused("; ".join(refusal.message for refusal in proposal.plan.refusals))
        self.problem = self.problem or _ISSUING
        self.is_known = True
        self._tell(sync.ref)
        report = await rotate(client, proposal, self._progress)
        ROTATIONS.labels(report.end).inc()
        self._lease = _lease_in_use(proposal.journal, sync)
        return self._after(report)

    def _after(self, report: Report) -> float:
        if report.end is End.ROTATED:
            self.problem, self._failures = None, 0
            revoked = ", and revoked the old one" if report.revoked else ""
            self._manager.events.normal(self.sync.body, "Rotated", f"delivered a new credential{revoked}")
            # Bounds the pace against whatever keeps editing the Secret or revoking its lease.
            return 1
        if report.end is End.RESTORED and report.proposal.request.abort:
            return 0
        if report.end is End.RESTORED:
            self._fail("Restored", f"went back to the old credential, as {report.back}")
            return max(_MIN_SECONDS, min(self._time_left() / 2, _MAX_RETRY_AFTER_RESTORE))
        if report.holders:
            home = self.sync.ref.namespace
            # Another tenant's objects are not named.
            who = (f"{ref}: {why}" if ref.namespace == home else "a copy elsewhere" for ref, why in report.holders)
            return self._fail("Held", f"{report.error}; {'; '.join(dict.fromkeys(who))}")
        return self._fail("RotationFailed", report.error.message if report.error else report.back)

    def _fail(self, reason: str, message: str) -> float:
        self.problem = SyncCondition(False, reason, _in_our_terms(message))
        self._manager.events.warning(self.sync.body, reason, self.problem.message)
        self._failures += 1
        return min(2.0 ** min(self._failures, 10), _MAX_RETRY_SECONDS, max(self._time_left() / 6, 2))

    def _request(self, live: LiveObject | None, journal: Journal) -> Request:
        sync, loop = self.sync, asyncio.get_running_loop()

        def open_store() -> Store:
            """Called in a thread. A rotation can outlast one token of the ServiceAccount."""
            borrowing = asyncio.run_coroutine_threadsafe(borrow_account(self._client, sync, self._audience), loop)
            return TenantStores(load_config(), sync.ref.namespace, borrowing.result(_BORROW_SECONDS))

        # Waiting for a rollout or for the grace period must not use up what is left of either lease.
        timeout = min(Options().timeout, max(self._time_left(), _MIN_SECONDS))
        grace = parse_seconds(sync.spec["dynamic"]["grace"]) or 0
        if self._lease:
            grace = min(grace, (self._lease.expires - self._due(self._lease)) / 2)
        is_resumed = journal.is_open and journal.state.dynamic
        templates = journal.state.templates if is_resumed else sync.lease_templates
        adopt = ownership.write_options(sync, live).adopt
        keeper = Keeper(
            {"apiVersion": SECRET_SYNC.api_version, "kind": SECRET_SYNC.kind, "name": sync.ref.name, "uid": sync.uid},
            {SYNCED_BY: f"{sync.ref.namespace}/{sync.ref.name}"},
            sync.spec["template"].get("type"),
            self._manager.namespace_filter.namespaces,
            _tag(sync, templates),
            _share(sync),
        )
        # Those that lack consent are skipped, where a refusal would stop the rotation for all.
        downtime = Downtime.ALLOW if sync.allows_downtime else Downtime.IF_OPTED_IN
        options = Options(adopt=adopt, downtime=downtime, timeout=timeout, manager=_MANAGER)
        # When the spec names another path, a rotation that is under way is finished, or dropped if nobody has seen it.
        path = journal.state.dynamic or _path(sync)
        abort = path != _path(sync) and not journal.state.published
        return Request(
            sync.secret,
            journal.state.keys if is_resumed else sync.lease_keys,
            open_store,
            options,
            dynamic=path,
            templates=templates,
            kv=None,
            grace=grace,
            abort=abort,
            keeper=keeper,
        )

    def _is_intact(self, live: LiveObject | None) -> bool:
        """Whoever changes a key becomes its owner."""
        owners = live.key_owners if live else {}
        return all(any(owner.name == _MANAGER for owner in owners.get(key, ())) for key in self.sync.lease_keys)

    def _due(self, lease: Lease) -> float:
        return lease.due(_share(self.sync))

    def _time_left(self) -> float:
        return self._lease.expires - self._client.clock.now() if self._lease else 2 * _MAX_RETRY_SECONDS

    def _progress(self, ref: Ref | None, text: str) -> None:
        log.debug("%s%s", f"{ref}: " if ref else "", text, extra={"fields": self._about})

    @property
    def _about(self) -> Object:
        return {"namespace": self.sync.ref.namespace, "object": str(self.sync.ref)}


def _in_our_terms(message: str) -> str:
    return message.replace("--adopt", "spec.adopt")


def _lease_in_use(journal: Journal, sync: SecretSync) -> Lease | None:
    state = journal.state
    if journal.is_open and state.dynamic:
        return state.new_lease if state.arrived and not state.back else state.lease
    return next((lease for lease in state.kept if sync.lease_keys.keys() & lease.keys), None)


def _path(sync: SecretSync) -> str:
    return str(sync.spec["dynamic"]["path"]).strip("/")


def _share(sync: SecretSync) -> float:
    return int(sync.spec["dynamic"]["rotateAtPercent"]) / 100


def _tag(sync: SecretSync, templates: dict[str, str]) -> str:
    digest = hashlib.sha256(json.dumps(templates, sort_keys=True).encode()).hexdigest()[:16] if templates else ""
    return str(sync.spec["dynamic"].get("rotationRequest", "")) + digest
