"""Keeping up with the objects that subscribers read. Values are held only while they are fingerprinted."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import TypeAlias
from weakref import WeakValueDictionary

from keyturn.cluster.cache import Cache
from keyturn.cluster.errors import ApiError, Conflict, NotFound
from keyturn.controller.framework import Manager
from keyturn.controller.reload import metrics
from keyturn.controller.reload.history_store import HistoryStore
from keyturn.controller.reload.subscriptions import Subscriptions
from keyturn.delivery import write_record
from keyturn.history import Change, decode_record, detect_changes, encode_record, trusted_record
from keyturn.kube.data import Contents
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import annotations
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.kube.well_known import RECORD
from keyturn.values import Value

# Keys with the change of each that is yet to be delivered.
PendingKeys: TypeAlias = frozenset[tuple[str, Change]]

# So many objects' values are in memory at once.
_AT_ONCE = 8
# An owner that twice removes the record this soon would go on for as long as we did.
_STRIPPED_SECONDS = 10
_STRIPS = 2

log = logging.getLogger(__name__)


@dataclass(repr=False, slots=True)
class TrackedObject:
    # None if it does not exist.
    outline: LiveObject | None = None
    # Whether anyone receives its changes. If not, it has no record and no history.
    has_recipients: bool = False
    record: str = ""
    changes: dict[str, Change] = field(default_factory=dict)
    pending: PendingKeys = frozenset()
    # When each pending change was found, on the monotonic clock.
    found_at: dict[Change, float] = field(default_factory=dict)
    # The versions that the cache may show with nothing new, None for "not there".
    versions: tuple[str | None, ...] = ()
    # The version that the watch gave right after the outline's.
    next_version: str = ""
    recorded_at: float | None = None
    strips: int = 0

    @property
    def state(self) -> object:
        """All that a plan depends on, but for what is pending."""
        moments = {key: (change.version, change.earliest) for key, change in self.changes.items()}
        return self.outline and (self.outline.uid, self.outline.contents.data.keys(), moments)


class ObjectTracker:
    def __init__(
        self, manager: Manager, caches: Mapping[str, Cache], subscriptions: Subscriptions, wake: Callable[[Ref], None]
    ) -> None:
        """`wake` is told each workload that has something new to look at."""
        self._client = manager.client
        self._caches = caches
        self._subscriptions = subscriptions
        self._wake = wake
        self.store = HistoryStore(manager, self._forget, watches_secrets="Secret" in caches)
        self._known: dict[Ref, TrackedObject] = {}
        # By object and workload, what that workload has been given.
        self._settled: dict[Ref, dict[Ref, PendingKeys]] = defaultdict(dict)
        self._locks: WeakValueDictionary[Ref, asyncio.Lock] = WeakValueDictionary()
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._queue = manager.reconciler("objects", self._reconcile, _AT_ONCE)
        for cache in caches.values():
            manager.on_change(cache, self._on_object)

    async def look_up(self, refs: Collection[Ref]) -> dict[Ref, TrackedObject]:
        """As new as the caches are."""
        found = {ref: known for ref in refs if (known := self._fresh(ref))}
        others = [ref for ref in refs if ref not in found]
        return found | dict(zip(others, await asyncio.gather(*map(self._refreshed, others)), strict=True))

    async def read(self, refs: Collection[Ref]) -> dict[Ref, LiveObject | None]:
        """With their values, and as they are now."""

        async def one(ref: Ref) -> LiveObject | None:
            async with self._lock(ref):
                return (await self._check(ref))[1]

        return dict(zip(refs, await asyncio.gather(*map(one, refs)), strict=True))

    def is_unchanged(self, tracked: Mapping[Ref, TrackedObject]) -> bool:
        return all(ref in self._known and self._known[ref].state == each.state for ref, each in tracked.items())

    def acknowledge(self, workload: Ref, ref: Ref, pending: PendingKeys) -> None:
        if self._settled[ref].get(workload) != pending:
            self._settled[ref][workload] = pending
            self._queue.add(ref)

    def recheck(self, refs: Collection[Ref]) -> None:
        """Their recipients have changed."""
        for ref in refs:
            self._queue.add(ref)

    async def record_absence(self, ref: Ref) -> None:
        """Note that containers may run without a missing object, so that its arrival will count as a change."""
        key = await self.store.open(ref.namespace)
        is_recorded = self.store.get(ref) or self.store.former(ref)
        if not is_recorded and (known := self._known.get(ref)) and known.outline is None:
            self.store.put(ref, encode_record(ref, Contents({}), {}, key, self._client.clock.now()))

    def _on_object(self, ref: Ref, old: Object | None, new: Object | None) -> None:
        if new:
            self._subscriptions.match_patterns(ref, new)
        if not (readers := self._subscriptions.readers(ref)):
            return
        self._queue.add(ref)
        if old and new:
            known, follows = self._known.get(ref), old is not new and not self._caches[ref.kind].is_listing
            if follows and known and known.outline and _version(old) == _version(known.outline.body):
                known.next_version = new["metadata"]["resourceVersion"]
            if self._subscriptions.may_change_recipients(ref, old, new):
                for reader in readers:
                    self._wake(reader)

    async def _reconcile(self, ref: Ref) -> None:
        async with self._lock(ref):
            if not self._subscriptions.readers(ref):
                self._known.pop(ref, None)
                self._settled.pop(ref, None)
                return
            known = self._fresh(ref) or (await self._check(ref))[0]
            settled, recipients = self._settled.get(ref, {}), self._subscriptions.recipients(ref)
            if known.pending and all(known.pending <= settled.get(workload, frozenset()) for workload in recipients):
                await self._check(ref, delivered=known.pending)

    def _fresh(self, ref: Ref) -> TrackedObject | None:
        known = self._known.get(ref)
        if known is None or self._cached_version(ref) not in known.versions:
            return None
        return known if known.has_recipients == any(self._subscriptions.recipients(ref)) else None

    async def _refreshed(self, ref: Ref) -> TrackedObject:
        async with self._lock(ref):
            return self._fresh(ref) or (await self._check(ref))[0]

    async def _check(self, ref: Ref, delivered: PendingKeys = frozenset()) -> tuple[TrackedObject, LiveObject | None]:
        async with self._turns:
            before, cached = self._known.get(ref) or TrackedObject(), self._cached_version(ref)
            known = TrackedObject(has_recipients=any(self._subscriptions.recipients(ref)), strips=before.strips)
            body = await self._client.get(ref)
            stored = LiveObject(ref, body) if body else None
            if stored and known.has_recipients:
                stored = await self._compare(stored, before, known, delivered)
            known.outline = stored and stored.outline()
            known.versions = (cached, _version(body), _version(stored.body if stored else None))
        self._known[ref] = known
        if known.state != before.state or known.pending - before.pending:
            for reader in self._subscriptions.readers(ref):
                self._wake(reader)
        return known, stored

    async def _compare(
        self, stored: LiveObject, before: TrackedObject, known: TrackedObject, delivered: PendingKeys
    ) -> LiveObject:
        """Fills in `known`, and gives the object as it is after any write of its record."""
        ref, key = stored.ref, await self.store.open(stored.ref.namespace)
        now, text = self._client.clock.now(), self.store.get(ref)
        follows = before.has_recipients and before.next_version == str(stored.version)
        changes, record = detect_changes(stored, key, text, now, follows_copy=follows, delivered=delivered)
        if (former := self.store.former(ref)) and not trusted_record(stored, key):
            record = changes = detect_changes(stored, *former, now).for_copy
        if before.recorded_at and time.monotonic() - before.recorded_at < _STRIPPED_SECONDS:
            is_stripped = RECORD not in annotations(stored.body)
            known.recorded_at = None if is_stripped else before.recorded_at
            known.strips += is_stripped
        if record is not None and known.strips < _STRIPS:
            stored = await self._record(stored, encode_record(ref, stored.contents, record, key, now))
            known.recorded_at = time.monotonic()
        copy, checked = decode_record(text, key), None if trusted_record(stored, key) else stored.version
        if not copy or changes != copy.key_changes() or checked != copy.checked_version:
            text = encode_record(ref, stored.contents, changes, key, now, checked)
            self.store.put(ref, text)
        # As read back, so that they compare equal with what is read later.
        known.record, known.changes = text, _changes(text, key)
        known.pending = frozenset((name, change) for name, change in known.changes.items() if change.pending)
        known.found_at = {change: before.found_at.get(change, time.monotonic()) for _, change in known.pending}
        if new := sorted(name for name, _ in known.pending - before.pending):
            metrics.CHANGES.labels(ref.kind).inc()
            log.info("changed", extra={"fields": {"namespace": ref.namespace, "object": str(ref), "keys": new}})
        return stored

    async def _record(self, stored: LiveObject, text: str) -> LiveObject:
        try:
            return await write_record(self._client, stored, text)
        except ApiError as error:
            if isinstance(error, Conflict | NotFound) or error.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                raise
            # The copy is enough to deliver by.
            log.warning("%s has no record of its keys, so `status` is less sure: %s", stored.ref.qualified, error)
            return stored

    def _forget(self, namespace: str) -> None:
        for ref in [ref for ref in self._known if ref.namespace == namespace]:
            del self._known[ref]
            self._queue.add(ref)

    def _lock(self, ref: Ref) -> asyncio.Lock:
        return self._locks.setdefault(ref, asyncio.Lock())

    def _cached_version(self, ref: Ref) -> str | None:
        return _version(self._caches[ref.kind].get(ref.namespace, ref.name))


def _version(body: Object | None) -> str | None:
    return str(body["metadata"]["resourceVersion"]) if body else None


def _changes(text: str, fingerprint_key: Value) -> dict[str, Change]:
    record = decode_record(text, fingerprint_key)
    return record.key_changes() if record else {}
