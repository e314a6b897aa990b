"""Making the kubelet update a running Pod's files now: any edit of the Pod's annotations starts a sync."""

import asyncio
import secrets
import time
from collections.abc import Sequence

from keyturn.cluster.errors import Denied, NotFound
from keyturn.cluster.exec import ReadFailure
from keyturn.delivery.outcome import Delivery, StepResult, StepState
from keyturn.history import next_stamp
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.objects import Object
from keyturn.kube.refs import ref_of
from keyturn.kube.well_known import NUDGE, REFRESHED_FOR
from keyturn.live import look
from keyturn.plan import Step, distinct_pods
from keyturn.verdicts import KUBELET_SECONDS, KeyStatus

# A sync reads the node's cache, which may not have the change yet. So nudge again after each of these pauses.
PAUSES = (0.25, 0.75, 1.0)
# For the last nudge to take effect.
_SYNC_SECONDS = 0.3


async def refresh(delivery: Delivery, step: Step) -> StepResult:
    """The result is for those of the step's containers that reread. For the others a refresh only comes sooner."""
    relied_on = [reading for reading in step.refreshed if reading.rereads]
    pods = distinct_pods(step.refreshed)
    try:
        await _nudge(delivery, pods)
        nudged = True
    except Denied as denied:
        nudged = False
        if relied_on:
            delivery.progress(step.workload.ref, f"waiting up to {KUBELET_SECONDS} s for the kubelet ({denied})")
    if not relied_on and (step.leaving or not nudged):
        if nudged:
            # The restart may be hours away, so one more, in case the first outran the cache.
            await asyncio.sleep(PAUSES[-1])
            await _nudge(delivery, pods)
        return StepResult(step, StepState.DONE)
    if relied_on and delivery.plan.options.probe:
        behind, unseen = await _watch_files(delivery, relied_on, nudged)
        if behind:
            names = ", ".join(sorted({reading.pod_name for reading in behind}))
            return StepResult(step, StepState.FAILED, f"the files of {names} did not change in time")
    else:
        unseen = True
    if unseen and nudged:
        for pause in PAUSES:
            await asyncio.sleep(pause)
            await _nudge(delivery, pods)
        await asyncio.sleep(_SYNC_SECONDS)
    elif unseen:
        synced = max(reading.change.latest for reading in relied_on) + KUBELET_SECONDS
        await delivery.client.clock.reach(synced, at_most=delivery.time_left)
        if delivery.client.clock.now() < synced:
            return StepResult(step, StepState.FAILED, "the time ran out before the kubelet was due to update its files")
    if nudged:
        await _stamp(delivery, relied_on)
    return StepResult(
        step, StepState.DONE, f"refreshed {_count(pods)}" if nudged else f"waited for the kubelet of {_count(pods)}"
    )


async def _watch_files(delivery: Delivery, readings: Sequence[KeyStatus], nudged: bool) -> tuple[list[KeyStatus], bool]:
    """The readings that stayed behind, and whether any could not be looked at."""
    deadline = min(delivery.deadline, time.monotonic() + 2 * KUBELET_SECONDS)
    pause, behind, unseen = 0.1, list(readings), False
    while behind and time.monotonic() < deadline:
        await asyncio.sleep(pause)
        pause = min(2 * pause, 5)
        seen = await look(delivery.client, behind, delivery.plan.catalog)
        unseen |= len(seen) < len(behind) or any(isinstance(found, ReadFailure | None) for _, found in seen)
        behind = [reading for reading, found in seen if found is False]
        if nudged:
            await _nudge(delivery, distinct_pods(behind))
    return behind, unseen


async def _nudge(delivery: Delivery, pods: Sequence[Object]) -> None:
    await asyncio.gather(*(_annotate(delivery, pod, {NUDGE: secrets.token_hex(4)}) for pod in pods))


async def _stamp(delivery: Delivery, readings: Sequence[KeyStatus]) -> None:
    objects = delivery.plan.snapshot.objects
    sources = [stored for ref in {reading.read.source.object for reading in readings} if (stored := objects[ref])]
    await asyncio.gather(
        *(
            _annotate(delivery, pod, {NUDGE: None, REFRESHED_FOR: next_stamp(pod, REFRESHED_FOR, sources)})
            for pod in distinct_pods(readings)
        )
    )


async def _annotate(delivery: Delivery, pod: Object, annotations: Object) -> None:
    try:
        patch = {"metadata": {"annotations": annotations}}
        await delivery.client.patch(ref_of(pod), patch, FieldManager.REFRESH)
    except NotFound:
        # A Pod that is gone holds nothing.
        return


def _count(pods: Sequence[Object]) -> str:
    return "1 Pod" if len(pods) == 1 else f"{len(pods)} Pods"
