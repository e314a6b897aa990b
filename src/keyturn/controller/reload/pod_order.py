"""Telling the Pods that reached a node after a change from those that may have read the value before it.

Times cannot order a Pod and a change of the same second, and `helm upgrade` makes just that. A list of Pods can: one
that had no node when the change was stored had read nothing. What the controller finds out in this way becomes a stamp
in the state Secret, so the commands come to the same verdict.
"""

from collections.abc import Iterable
from contextlib import suppress

from keyturn.cluster.client import Client, ListOptions
from keyturn.cluster.errors import ApiError
from keyturn.history import Change, ChangeId, next_stamp
from keyturn.kube.kinds import Workload
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import created_at
from keyturn.kube.objects import Object
from keyturn.kube.pods import is_scheduled
from keyturn.kube.resources import POD
from keyturn.plan import Plan
from keyturn.verdicts import Verdict


class PodOrder:
    """Remembers, for each change of what one workload reads, which of its Pods may have come before that change."""

    def __init__(self, client: Client) -> None:
        self._client = client
        # By uid.
        self._earlier: dict[ChangeId, frozenset[str]] = {}
        self._looked_up: set[ChangeId] = set()

    async def stamps(self, plan: Plan) -> dict[str, str]:
        """Return the stamps of the workload's Pods by uid, with a new one for each Pod that is wrongly in doubt.

        The plan's Pods must have been listed after its histories were read.
        """
        (workload,) = plan.snapshot.workloads
        scheduled = _uids(filter(is_scheduled, workload.pods))
        present = {ChangeId.of(ref, change) for ref, changes in plan.histories.items() for change in changes.values()}
        self._earlier = {each: self._earlier.get(each, scheduled) for each in present}
        self._looked_up &= present

        known, running = plan.snapshot.state(workload.ref.namespace).pod_stamps(workload.ref), _uids(workload.pods)
        stamps = {uid: stamp for uid, stamp in known.items() if uid in running}
        for status in sorted(plan.statuses, key=lambda each: each.change.version):
            live, change, uid = plan.snapshot.objects[status.object], status.change, status.pod["metadata"]["uid"]
            if not live or status.verdict is Verdict.CURRENT or status.rereads or status.node_may_cache:
                continue
            earlier = ChangeId.of(live.ref, change)
            is_tied = change.pending and status.verdict is Verdict.UNCONFIRMED and self._is_close(status.pod, change)
            if uid in self._earlier[earlier] and is_tied:
                await self._look_back(workload, live, change)
            if uid not in self._earlier[earlier]:
                stamps[uid] = next_stamp(stamps.get(uid, ""), [(live, change.version)])
        return stamps

    async def _look_back(self, workload: Workload, live: LiveObject, change: Change) -> None:
        """Clear the Pods that were on their nodes by the time that we saw the change, but not when it was stored."""
        key = ChangeId.of(live.ref, change)
        if key in self._looked_up:
            return
        # A write of Keyturn's records the least version that it could get, and not the one that it got.
        version = change.version if change.version and not change.written else live.version
        # The server keeps about five minutes of its past. Beyond that, the doubt stays.
        with suppress(ApiError):
            before = await pods_scheduled_before(self._client, workload, version)
            self._earlier[key] -= _uids(pod for pod in workload.pods if self._is_close(pod, change)) - before
        self._looked_up.add(key)

    def _is_close(self, pod: Object, change: Change) -> bool:
        return created_at(pod) >= change.latest - self._client.timings.same_moment


async def pods_scheduled_before(client: Client, workload: Workload, version: int) -> frozenset[str]:
    """Return the uids of a workload's Pods that had a node at a resourceVersion. Raises ApiError if it is too old."""
    then = ListOptions(workload.pod_selector, "spec.nodeName!=", metadata_only=True, at_version=version)
    return _uids(await client.list(POD, workload.ref.namespace, then))


def _uids(pods: Iterable[Object]) -> frozenset[str]:
    return frozenset(pod["metadata"]["uid"] for pod in pods)
