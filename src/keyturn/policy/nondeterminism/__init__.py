"""x"""

from keyturn.policy.nondeterminism.regenerate import regenerate
from keyturn.policy.nondeterminism.stabilizer import Stabilizer
from keyturn.policy.nondeterminism.trials import TrialRuns

__all__ = ["Stabilizer", "TrialRuns", "regenerate"]
