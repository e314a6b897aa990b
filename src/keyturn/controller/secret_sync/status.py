"""A SecretSync's status. It has no clock that ticks, so it is the same for as long as the facts are."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from keyturn.controller.secret_sync.resource import SecretSync
from keyturn.kube.metadata import conditions, format_timestamp
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.plan import is_debugger
from keyturn.render.provenance import Origin
from keyturn.verdicts import WORST_FIRST, KeyStatus, Verdict

_WORKLOADS_SHOWN = 5
_MAX_MESSAGE = 1000


class Condition(NamedTuple):
    # None for unknown.
    holds: bool | None
    reason: str
    message: str


class Holders(NamedTuple):
    delivered: Condition
    counts: Object | None = None
    # Why a dynamic credential's next rotation would leave a workload behind.
    needs_consent: str = ""


IN_STEP = Condition(True, "InStep", "the Secret holds what the store did at the last read")
WRITING = Condition(False, "Writing", "the Secret is being written")
UNCOUNTED = Holders(Condition(None, "Writing", "the Secret is being written"))
NO_SECRET = Holders(Condition(False, "NoSecret", "the Secret has not been written"))


def holders(readings: Iterable[KeyStatus]) -> Holders:
    """A container that reads several keys has the worst of their verdicts."""
    worst: dict[tuple[str, str], KeyStatus] = {}
    for reading in sorted(readings, key=lambda reading: WORST_FIRST.index(reading.verdict)):
        if reading.start and not is_debugger(reading):
            worst.setdefault((reading.pod_name, reading.container.name), reading)
    counts = Counter(reading.verdict for reading in worst.values())
    current = counts[Verdict.CURRENT]
    shown = {str(verdict): counts[verdict] for verdict in Verdict} | {"summary": f"{current}/{len(worst)}"}
    if not worst:
        return Holders(Condition(True, "NoConsumers", "no running container reads the Secret"), shown)
    told = f"{current} of {len(worst)} containers hold the current value, as inferred from start times and stamps"
    if current == len(worst):
        return Holders(Condition(True, "Current", told), shown)
    behind: dict[Ref, Verdict] = {}
    for reading in worst.values():
        if reading.verdict is not Verdict.CURRENT:
            behind.setdefault(reading.workload.ref, reading.verdict)
    names = [f"{ref} is {verdict}" for ref, verdict in sorted(behind.items())]
    more = f", and {len(names) - _WORKLOADS_SHOWN} more" if names[_WORKLOADS_SHOWN:] else ""
    message = f"{told}; {', '.join(names[:_WORKLOADS_SHOWN])}{more}"
    if counts[Verdict.STALE]:
        return Holders(Condition(False, "Stale", message), shown)
    return Holders(Condition(None, "Unconfirmed", message), shown)


def status(
    sync: SecretSync, synced: Condition, held: Holders, origins: list[Origin] | None, lease: Object | None = None
) -> Object:
    """With `origins` None, the Secret is as it was, and so are its sources."""
    ready = held.delivered if synced.holds else synced
    found = {"Ready": ready._replace(holds=bool(ready.holds)), "Synced": synced, "Delivered": held.delivered}
    sources = sync.status.get("sources") if origins is None else [_source(origin) for origin in origins if origin.found]
    fields = {
        "observedGeneration": sync.generation,
        "conditions": [_condition(sync, name, condition) for name, condition in found.items()],
        "containers": held.counts,
        "sources": sources,
        "lease": lease,
    }
    return {name: item for name, item in fields.items() if item}


def _source(origin: Origin) -> Object:
    return {"path": origin.path} | ({"version": origin.version} if origin.version else {})


def _condition(sync: SecretSync, name: str, condition: Condition) -> Object:
    state = "Unknown" if condition.holds is None else str(condition.holds)
    before = conditions(sync.body).get(name, {})
    now = format_timestamp(time.time())
    return {
        "type": name,
        "status": state,
        "reason": condition.reason,
        "message": condition.message[:_MAX_MESSAGE],
        "lastTransitionTime": before["lastTransitionTime"] if before.get("status") == state else now,
        # `kubectl wait` passes over a condition that is about an earlier spec.
        "observedGeneration": sync.generation,
    }
