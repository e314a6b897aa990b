"""Watching every Pod, to learn which objects are read and which containers are behind.

It works from the caches alone. The API server is called only where a verdict is in doubt.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, islice

from keyturn.controller.framework import Manager
from keyturn.controller.observe.doubts import DoubtSettler
from keyturn.controller.observe.gauges import ContainerGauges
from keyturn.controller.observe.pods import PODS, unpack
from keyturn.controller.observe.tracker import ObjectTracker, snapshot_of
from keyturn.kube.kinds import KINDS, Workload, make_workload
from keyturn.kube.metadata import controller_of
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref, owner_ref
from keyturn.kube.resources import POD
from keyturn.plan import Options
from keyturn.verdicts import KeyStatus, assess

# A rollout changes its Pods many times a second, and they are judged together.
_DEBOUNCE_SECONDS = 0.3
# Judging holds up the event loop, so a large namespace takes several turns.
_PODS_AT_ONCE = 100
# This many Pods are enough to show that an object has been written since they were.
_WITNESSES = 50


class Observer:
    """Indexes Pods and workloads by the objects that they read, and judges the Pods that no reconciler does.

    `find_workload` returns the cached workload of a reference, if there is one. `is_reconciled` says whether a workload
    has opted in, and `on_pod_change` is told of such a workload when one of its containers starts or ends.
    """

    def __init__(
        self,
        manager: Manager,
        tracker: ObjectTracker,
        settler: DoubtSettler,
        gauges: ContainerGauges,
        *,
        find_workload: Callable[[Ref], Workload | None],
        is_reconciled: Callable[[Ref], bool],
        on_pod_change: Callable[[Ref], None],
    ) -> None:
        self._manager, self._tracker, self._settler, self._gauges = manager, tracker, settler, gauges
        self._find_workload, self._is_reconciled, self._on_pod_change = find_workload, is_reconciled, on_pod_change
        # The objects that each Pod or workload reads, and the other way round.
        self._reads: dict[Ref, frozenset[Ref]] = {}
        self._readers: dict[Ref, set[Ref]] = {}
        # By namespace, the Pods that are to be judged again.
        self._to_judge: dict[str, set[Ref]] = defaultdict(set)
        self._queue = manager.reconciler("pods", self._judge)
        self._pods = manager.cache(PODS)
        manager.on_change(self._pods, self._on_pod)

    def is_read(self, ref: Ref) -> bool:
        """Whether a Pod or a workload's template refers to the object."""
        return ref in self._readers

    def pods_reading(self, ref: Ref) -> Iterator[Object]:
        """Yield some of the Pods that refer to the object."""
        cached = (self._pods.get(pod.namespace, pod.name) for pod in self._readers.get(ref, ()) if POD.matches(pod))
        return map(unpack, islice(filter(None, cached), _WITNESSES))

    def set_reads(self, reader: Ref, objects: Iterable[Ref]) -> None:
        """Say which objects a Pod or a workload refers to now."""
        before, after = self._reads.pop(reader, frozenset()), frozenset(filter(self._tracker.can_track, objects))
        if after:
            self._reads[reader] = after
        for ref in after - before:
            self._readers.setdefault(ref, set()).add(reader)
        for ref in before - after:
            self._readers[ref].discard(reader)
            if not self._readers[ref]:
                del self._readers[ref]
        self._tracker.recheck(ref for ref in before ^ after if len(self._readers.get(ref, ())) <= 1)

    def judge_readers(self, ref: Ref) -> None:
        """Have the Pods that read an object judged again."""
        for pod in filter(POD.matches, self._readers.get(ref, ())):
            self._judge_soon(pod)

    def _on_pod(self, ref: Ref, old: Object | None, new: Object | None) -> None:
        if old and new and old is not new and old["packed"] == new["packed"]:
            return
        was_read = ref in self._reads
        self.set_reads(ref, new["reads"] if new and self._manager.covers(ref.namespace) else ())
        if was_read or ref in self._reads:
            self._judge_soon(ref)
            slim = old if old and old["packed"] else new
            if slim and not (old and new and old["runs"] == new["runs"]) and self._manager.started.is_set():
                self._on_pod_change(self._workload_of(unpack(slim)).ref)

    def _judge_soon(self, pod: Ref) -> None:
        self._to_judge[pod.namespace].add(pod)
        self._queue.add(pod.namespace, _DEBOUNCE_SECONDS)

    async def _judge(self, namespace: str) -> float | None:
        waiting = self._to_judge[namespace]
        batch = [waiting.pop() for _ in range(min(len(waiting), _PODS_AT_ONCE))]
        try:
            statuses = await self._assess(namespace, batch)
        except BaseException:
            waiting.update(batch)
            raise
        for pod in batch:
            self._gauges.count(pod, statuses.get(pod.name, ()))
        if not waiting:
            del self._to_judge[namespace]
        return 0 if waiting else None

    async def _assess(self, namespace: str, batch: Collection[Ref]) -> dict[str, list[KeyStatus]]:
        """Return the statuses of some Pods, by name. Those of a workload that has opted in are its reconciler's."""
        workloads: dict[Ref, Workload] = {}
        for ref in batch:
            if ref in self._reads and (slim := self._pods.get(namespace, ref.name)):
                workload = self._workload_of(pod := unpack(slim))
                if not self._is_reconciled(workload.ref):
                    workloads.setdefault(workload.ref, workload).pods.append(pod)
        refs = set(filter(self._tracker.can_track, chain.from_iterable(each.references for each in workloads.values())))
        tracked = await self._tracker.look_up(refs)
        snapshot = snapshot_of(self._manager, self._tracker, namespace, list(workloads.values()), tracked, received=())
        statuses = list(assess(snapshot, snapshot.catalog, snapshot.histories, Options().rereads_files))
        if await self._settler.settle(snapshot, tracked, statuses):
            self._to_judge[namespace].update(batch)
        by_pod: dict[str, list[KeyStatus]] = defaultdict(list)
        for status in statuses:
            by_pod[status.pod_name].append(status)
        return by_pod

    def _workload_of(self, pod: Object) -> Workload:
        """Return a Pod's workload, with no Pods yet. ReplicaSets are not watched, so their names stand in for them."""
        namespace = pod["metadata"]["namespace"]
        if not (owner := controller_of(pod)):
            return make_workload(POD.ref(namespace, pod["metadata"]["name"]), pod)
        direct, name = owner_ref(owner, namespace), owner["name"].rpartition("-")[0]
        above = (
            kind.resource.ref(namespace, name)
            for kind in KINDS
            if kind.intermediate and kind.intermediate.matches(direct)
        )
        return next(filter(None, map(self._find_workload, (direct, *above))), None) or make_workload(direct, {})
