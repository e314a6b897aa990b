"""Plan a change, write it, bring its consumers up to date and verify them."""

from keyturn.delivery.apply import execute
from keyturn.delivery.outcome import Delivery, Outcome, Progress, StepResult, StepState
from keyturn.delivery.refresh import refresh
from keyturn.delivery.restart import Restart
from keyturn.delivery.write import Altered, Writer, make_key_secret, write_record

__all__ = [
    "Altered",
    "Delivery",
    "Outcome",
    "Progress",
    "Restart",
    "StepResult",
    "StepState",
    "Writer",
    "execute",
    "make_key_secret",
    "refresh",
    "write_record",
]
