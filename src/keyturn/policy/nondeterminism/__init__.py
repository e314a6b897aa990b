"""Keeping the results of random() and the clock as the cluster has them, so that a rerun writes nothing.

`Stabilizer` finds the fields that vary by running the rules several times, and `read_back` recovers the random text
from the live objects. `TrialRuns` applies this to `--policy`, and `regenerate` to the controller.
"""

from keyturn.policy.nondeterminism.regenerate import regenerate
from keyturn.policy.nondeterminism.stabilizer import Stabilizer
from keyturn.policy.nondeterminism.trials import TrialRuns

__all__ = ["Stabilizer", "TrialRuns", "regenerate"]
