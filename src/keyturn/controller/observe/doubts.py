"""Looking for the evidence that settles a doubt, as the commands do, and keeping what is found for them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from keyturn.cluster.cache import Cache
from keyturn.cluster.client import Client, ListOptions
from keyturn.controller.observe.tracker import ObjectTracker, TrackedObject
from keyturn.history import order_entry, release_of
from keyturn.kube.live_object import LiveObject
from keyturn.kube.refs import Ref
from keyturn.kube.resources import POD
from keyturn.live import Findings, helm_could_settle, read_pod_orders, read_releases, versions_to_look_at
from keyturn.snapshot import ClusterSnapshot
from keyturn.verdicts import KeyStatus, Verdict


class DoubtSettler:
    """Asks each question once. Some evidence lasts only minutes, which is why the controller stores the answers."""

    def __init__(self, client: Client, tracker: ObjectTracker, caches: Mapping[str, Cache]) -> None:
        self._client, self._tracker, self._caches = client, tracker, caches
        # By namespace and by the uid of a Pod: the objects, their versions and the sources that have been asked about.
        self._asked: dict[str, dict[str, set[tuple[Ref, int, str]]]] = defaultdict(lambda: defaultdict(set))

    async def settle(
        self, snapshot: ClusterSnapshot, tracked: Mapping[Ref, TrackedObject], statuses: Iterable[KeyStatus]
    ) -> bool:
        """Look for evidence on the statuses that are in doubt. Return whether there is news that outdates them."""
        doubts = [status for status in statuses if status.verdict is Verdict.UNCONFIRMED]
        for_helm = self._unasked(
            [each for each in doubts if self._is_helms(each.object) and helm_could_settle(each)], "helm"
        )
        for_pods = self._unasked([each for each in doubts if any(versions_to_look_at(each, snapshot))], "pods")
        by_helm = await self._ask_helm(snapshot, tracked, list(for_helm))
        by_pods = await read_pod_orders(self._client, snapshot, for_pods)
        has_news = False
        for ref, timelines in by_helm.histories.items():
            if timelines != tracked[ref].history.timelines:
                has_news = True
                if not await self._tracker.refine(ref, tracked[ref], timelines):
                    # The object has moved on, so the question is still open.
                    for_helm = {status: question for status, question in for_helm.items() if status.object != ref}
        for status, question in [*for_helm.items(), *for_pods.items()]:
            self._asked[status.object.namespace][status.pod["metadata"]["uid"]].add(question)
        pods = {status.pod["metadata"]["uid"]: status.pod for status in doubts}
        for uid, order in [*by_helm.orders.items(), *by_pods.orders.items()]:
            namespace, store = pods[uid]["metadata"]["namespace"], self._tracker.store
            has_news |= store.put(
                namespace, order_entry(uid), store.state(namespace).pod_order(pods[uid]).joined(order).encode()
            )
        return has_news

    async def forget_ended_pods(self, namespace: str) -> None:
        """Drop what was asked and found about the Pods of a namespace that no longer exist."""
        store, prefix = self._tracker.store, order_entry("")
        stored = {name.removeprefix(prefix) for name in store.state(namespace).entries if name.startswith(prefix)}
        if known := stored | self._asked.get(namespace, {}).keys():
            options = ListOptions(metadata_only=True)
            present, _ = await self._client.scan(POD, namespace, options, lambda pod: pod["metadata"]["uid"])
            for uid in known.difference(present):
                self._asked[namespace].pop(uid, None)
                store.put(namespace, order_entry(uid), "")

    def _is_helms(self, ref: Ref) -> bool:
        cached = self._caches[ref.kind].get(ref.namespace, ref.name)
        return cached is not None and release_of(LiveObject(ref, cached)) is not None

    def _unasked(self, doubts: Iterable[KeyStatus], source: str) -> dict[KeyStatus, tuple[Ref, int, str]]:
        """Return the doubts that have not been put to a source yet, each with what identifies that question."""
        questions = {
            status: (status.object, status.change.version, f"{source} {status.start and status.start.container_id}")
            for status in doubts
        }
        return {
            status: question
            for status, question in questions.items()
            if question not in self._asked[status.object.namespace].get(status.pod["metadata"]["uid"], ())
        }

    async def _ask_helm(
        self, snapshot: ClusterSnapshot, tracked: Mapping[Ref, TrackedObject], doubts: Sequence[KeyStatus]
    ) -> Findings:
        read = await self._tracker.read({status.object for status in doubts})
        objects = {ref: live for ref, live in read.items() if tracked[ref].history.is_of(live)}
        histories = {ref: tracked[ref].history.timelines for ref in objects}
        return await read_releases(self._client, replace(snapshot, objects=objects, histories=histories), doubts)
