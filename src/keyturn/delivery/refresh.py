"""Making the kubelet update a running Pod's mounted files now, and not at its next periodic sync.

Any edit of a Pod's annotations makes the kubelet sync that Pod. Keyturn calls such an edit a nudge. When the files
have had time to change, it leaves a stamp on the Pod, from which later verdicts know that they did.
"""

import asyncio
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress

from keyturn.backoff import Backoff
from keyturn.cluster.errors import Denied, NotFound
from keyturn.delivery.outcome import Delivery, StepResult, StepState
from keyturn.history import next_stamp
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.metadata import annotations
from keyturn.kube.objects import Object
from keyturn.kube.refs import ref_of
from keyturn.kube.well_known import NUDGE, REFRESHED_FOR
from keyturn.live import probe
from keyturn.plan import Step, distinct_pods
from keyturn.snapshot import ProbeResult
from keyturn.verdicts import KUBELET_SECONDS, KeyStatus

# A sync reads the node's cache, which may not have the change yet. So the Pod is nudged again after each of these.
_NUDGE_PAUSES = (0.25, 0.75, 1.0)
# How long the last nudge gets to take effect.
_SYNC_SECONDS = 0.3
# The longest that a watch of client-go pauses before it connects again.
_RECONNECT_SECONDS = 60
_PROBE_BACKOFF = Backoff(first=0.1, longest=5)


async def refresh(delivery: Delivery, step: Step) -> StepResult:
    """Refresh the files of a step's Pods. Without the right to edit Pods, wait for the kubelet to do it by itself.

    The result speaks for the containers that reread their files. The others still need their restart, and a refresh
    only brings them the files sooner.
    """
    rereading = [status for status in step.to_refresh if status.rereads]
    pods = distinct_pods(step.to_refresh)
    try:
        await _nudge(delivery, pods)
        can_nudge = True
    except Denied as denied:
        can_nudge = False
        if rereading:
            delivery.progress(step.workload.ref, f"waiting up to {KUBELET_SECONDS} s for the kubelet ({denied})")
    if not rereading and (step.to_roll or not can_nudge):
        if can_nudge:
            # The restart may be hours away, so nudge once more, in case the first was too early for the node's cache.
            await asyncio.sleep(_NUDGE_PAUSES[-1])
            await _nudge(delivery, pods)
        return StepResult(step, StepState.DONE)

    all_seen = False
    if rereading and delivery.plan.options.probe:
        unchanged, all_seen = await _watch_files(delivery, rereading, can_nudge)
        if unchanged:
            names = ", ".join(sorted({status.pod_name for status in unchanged}))
            return StepResult(step, delivery.state_when_out_of_time, f"the files of {names} did not change in time")
    count = "1 Pod" if len(pods) == 1 else f"{len(pods)} Pods"
    if not can_nudge:
        if all_seen or await _wait_for_kubelet(delivery, rereading):
            return StepResult(step, StepState.DONE, f"waited for the kubelet of {count}")
        return StepResult(step, StepState.NOT_SEEN, "the time ran out before the kubelet was due to update its files")
    if not all_seen:
        for pause in _NUDGE_PAUSES:
            await asyncio.sleep(pause)
            await _nudge(delivery, pods)
        if not await _nudge_until_reconnected(delivery, pods):
            return StepResult(step, StepState.NOT_SEEN, "the time ran out before its kubelet was due to reconnect")
        await asyncio.sleep(_SYNC_SECONDS)
    await _stamp(delivery, rereading)
    return StepResult(step, StepState.DONE, f"refreshed {count}")


async def _watch_files(
    delivery: Delivery, statuses: Sequence[KeyStatus], can_nudge: bool
) -> tuple[list[KeyStatus], bool]:
    """Probe until the files change. Return the reads that never did, and whether every read could be looked at."""
    deadline = min(delivery.deadline, time.monotonic() + 2 * KUBELET_SECONDS)
    unchanged, all_seen, looks = list(statuses), True, 0
    while unchanged and time.monotonic() < deadline:
        looks += 1
        await asyncio.sleep(_PROBE_BACKOFF.pause(looks))
        results = await probe(delivery.client, unchanged, delivery.plan.catalog)
        has_value = [results.get(status.read_id, ProbeResult(None)).has_value for status in unchanged]
        all_seen &= None not in has_value
        unchanged = [status for status, seen in zip(unchanged, has_value, strict=True) if seen is False]
        if can_nudge:
            await _nudge(delivery, distinct_pods(unchanged))
    return unchanged, all_seen


async def _nudge_until_reconnected(delivery: Delivery, pods: Sequence[Object]) -> bool:
    """After an outage, nudge until the node's cache has had time to catch up. Return False if the time runs out.

    The kubelet's watches double their pause after each failure, so they can stay away for twice as long as the server.
    """
    waited = 0.0
    while (left := min(2 * delivery.longest_outage, _RECONNECT_SECONDS) - waited) > 0:
        if left > delivery.time_left:
            return False
        await asyncio.sleep(pause := min(left, _PROBE_BACKOFF.longest))
        waited += pause
        await _nudge(delivery, pods)
    return True


async def _wait_for_kubelet(delivery: Delivery, statuses: Sequence[KeyStatus]) -> bool:
    """Wait until the kubelet must have synced the Pods by itself. Return False if the deadline comes first."""
    synced_by = max(status.change.latest for status in statuses) + KUBELET_SECONDS
    await delivery.client.clock.reach(synced_by, at_most=delivery.time_left)
    return delivery.client.clock.now() >= synced_by


async def _nudge(delivery: Delivery, pods: Sequence[Object]) -> None:
    await asyncio.gather(*(_annotate(delivery, pod, {NUDGE: secrets.token_hex(4)}) for pod in pods))


async def _stamp(delivery: Delivery, statuses: Sequence[KeyStatus]) -> None:
    objects = delivery.plan.snapshot.objects
    versions = [(live, live.version) for ref in {status.object for status in statuses} if (live := objects[ref])]

    async def stamp(pod: Object) -> None:
        text = next_stamp(annotations(pod).get(REFRESHED_FOR, ""), versions)
        await _annotate(delivery, pod, {NUDGE: None, REFRESHED_FOR: text})

    await asyncio.gather(*map(stamp, distinct_pods(statuses)))


async def _annotate(delivery: Delivery, pod: Object, changes: Object) -> None:
    # A Pod that is gone holds nothing.
    with suppress(NotFound):
        await delivery.client.patch(ref_of(pod), {"metadata": {"annotations": changes}}, FieldManager.REFRESH)
