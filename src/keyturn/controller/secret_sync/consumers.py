"""Counting the containers that hold a synced Secret's values, as `keyturn status` would.

A watch of Pods only says when to count again. Each count is made from a fresh snapshot.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

from keyturn.cluster.cache import Cache, Watched
from keyturn.controller.framework import Manager
from keyturn.controller.secret_sync.status import Holders, SyncCondition, holders
from keyturn.errors import KeyturnError
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import annotations, conditions
from keyturn.kube.objects import Object
from keyturn.kube.pods import references
from keyturn.kube.refs import KeyRef, Ref
from keyturn.kube.resources import POD, SECRET
from keyturn.kube.well_known import ON_CHANGE, REFRESHED_FOR
from keyturn.live import WorkloadList, list_workloads, read_snapshot
from keyturn.plan import ChangePreview, Options, PlanScope, consents_to_downtime, make_plan
from keyturn.snapshot import ClusterSnapshot
from keyturn.verdicts import KUBELET_SECONDS

# A rollout changes its Pods many times a second.
_DEBOUNCE_SECONDS = 0.5
# How long one listing of a namespace serves its other Secrets, unless a Pod or a Secret changes.
_SHARED_SECONDS = 2
_RETRY_SECONDS = 10
# A count is made again after this long, for what the watch does not show, such as a workload's annotation.
_MAX_AGE = 600


class _Count(NamedTuple):
    version: int
    holders: Holders
    expires: float


class ConsumerCounter:
    """Counts and remembers. `ask_again` is given a Secret, and the seconds after which its count may be outdated."""

    def __init__(self, manager: Manager, ask_again: Callable[[Ref, float], None]) -> None:
        self._manager, self._client, self._ask_again = manager, manager.client, ask_again
        self._pods: Cache | None = None
        self._counts: dict[Ref, _Count] = {}
        self._counting: set[Ref] = set()
        self._listings: dict[str, asyncio.Future[WorkloadList | Exception]] = {}
        # By namespace, the Secrets that a `reload` annotation names. No Pod shows that it reads one of these.
        self._named: dict[str, set[Ref]] = defaultdict(set)

    def forget(self, secret: Ref) -> None:
        """Drop a Secret's count, and any that is being made."""
        self._counts.pop(secret, None)
        self._counting.discard(secret)
        self._named.get(secret.namespace, set()).discard(secret)

    def list_anew(self, secret: Ref) -> None:
        """Drop a Secret's count, and list its namespace's workloads again for the next one."""
        self.forget(secret)
        self._listings.pop(secret.namespace, None)

    async def count(self, live: LiveObject, guarded: Collection[str] = ()) -> Holders:
        """Return who holds the Secret, and who would go down unasked if one of the `guarded` keys were rotated."""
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
            found, lasts = Holders(SyncCondition(None, "CountFailed", error.message)), _RETRY_SECONDS
        # The count is not kept if a Pod has changed meanwhile.
        if ref in self._counting:
            self._counts[ref] = _Count(live.version, found, time.monotonic() + lasts)
            self._ask_again(ref, lasts)
        return found

    async def _assess(self, live: LiveObject, guarded: Collection[str]) -> tuple[Holders, float]:
        """Return the count, and the seconds for which it holds if no Pod changes."""
        listed = await asyncio.shield(self._listing(live.ref.namespace))
        if isinstance(listed, Exception):
            raise listed
        ref, reloader = live.ref, self._manager.reloader
        snapshot = await read_snapshot(self._client, {ref}, known=[live], listed=listed, reloader=reloader)
        if any(ref in snapshot.named_objects(workload) for workload in snapshot.workloads):
            self._named[ref.namespace].add(ref)
        statuses = make_plan(snapshot, PlanScope(frozenset({ref})), Options()).statuses
        if guarded and (advice := _missing_consent(snapshot, ref, guarded)):
            return holders(statuses)._replace(needs_consent=advice), _RETRY_SECONDS
        # Time alone settles whether the kubelet has updated a file.
        now = self._client.clock.now()
        settled = (status.change.latest + KUBELET_SECONDS + 1 - now for status in statuses if status.rereads)
        return holders(statuses), min((seconds for seconds in settled if 0 < seconds < _MAX_AGE), default=_MAX_AGE)

    def _listing(self, namespace: str) -> asyncio.Future[WorkloadList | Exception]:
        loop = asyncio.get_running_loop()

        async def fill(listing: asyncio.Future[WorkloadList | Exception]) -> None:
            try:
                listing.set_result(await list_workloads(self._client, {namespace}, self._manager.reloader))
            except Exception as error:
                listing.set_result(error)
            loop.call_later(_SHARED_SECONDS, self._listings.pop, namespace, None)

        if namespace not in self._listings:
            self._listings[namespace] = loop.create_future()
            self._manager.spawn(fill(self._listings[namespace]))
        return self._listings[namespace]

    async def _watch_pods(self) -> None:
        """Start the watch at the first count, so that a cluster with no SecretSync spends no memory on it."""
        if self._pods is None:
            self._pods = self._manager.cache(Watched(POD, optional=True, slim=_slim))
            self._pods.subscribe(self._pod_changed)
        await self._pods.synced()

    def _pod_changed(self, old: Object | None, new: Object | None) -> None:
        if not (old and new and old["state"] == new["state"]):
            pod = new or old or {}
            namespace = pod["metadata"]["namespace"]
            for secret in {SECRET.ref(namespace, name) for name in pod["secrets"]} | self._named.get(namespace, set()):
                self.list_anew(secret)
                self._ask_again(secret, _DEBOUNCE_SECONDS)


def _missing_consent(snapshot: ClusterSnapshot, ref: Ref, keys: Collection[str]) -> str:
    """Say which workloads a rotation of these keys would skip, and how to let it restart them. Empty if none.

    `spec.dynamic` is consent to restart the Secret's readers, but not to take one down.
    """
    preview = ChangePreview(snapshot, snapshot.catalog, [ref], Options())
    steps = (preview.step(workload, KeyRef(ref, key)) for workload in snapshot.consumers_of({ref}) for key in keys)
    down = {
        step.workload.ref: step.downtime
        for step in steps
        if step.downtime and not consents_to_downtime(step.workload, ref, snapshot)
    }
    causes = "; ".join(f"{name} would be down while it restarts, as {why}" for name, why in sorted(down.items()))
    remedy = f"set spec.dynamic.allowDowntime, or annotate each of these {ON_CHANGE}: restart"
    return f"{remedy}, or they keep a credential until it expires: {causes}" if down else ""


def _slim(pod: Object) -> Object:
    """Return the Secrets that a Pod names, and a digest of all in it that a verdict rests on."""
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
