"""The gauges of containers that are behind, to which each workload or Pod adds its share."""

from collections.abc import Iterable

from prometheus_client import Gauge

from keyturn.kube.metadata import is_terminating
from keyturn.kube.refs import Ref
from keyturn.verdicts import KeyStatus, Summary, Verdict

_STALE = Gauge("keyturn_stale_containers", "Containers that hold an old value, or wait for a delivery", ["namespace"])
_UNCONFIRMED = Gauge("keyturn_unconfirmed_containers", "Other containers whose value is in doubt", ["namespace"])


class ContainerGauges:
    """Keeps the gauges at the sum of the latest counts."""

    def __init__(self) -> None:
        # The stale and the unconfirmed containers of each workload or Pod that has any.
        self._shares: dict[Ref, tuple[int, int]] = {}

    def count(self, ref: Ref, statuses: Iterable[KeyStatus]) -> bool:
        """Count the containers of a workload or Pod afresh. Return whether any is behind."""
        # No event may tell when a terminating Pod is gone, so one counts only while a delivery waits for it.
        behind = [
            status
            for status in statuses
            if status.verdict is not Verdict.CURRENT
            and not status.is_debugger
            and (status.is_pending or not is_terminating(status.pod))
        ]
        stale = len(Summary(each for each in behind if each.verdict is Verdict.STALE or each.is_pending).containers)
        share = stale, len(Summary(behind).containers) - stale
        for gauge, before, after in zip((_STALE, _UNCONFIRMED), self._shares.pop(ref, (0, 0)), share, strict=True):
            gauge.labels(ref.namespace).inc(after - before)
        if any(share):
            self._shares[ref] = share
        return any(share)

    def clear(self) -> None:
        """Remove all figures, so that a standby does not add its last ones to the leader's."""
        self._shares.clear()
        _STALE.clear()
        _UNCONFIRMED.clear()
