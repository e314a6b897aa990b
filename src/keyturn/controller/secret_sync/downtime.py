"""spec.dynamic is consent to restart the Secret's readers, but not to take one down."""

from collections.abc import Collection, Iterable

from keyturn.kube.kinds.workload import Workload
from keyturn.kube.metadata import annotations
from keyturn.kube.refs import Ref
from keyturn.kube.well_known import ON_CHANGE
from keyturn.plan import rolling
from keyturn.verdicts import KeyStatus


def has_opted_in(workload: Workload) -> bool:
    return any(ON_CHANGE in annotations(holder) for holder in (workload.body, workload.template))


def spared(readings: Iterable[KeyStatus], keys: Collection[str]) -> dict[Ref, str]:
    """The workloads that a change of these keys would take down unasked, and why."""
    readers = {each.workload.ref: each.workload for each in readings if each.read.source.key in keys}
    return {
        ref: why
        for ref, workload in readers.items()
        if (roller := rolling(workload)) and not has_opted_in(workload) and (why := roller.rollout_downtime())
    }


def advice(workloads: dict[Ref, str]) -> str:
    causes = "; ".join(f"{ref} would be down while it restarts, as {why}" for ref, why in sorted(workloads.items()))
    return (
        f"set spec.dynamic.allowDowntime, or annotate each of these {ON_CHANGE}: restart, or they keep a credential"
        f" until it expires: {causes}"
    )
