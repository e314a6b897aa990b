"""Who may still hold the outgoing credential. While anyone does, it is not revoked."""

from collections.abc import Iterator
from typing import NamedTuple

from keyturn.cluster.client import Client
from keyturn.consumers import UnmodelledRead, reads, unmodelled_reads
from keyturn.kube.metadata import annotations, created_at, is_terminating
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.plan import Action, Plan
from keyturn.rotation import secret
from keyturn.rotation.copies import Copies, find_copies, remembered
from keyturn.rotation.journal import Journal
from keyturn.rotation.request import Request
from keyturn.stores.vault.writes import read_strings
from keyturn.verdicts import Verdict


class Holder(NamedTuple):
    ref: Ref
    reason: str


async def find_holders(client: Client, request: Request, journal: Journal) -> list[Holder]:
    target, state = request.secret, journal.state
    copies = await find_copies(client, request, journal)
    copies.remember(journal)
    holders = list(_copying(copies, request))
    watched = {
        ref: keys
        for ref, keys in remembered(journal).items()
        if ref not in copies.keys and not request.vouches_for(ref)
    }
    watched[target] = [*state.keys, *watched.get(target, ())]
    plans = {ref: await secret.plan_delivery(client, ref, keys, request.options) for ref, keys in watched.items()}
    for ref, plan in plans.items():
        if plan.snapshot.objects[ref] is None:
            readers = (each for each in plan.snapshot.workloads if each.pods and ref in each.references)
            holders += [Holder(each.ref, f"it read {ref}, which has been deleted") for each in readers]
        else:
            holders += _bereft(plan, ref)
        # Doubt about a Secret that never changed is none of this rotation's making.
        holders += _behind(plan, ref, ref == target, doubt=state.arrived or ref != target)
        holders += [holder for holder in _outside(plan, ref, state.kv) if not request.vouches_for(holder.ref)]
    if secret.held(plans[target].snapshot.objects[target], state.keys) != journal.incoming:
        holders.append(Holder(target, "something else has changed it, and it no longer has the value delivered"))
    if state.kv:
        stored = await request.in_vault(state.kv, read_strings)
        if any(stored.get(state.keys[key]) != value for key, value in journal.incoming.items()):
            holders.append(Holder(target, f"something else has changed {state.kv}, which feeds it"))
    return list(dict.fromkeys(holders))


def foreseen(plan: Plan, copies: Copies, request: Request, kv: str) -> list[Holder]:
    """Those that a plan already shows will stay behind."""
    left = [Holder(s.workload.ref, s.reason) for s in plan.steps if s.action in (Action.SKIP, Action.BLOCKED)]
    outside = [holder for holder in _outside(plan, request.secret, kv) if not request.vouches_for(holder.ref)]
    return list(dict.fromkeys([*left, *outside, *_copying(copies, request)]))


def _copying(copies: Copies, request: Request) -> Iterator[Holder]:
    for ref, keys in copies.keys.items():
        if not request.vouches_for(ref):
            yield Holder(ref, f"it has a copy of the value in {', '.join(keys)}; update it, then `keyturn refresh` it")
    for ref, places in copies.literals.items():
        if not request.vouches_for(ref):
            yield Holder(ref, f"it has the value written out in {', '.join(places)}; have it read the Secret instead")
    if copies.unseen and request.strict:
        yield Holder(request.secret, copies.unseen)


def _behind(plan: Plan, ref: Ref, is_target: bool, *, doubt: bool) -> Iterator[Holder]:
    obstacles = {step.workload.ref: step.reason for step in plan.steps if step.to_update}
    for reading in plan.statuses:
        if reading.verdict is Verdict.STALE or (doubt and reading.verdict is Verdict.UNCONFIRMED):
            why = obstacles.get(reading.workload.ref) or reading.reason
            if reading.rereads and is_terminating(reading.pod):
                # Removing the workload's obstacle would not bring this Pod its files.
                why = reading.reason
            way = "" if is_target else f"; run `keyturn refresh {ref} -n {ref.namespace}`"
            yield Holder(reading.workload.ref, f"Pod {reading.pod_name} is {reading.verdict}: {why}{way}")


def _bereft(plan: Plan, ref: Ref) -> Iterator[Holder]:
    """Those that would read a key that is gone. With no record of its removal, no Pod is known to have come after."""
    gone = plan.scope.keys - plan.snapshot.history(ref).keys()
    for workload in plan.snapshot.workloads if gone else ():
        found = (
            read.source for pod in workload.pods for _, read in reads(pod, ref.namespace, plan.catalog, {ref: gone})
        )
        if keys := gone & {source.key for source in found if source.object == ref}:
            way = f"restart it, then --vouch {ref}"
            yield Holder(workload.ref, f"it may still have {', '.join(sorted(keys))}, which is gone from {ref}; {way}")


def _outside(plan: Plan, ref: Ref, kv: str) -> Iterator[Holder]:
    """A Pod that was made after the change can have got only the new value, by whatever road."""
    changes = plan.histories.get(ref) or plan.snapshot.history(ref)
    changed = max((change.latest for key, change in changes.items() if key in plan.scope.keys), default=0)
    if plan.writes:
        changed = float("inf")
    for workload in plan.snapshot.workloads:
        for pod in workload.pods:
            for read in unmodelled_reads(pod, ref.namespace):
                if created_at(pod) < changed and _may_concern(read, pod, ref, kv):
                    way = "replace its Pods, or --vouch for it"
                    yield Holder(workload.ref, f"it may have the value through {read.via}, outside the model; {way}")


def _may_concern(read: UnmodelledRead, pod: Object, ref: Ref, kv: str) -> bool:
    if read.object == ref or not kv:
        return read.object == ref
    if read.via.startswith("CSI"):
        drivers = (volume["csi"].get("driver", "") for volume in pod["spec"]["volumes"] if "csi" in volume)
        return any("secret" in driver or "vault" in driver for driver in drivers)
    # The injector takes a KV 2 path with or without /data/. Its configuration can also come from a ConfigMap.
    settings = {name: text for name, text in annotations(pod).items() if name.startswith("vault.hashicorp.com/")}
    names_path = any(path in text for text in settings.values() for path in (kv, kv.replace("/data/", "/", 1)))
    return read.object is None and (names_path or "vault.hashicorp.com/agent-configmap" in settings)
