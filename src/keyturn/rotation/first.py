"""The workload that gets the new value before the others."""

import asyncio
import time

from keyturn.cluster.client import Client
from keyturn.errors import InputError
from keyturn.kube.kinds.workload import Workload
from keyturn.kube.metadata import has_condition, is_terminating
from keyturn.kube.pods import restart_count
from keyturn.kube.refs import Ref
from keyturn.live import list_workloads
from keyturn.plan import Action, Plan, Step, matches_workload


def pattern(ref: Ref) -> str:
    return f"{ref.namespace}/{ref.kind.lower()}/{ref.name}"


def choose(plan: Plan, wanted: str) -> str:
    """A restart shows most, and a healthy Deployment keeps serving if its new Pod fails."""
    steps = [step for step in plan.steps if step.acts and step.action not in (Action.SKIP, Action.BLOCKED)]
    # One that is scaled to zero would try the value on nothing.
    steps = [step for step in steps if step.workload.replicas]
    if wanted:
        steps = [step for step in steps if matches_workload(wanted, step.workload.ref)]
        if not steps:
            raise InputError(f"--first {wanted} matches no workload that this rotation restarts or refreshes")

    def risk(step: Step) -> tuple[object, ...]:
        workload = step.workload
        is_unwell = not all(has_condition(pod, "Ready") for pod in workload.pods)
        return (
            is_unwell,
            bool(step.downtime),
            not step.disrupts,
            bool(step.to_evict),
            workload.ref.kind != "Deployment",
            workload.replicas,
        )

    return pattern(min(steps, key=risk).workload.ref) if steps else ""


async def soak(client: Client, workload: Workload) -> str | None:
    """What went wrong with a workload whose files were refreshed. A short spell of unreadiness may be its reload."""
    ref, began = workload.ref, time.monotonic()
    restarts = {pod["metadata"]["uid"]: restart_count(pod) for pod in workload.pods}
    ready_at = began
    while True:
        await asyncio.sleep(1)
        now = time.monotonic()
        workloads = (await list_workloads(client, {ref.namespace})).workloads
        pods = [pod for each in workloads if each.ref == ref for pod in each.pods]
        unready = None
        for pod in pods:
            if restart_count(pod) > restarts.get(pod["metadata"]["uid"], 0) + 1:
                return f"Pod {pod['metadata']['name']} keeps restarting"
            if not has_condition(pod, "Ready") and not is_terminating(pod):
                unready = f"Pod {pod['metadata']['name']} is not ready"
        if not unready:
            ready_at = now
        if now - ready_at > client.timings.canary_unready or ready_at - began >= client.timings.canary_steady:
            return unready
