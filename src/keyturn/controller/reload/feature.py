"""Reloading as a feature of the controller: it watches workloads, and keeps a reconciler for each that has opted in."""

import asyncio
from collections import defaultdict
from functools import partial

from keyturn.cluster.cache import Cache, Watched
from keyturn.controller.framework import CONFIG_MAPS, SECRETS, Feature, Manager
from keyturn.controller.reload import metrics
from keyturn.controller.reload.reconciler import ReloadContext, WorkloadReconciler
from keyturn.controller.reload.subscriptions import Subscriptions
from keyturn.controller.reload.timing import RestartTiming
from keyturn.controller.reload.tracker import ObjectTracker
from keyturn.kube.kinds import KINDS, Listing, RollingWorkload, resource_of
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.kube.resources import Resource
from keyturn.plan import Options

_WORKERS = 8
# How often the history of objects and workloads that are gone is removed.
_SWEEP_SECONDS = 600


def reloading(options: Options, timing: RestartTiming, *, custom_kinds: bool = True) -> Feature:
    """Return the feature. Without `custom_kinds` it watches only built-in workloads, and so no Argo Rollouts."""

    def install(manager: Manager) -> None:
        _Reloading(manager, options, timing, custom_kinds)

    return install


class _Reloading:
    def __init__(self, manager: Manager, options: Options, timing: RestartTiming, custom_kinds: bool) -> None:
        self._manager = manager
        self._reconcilers: dict[Ref, WorkloadReconciler] = {}
        self._queue = manager.reconciler("workloads", self._reconcile, _WORKERS)
        objects = {
            each.kind: manager.cache(each)
            for each in (SECRETS, CONFIG_MAPS)
            if manager.reloader.watches_kind(each.kind)
        }
        self._subscriptions = Subscriptions(manager.reloader, objects)
        self._tracker = ObjectTracker(manager, objects, self._subscriptions, self._queue.add)
        self._context = ReloadContext(manager, options, timing, self._subscriptions, self._tracker, self._queue.add)
        self._caches: dict[Resource, Cache] = {}
        # Jobs and CronJobs are not even watched, since their next run reads the new value.
        for kind in (each for each in KINDS if issubclass(each, RollingWorkload)):
            is_custom = kind.listing is Listing.IF_IN_USE
            if custom_kinds or not is_custom:
                self._caches[kind.resource] = manager.cache(
                    Watched(kind.resource, optional=is_custom, slim=self._subscriptions.slim)
                )
        for cache in self._caches.values():
            manager.on_change(cache, self._on_workload)
        manager.background(self._housekeeping)

    def _on_workload(self, ref: Ref, old: Object | None, new: Object | None) -> None:
        is_status_update = old and new and old is not new and _without_version(old) == _without_version(new)
        if is_status_update:
            reconciler = self._reconcilers.get(ref)
            if ref in self._subscriptions.subscribers and (not reconciler or reconciler.depends_on_status):
                self._queue.add(ref)
            return
        self._subscribe(ref)
        for borrower in self._subscriptions.template_borrowers(ref):
            self._subscribe(borrower)

    def _subscribe(self, ref: Ref) -> None:
        before = self._subscriptions.subscribers.get(ref)
        self._subscriptions.update(ref, self._cached)
        after = self._subscriptions.subscribers.get(ref)
        if before:
            self._tracker.recheck(before.objects)
        if before or after:
            self._queue.add(ref)
        if after and not self._manager.started.is_set():
            self._manager.scheduler.expect(ref)

    def _cached(self, ref: Ref) -> Object | None:
        is_covered = self._manager.covers(ref.namespace)
        return self._caches[resource_of(ref)].get(ref.namespace, ref.name) if is_covered else None

    async def _reconcile(self, ref: Ref) -> float | None:
        try:
            if subscriber := self._subscriptions.subscribers.get(ref):
                if ref not in self._reconcilers:
                    self._reconcilers[ref] = WorkloadReconciler(self._context, ref)
                return await self._reconcilers[ref].reconcile(subscriber)
            if reconciler := self._reconcilers.pop(ref, None):
                reconciler.close()
            return None
        finally:
            self._manager.scheduler.checked(ref)

    async def _housekeeping(self) -> None:
        scheduler = self._manager.scheduler
        for state in scheduler.counts():
            metrics.ROLLOUTS.labels(state).set_function(partial(lambda each: scheduler.counts()[each], state))
        try:
            while True:
                await asyncio.sleep(_SWEEP_SECONDS)
                in_use: dict[str, set[Ref]] = defaultdict(set)
                for ref, subscriber in self._subscriptions.subscribers.items():
                    in_use[ref.namespace] |= {ref, *subscriber.objects}
                self._tracker.store.keep_only(in_use)
        finally:
            # A standby must not add its last figures to the leader's.
            for gauge in (metrics.ROLLOUTS, metrics.STALE, metrics.UNCONFIRMED):
                gauge.clear()


def _without_version(slim: Object) -> Object:
    return {**slim, "metadata": {**slim["metadata"], "resourceVersion": ""}}
