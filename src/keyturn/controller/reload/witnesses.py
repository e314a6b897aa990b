"""Telling the Pods that came after a change from those that may have read the value before it.

Times cannot order a Pod and a change of the same second, as a `helm upgrade` of both makes. A list of Pods can.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from keyturn.cluster.client import Client, ListOptions
from keyturn.cluster.errors import ApiError
from keyturn.history import Change, ChangeId, change_id
from keyturn.kube.metadata import created_at
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.kube.resources import POD
from keyturn.plan import Plan
from keyturn.verdicts import KeyStatus, Verdict


class Witnesses:
    """One workload's."""

    def __init__(self, client: Client) -> None:
        self._client = client
        # For each change, the uids of the Pods that may have come before it.
        self._earlier: dict[ChangeId, frozenset[str]] = {}
        self._asked: set[ChangeId] = set()

    async def spare_later_pods(self, plan: Plan) -> None:
        """The plan's Pods must have been listed after its histories were read."""
        (workload,) = plan.snapshot.workloads
        # A kubelet's own word that it has taken a Pod up may come late.
        taken_up = _uids(pod for pod in workload.pods if pod["spec"].get("nodeName"))
        present = {change_id(ref, change) for ref, changes in plan.histories.items() for change in changes.values()}
        self._earlier = {each: self._earlier.get(each, taken_up) for each in present}
        self._asked &= present
        for reading in list(self._suspects(plan)):
            if (
                reading.change.pending
                and reading.verdict is Verdict.UNCONFIRMED
                and self._is_tied(reading.pod, reading.change)
            ):
                await self._look_back(plan, reading.read.source.object, reading.change)
        suspects = set(map(id, self._suspects(plan)))
        for reading in filter(_can_be_spared, plan.readings):
            if id(reading) not in suspects:
                reading.verdict, reading.reason = Verdict.CURRENT, "its Pod reached a node after the change"

    def _suspects(self, plan: Plan) -> Iterator[KeyStatus]:
        for reading in filter(_can_be_spared, plan.readings):
            if reading.pod["metadata"]["uid"] in self._earlier[change_id(reading.read.source.object, reading.change)]:
                yield reading

    async def _look_back(self, plan: Plan, ref: Ref, change: Change) -> None:
        """New Pods can be on their nodes before the change is seen, so list them as they were when it was stored."""
        (workload,), stored, key = plan.snapshot.workloads, plan.snapshot.objects[ref], change_id(ref, change)
        if key in self._asked or not stored:
            return
        # A write of Keyturn's records the least version that it could get, and not the one that it got.
        version = change.version if change.version and not change.written else stored.version
        # One with no node yet had read nothing.
        then = ListOptions(workload.pod_selector, "spec.nodeName!=", metadata_only=True, at_version=version)
        # The server keeps about five minutes of its past. Beyond that, the doubt stays.
        with suppress(ApiError):
            listed = await self._client.list(POD, ref.namespace, then)
            tied = _uids(pod for pod in workload.pods if self._is_tied(pod, change))
            self._earlier[key] -= tied - _uids(listed)
        self._asked.add(key)

    def _is_tied(self, pod: Object, change: Change) -> bool:
        return created_at(pod) >= change.latest - self._client.timings.same_moment


def _can_be_spared(reading: KeyStatus) -> bool:
    return not reading.rereads and not reading.cached


def _uids(pods: Iterable[Object]) -> frozenset[str]:
    return frozenset(pod["metadata"]["uid"] for pod in pods)
