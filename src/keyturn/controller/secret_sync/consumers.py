"""Who holds a synced Secret's values. A watch of Pods says when to ask again; the answer is from the API server."""

import asyncio
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from keyturn.cluster.cache import Cache, Watched
from keyturn.controller.framework.manager import Manager
from keyturn.controller.secret_sync import downtime
from keyturn.controller.secret_sync.status import Condition, Holders, holders
from keyturn.errors import KeyturnError
from keyturn.history import key_secret
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import annotations, conditions
from keyturn.kube.objects import Object
from keyturn.kube.pods import references
from keyturn.kube.refs import Ref, core_ref
from keyturn.kube.resources import Resource
from keyturn.kube.well_known import REFRESHED_FOR
from keyturn.live import WorkloadList, list_workloads, read_objects
from keyturn.plan import Options, PlanScope, draft
from keyturn.snapshot import Snapshot
from keyturn.verdicts import KUBELET_SECONDS

# A rollout changes its Pods many times a second.
_FOLD_SECONDS = 0.5
# How long one listing of a namespace serves its other Secrets, unless a Pod or a Secret changes.
_SHARED_SECONDS = 2
_RETRY_SECONDS = 10
# For what the watch does not show, such as a workload's annotation.
_MAX_AGE = 600


class _Count(NamedTuple):
    version: int
    holders: Holders
    expires: float


class Consumers:
    def __init__(self, manager: Manager, ask_again: Callable[[Ref, float], None]) -> None:
        self._manager, self._client, self._ask_again = manager, manager.client, ask_again
        self._pods: Cache | None = None
        self._counts: dict[Ref, _Count] = {}
        self._counting: set[Ref] = set()
        self._listings: dict[str, asyncio.Future[WorkloadList | Exception]] = {}

    def forget(self, secret: Ref) -> None:
        self._counts.pop(secret, None)
        self._counting.discard(secret)

    def list_anew(self, secret: Ref) -> None:
        self.forget(secret)
        self._listings.pop(secret.namespace, None)

    async def count(self, live: LiveObject, guarded: Collection[str] = ()) -> Holders:
        """A change of the `guarded` keys may take no workload down that has not opted in."""
        ref = live.ref
        await self._watch_pods()
        last = self._counts.get(ref)
        if last and last.version == live.version and time.monotonic() < last.expires:
            self._ask_again(ref, last.expires - time.monotonic())
            return last.holders
        if last and last.version != live.version:
            self.list_anew(ref)
        self._counting.add(ref)
        try:
            found, lasts = await self._assess(live, guarded)
        except KeyturnError as error:
            found, lasts = Holders(Condition(None, "CountFailed", error.message)), _RETRY_SECONDS
        # Unless a Pod has changed meanwhile.
        if ref in self._counting:
            self._counts[ref] = _Count(live.version, found, time.monotonic() + lasts)
            self._ask_again(ref, lasts)
        return found

    async def _assess(self, live: LiveObject, guarded: Collection[str]) -> tuple[Holders, float]:
        """Also gives the seconds for which that holds, if no Pod changes."""
        owners = await asyncio.shield(self._listing(live.ref.namespace))
        if isinstance(owners, Exception):
            raise owners
        readers = [workload for workload in owners.workloads if workload.pods and live.ref in workload.references]
        # One object can shadow another's keys.
        others = {ref for workload in readers for ref in (*workload.references, key_secret(live.ref.namespace))}
        objects = await read_objects(self._client, others - {live.ref})
        now = self._client.clock.now()
        snapshot = Snapshot(objects | {live.ref: live}, readers, now)
        readings = draft(snapshot, PlanScope(frozenset({live.ref})), Options()).readings
        if spared := downtime.spared(readings, guarded):
            return holders(readings)._replace(needs_consent=downtime.advice(spared)), _RETRY_SECONDS
        # Time alone settles whether the kubelet has updated a file.
        settled = (reading.change.latest + KUBELET_SECONDS + 1 - now for reading in readings if reading.rereads)
        return holders(readings), min((seconds for seconds in settled if 0 < seconds < _MAX_AGE), default=_MAX_AGE)

    def _listing(self, namespace: str) -> asyncio.Future[WorkloadList | Exception]:
        loop = asyncio.get_running_loop()

        async def fill(listing: asyncio.Future[WorkloadList | Exception]) -> None:
            try:
                listing.set_result(await list_workloads(self._client, {namespace}))
            except Exception as error:
                listing.set_result(error)
            loop.call_later(_SHARED_SECONDS, self._listings.pop, namespace, None)

        if namespace not in self._listings:
            self._listings[namespace] = loop.create_future()
            self._manager.spawn(fill(self._listings[namespace]))
        return self._listings[namespace]

    async def _watch_pods(self) -> None:
        """Not before there is a SecretSync: where there is none, it would be memory spent for nothing."""
        if self._pods is None:
            self._pods = self._manager.cache(Watched(Resource("v1", "Pod", "pods", True), optional=True, slim=_slim))
            self._pods.subscribe(self._pod_changed)
        await self._pods.synced()

    def _pod_changed(self, old: Object | None, new: Object | None) -> None:
        if not (old and new and old["state"] == new["state"]):
            pod = new or old or {}
            for name in pod["secrets"]:
                secret = core_ref("Secret", pod["metadata"]["namespace"], name)
                self.list_anew(secret)
                self._ask_again(secret, _FOLD_SECONDS)


def _slim(pod: Object) -> Object:
    """The Secrets that it names, and a digest of all that a verdict rests on."""
    metadata, status = pod["metadata"], pod.get("status") or {}
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    state = (
        metadata["uid"],
        status.get("phase"),
        annotations(pod).get(REFRESHED_FOR),
        *(condition.get("status") for condition in conditions(pod).values()),
        *((each.get("containerID"), *each.get("state", ())) for each in containers),
    )
    return {
        "metadata": {name: metadata[name] for name in ("name", "namespace", "uid", "resourceVersion")},
        "secrets": tuple(ref.name for ref in references(pod, metadata["namespace"]) if ref.kind == "Secret"),
        "state": hash(state),
    }
