"""Running compiled rules on one request.

`mutate` and `validate` are the two rounds of admission. `generate` and `patch_existing` say what a trigger asks of
other objects, and leave the writing to their caller. A rule that cannot be evaluated gives an error result, so none of
these functions raises for a bad object.
"""

from keyturn.policy.engine.admission import mutate, validate
from keyturn.policy.engine.generate import DesiredSet, Generation, generate
from keyturn.policy.engine.mutate_existing import TargetPatch, patch_existing
from keyturn.policy.engine.rule_run import RuleRun, applicable_rules

__all__ = [
    "DesiredSet",
    "Generation",
    "RuleRun",
    "TargetPatch",
    "applicable_rules",
    "generate",
    "mutate",
    "patch_existing",
    "validate",
]
