"""Telling users about the deliveries to one workload, in Events, log lines and metrics."""

import logging
from collections import defaultdict
from datetime import UTC, datetime

from keyturn.consumers import MAX_PATTERNS, ON_CHANGE_VALUES
from keyturn.controller.framework import Manager
from keyturn.controller.reload import metrics
from keyturn.delivery import ChangeSet, StepResult, StepState
from keyturn.errors import ServiceError
from keyturn.kube.kinds import Workload
from keyturn.kube.refs import Ref
from keyturn.kube.well_known import ON_CHANGE, RESTART_WINDOW
from keyturn.plan import Action, Step
from keyturn.wording import listed

log = logging.getLogger(__name__)


class WorkloadReporter:
    """Words the Events of one workload."""

    def __init__(self, manager: Manager, ref: Ref) -> None:
        self._events, self._clock, self._ref = manager.events, manager.client.clock, ref
        self._last_deferral = ""

    def progress(self, _ref: Ref | None, text: str) -> None:
        """Log a line of a delivery's progress."""
        log.debug("%s", text, extra={"fields": {"namespace": self._ref.namespace, "object": str(self._ref)}})

    def invalid_opt_in(self, workload: Workload) -> None:
        """Report that the workload's `on-change` annotation has no meaning."""
        message = f"{ON_CHANGE} must be one of {', '.join(ON_CHANGE_VALUES)}; nothing is delivered"
        self._events.warning(workload.body, "Invalid", message)

    def too_many_patterns(self, workload: Workload) -> None:
        """Report that some patterns of the workload's `reload` annotation are passed over."""
        message = f"only the first {MAX_PATTERNS} patterns of a reload annotation count; merge some of them"
        self._events.warning(workload.body, "Invalid", message)

    def invalid_window(self, step: Step, problem: str) -> None:
        """Report that a restart waits because the workload's window cannot be read."""
        message = f"no restart for {_keys(step)} until {RESTART_WINDOW} is mended: {problem}"
        self._events.warning(step.workload.body, "Invalid", message)

    def deferred(self, step: Step, opening: float) -> None:
        """Report, once, that a restart waits for a window that opens at this time."""
        message = (
            f"the restart for {_keys(step)} waits until {datetime.fromtimestamp(opening, UTC):%Y-%m-%d %H:%M:%S} UTC"
        )
        if message != self._last_deferral:
            self._last_deferral = message
            self._events.normal(step.workload.body, "Deferred", message)

    def blocked(self, step: Step) -> None:
        """Report that there is no way to replace the Pods that are behind."""
        self._events.warning(step.workload.body, "Blocked", f"{_keys(step)} is not delivered: {step.reason}")

    def would_break(self, step: Step, fault: str) -> None:
        """Report that a restart is withheld because the new Pods would not start."""
        message = f"it would not come back from a restart for {_keys(step)}: {fault}"
        self._events.warning(step.workload.body, "Blocked", message)

    def halted(self, step: Step, failed: Ref) -> None:
        """Report that a restart waits because a related rollout has failed."""
        # Another tenant's workload is not named.
        which = failed if failed.namespace == self._ref.namespace else "a workload in another namespace"
        message = f"the restart for {_keys(step)} is held back, as {which} failed"
        self._events.warning(step.workload.body, "Halted", message)

    def restarting(self, step: Step) -> None:
        """Report that the template has been stamped."""
        self._events.normal(step.workload.body, "Restarting", f"restarting for {_keys(step)}")

    def interrupted(self, step: Step, error: ServiceError) -> None:
        """Report that a call to the API server failed in the middle of a delivery."""
        self._events.warning(step.workload.body, "Interrupted", f"the delivery is tried again: {error}")

    def ended(self, result: StepResult, action: Action, changes: ChangeSet) -> None:
        """Report the end of a refresh or a restart."""
        metrics.DELIVERIES.labels(action, result.state).inc()
        body = result.step.workload.body
        what = _keys(result.step) or ", ".join(sorted(map(str, changes.objects))) or "its last restart"
        if result.state is not StepState.DONE:
            self._events.warning(body, result.state.title(), f"{what} is not delivered: {result.detail}")
            return
        self._events.normal(body, "Refreshed" if action is Action.REFRESH else "Restarted", f"{what}: {result.detail}")
        if changes.objects:
            metrics.DELIVERY_TIME.labels(action).observe(max(0, self._clock.now() - changes.changed_at))


def _keys(step: Step) -> str:
    """Name the keys that a step delivers, as in "secret/db (password, user), configmap/settings (mode)"."""
    keys: dict[Ref, set[str]] = defaultdict(set)
    for status in step.to_update:
        keys[status.object].add(status.read.source.key)
    return listed(f"{ref} ({listed(sorted(names))})" for ref, names in sorted(keys.items()))
