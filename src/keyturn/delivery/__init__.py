"""Carrying out a plan. This is the only package that writes Secrets and ConfigMaps, or touches workloads and Pods.

`apply_plan` does a whole plan: it writes the objects (`write`), plans again from what is stored, refreshes mounted
files (`refresh`), restarts workloads (`restart`) as the `RolloutScheduler` allows, and verifies the result.
`write_only` does the first part alone, for a caller that leaves the delivery to the controller or to a later step.
"""

from keyturn.delivery.apply import apply_plan, check_permissions
from keyturn.delivery.outcome import Delivery, Outcome, Progress, StepResult, StepState
from keyturn.delivery.refresh import refresh
from keyturn.delivery.restart import Restart
from keyturn.delivery.scheduler import ChangeSet, RolloutScheduler, Ticket
from keyturn.delivery.write import Altered, ObjectWriter, ensure_state_secret, write_only, write_record

__all__ = [
    "Altered",
    "ChangeSet",
    "Delivery",
    "ObjectWriter",
    "Outcome",
    "Progress",
    "Restart",
    "RolloutScheduler",
    "StepResult",
    "StepState",
    "Ticket",
    "apply_plan",
    "check_permissions",
    "ensure_state_secret",
    "refresh",
    "write_only",
    "write_record",
]
