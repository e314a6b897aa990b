"""x"""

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
