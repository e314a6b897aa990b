"""Reloading as a feature of the controller: the watches, and a courier for each subscriber."""

import asyncio
import time
from collections import defaultdict

from keyturn.cluster.cache import Cache, Watched
from keyturn.consumers import Reloader
from keyturn.controller.framework.manager import CONFIG_MAPS, SECRETS, Manager
from keyturn.controller.reload import metrics
from keyturn.controller.reload.courier import Courier, Depot
from keyturn.controller.reload.pace import RestartTiming
from keyturn.controller.reload.subscriptions import Subscriptions, standing_for
from keyturn.controller.reload.tracker import Tracker
from keyturn.controller.reload.turns import Turns
from keyturn.kube.kinds.argo_rollout import ArgoRollout
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.kube.resources import Resource

# Jobs and CronJobs are not even watched: their next run reads the new value.
_BUILT_IN = [Resource("apps/v1", kind, f"{kind.lower()}s", True) for kind in ("Deployment", "StatefulSet", "DaemonSet")]
_ROLLOUTS = ArgoRollout.resource
_WORKERS = 8
_SWEEP_SECONDS = 600


class Reloading:
    def __init__(self, manager: Manager, reloader: Reloader, pace: RestartTiming, *, argo_rollouts: bool) -> None:
        self._manager = manager
        self._couriers: dict[Ref, Courier] = {}
        self._queue = manager.reconciler("workloads", self._reconcile, _WORKERS)
        kinds = [each for each in (SECRETS, CONFIG_MAPS) if each.resource.plural not in reloader.resources_to_ignore]
        objects = {watched.kind: manager.cache(watched) for watched in kinds}
        self._subscriptions = Subscriptions(reloader, objects)
        self._tracker = Tracker(manager, objects, self._subscriptions, self._queue.add)
        self._turns = Turns(pace.options.max_rollouts, self._queue.add)
        self._depot = Depot(manager, pace, self._subscriptions, self._tracker, self._turns, self._queue.add)
        self._workloads: dict[str, Cache] = {}
        for resource in [*_BUILT_IN, _ROLLOUTS] if argo_rollouts else _BUILT_IN:
            watched = Watched(resource, optional=resource is _ROLLOUTS, slim=self._subscriptions.slim)
            self._workloads[resource.kind] = manager.cache(watched)
            manager.on_change(self._workloads[resource.kind], self._on_workload)
        manager.background(self._keep_house)

    def _on_workload(self, ref: Ref, old: Object | None, new: Object | None) -> None:
        if old and new and old is not new and _without_version(old) == _without_version(new):
            is_subscriber = ref in self._subscriptions.subscribers
            if is_subscriber and (ref not in self._couriers or self._couriers[ref].minds_status):
                self._queue.add(ref)
            return
        self._subscribe(ref, new)
        if ref.kind == "Deployment" and (rollouts := self._workloads.get(_ROLLOUTS.kind)):
            for name, rollout in rollouts.within(ref.namespace).items():
                if rollout.get("stands_for") == ref.name:
                    self._subscribe(_ROLLOUTS.ref(ref.namespace, name), rollout)

    def _subscribe(self, ref: Ref, slim: Object | None) -> None:
        before = self._subscriptions.subscribers.get(ref)
        if slim and "stands_for" in slim:
            slim = standing_for(slim, self._workloads["Deployment"].get(ref.namespace, slim["stands_for"]))
        self._subscriptions.update(ref, slim if self._manager.covers(ref.namespace) else None)
        after = self._subscriptions.subscribers.get(ref)
        if before:
            self._tracker.reconsider(before.objects)
        if before or after:
            self._queue.add(ref)
        if after and not self._manager.started.is_set():
            self._turns.unseen.add(ref)

    async def _reconcile(self, ref: Ref) -> float | None:
        try:
            if subscriber := self._subscriptions.subscribers.get(ref):
                if ref not in self._couriers:
                    self._couriers[ref] = Courier(self._depot, ref)
                return await self._couriers[ref].reconcile(subscriber)
            if courier := self._couriers.pop(ref, None):
                courier.dismiss()
            return None
        except Exception:
            # It must not be offered turns that it cannot use.
            self._turns.waiting.pop(ref, None)
            raise
        finally:
            self._turns.unseen.discard(ref)

    async def _keep_house(self) -> None:
        turns, swept = self._turns, time.monotonic()
        try:
            while True:
                await asyncio.sleep(0.5)
                # Trouble passes, and start-up ends, with no event to say so.
                turns.offer()
                for state, rollouts in ("running", turns.running), ("waiting", turns.waiting), ("failed", turns.failed):
                    metrics.ROLLOUTS.labels(state).set(len(rollouts))
                if time.monotonic() - swept > _SWEEP_SECONDS:
                    swept = time.monotonic()
                    self._sweep()
        finally:
            # A standby must not add its last figures to the leader's.
            for gauge in (metrics.ROLLOUTS, metrics.STALE, metrics.UNCONFIRMED):
                gauge.clear()

    def _sweep(self) -> None:
        in_use: dict[str, set[Ref]] = defaultdict(set)
        for ref, subscriber in self._subscriptions.subscribers.items():
            in_use[ref.namespace] |= {ref, *subscriber.objects}
        self._tracker.ledger.keep_only(in_use.__getitem__)


def _without_version(slim: Object) -> Object:
    return {**slim, "metadata": {**slim["metadata"], "resourceVersion": ""}}
