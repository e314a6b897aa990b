"""What is told about one subscriber's deliveries, in Events, logs and metrics."""

import logging
from collections.abc import Mapping
from datetime import UTC, datetime

from keyturn.controller.framework.manager import Manager
from keyturn.controller.reload import metrics
from keyturn.controller.reload.situation import Situation, cargo, describe
from keyturn.delivery import StepResult, StepState
from keyturn.history import Change, ChangeId
from keyturn.kube.refs import Ref

log = logging.getLogger(__name__)


class Reports:
    def __init__(self, manager: Manager, ref: Ref) -> None:
        self._events, self._clock, self._ref = manager.events, manager.client.clock, ref
        self._announced = ""
        # Its share of the two gauges: containers that are stale, and those in doubt.
        self.behind = (0, 0)

    def count(self, behind: tuple[int, int]) -> None:
        for gauge, before, after in zip((metrics.STALE, metrics.UNCONFIRMED), self.behind, behind, strict=True):
            gauge.labels(self._ref.namespace).inc(after - before)
        self.behind = behind

    def progress(self, _ref: Ref | None, text: str) -> None:
        log.debug("%s", text, extra={"fields": {"namespace": self._ref.namespace, "object": str(self._ref)}})

    def deferred(self, situation: Situation, opening: float) -> None:
        until = f"{datetime.fromtimestamp(opening, UTC):%Y-%m-%d %H:%M:%S} UTC"
        message = f"the restart for {describe(situation.step.due)} waits until {until}"
        if message != self._announced:
            self._announced = message
            self._events.normal(situation.workload.body, "Deferred", message)

    def halted(self, situation: Situation, failed: Ref) -> None:
        # Another tenant's workload is not named.
        which = failed if failed.namespace == self._ref.namespace else "a workload in another namespace"
        message = f"the restart for {describe(situation.step.due)} is held back, as {which} failed"
        self._events.warning(situation.workload.body, "Halted", message)

    def ended(self, situation: Situation, result: StepResult, action: str, changes: Mapping[ChangeId, Change]) -> None:
        metrics.DELIVERIES.labels(action, result.state).inc()
        body = situation.workload.body
        what = describe(result.step.due) or ", ".join(sorted(map(str, cargo(changes).objects))) or "its last restart"
        if result.state is not StepState.DONE:
            self._events.warning(body, result.state.title(), f"{what} is not delivered: {result.detail}")
            return
        self._events.normal(body, "Refreshed" if action == "refresh" else "Restarted", f"{what}: {result.detail}")
        if changes:
            metrics.DELIVERY_TIME.labels(action).observe(max(0, self._clock.now() - cargo(changes).changed))
