"""Compiled rules, and the parts that they are made of.

A `PolicyRule` has a `Selection` of objects, `Preconditions`, and one action: a `Mutation`, a `Validation`, a
`Generator` or `Targets`. Each part checks its own fields when it is built. None changes afterwards, so threads may
share them. `policy.engine` runs them.
"""

from keyturn.policy.rules.conditions import Preconditions
from keyturn.policy.rules.generator import Generator, MissingSourceError
from keyturn.policy.rules.match import Selection
from keyturn.policy.rules.mutation import Mutation
from keyturn.policy.rules.rule import Action, Policies, Policy, PolicyRule, Stage
from keyturn.policy.rules.targets import Targets
from keyturn.policy.rules.validation import Enforcement, Validation

__all__ = [
    "Action",
    "Enforcement",
    "Generator",
    "MissingSourceError",
    "Mutation",
    "Policies",
    "Policy",
    "PolicyRule",
    "Preconditions",
    "Selection",
    "Stage",
    "Targets",
    "Validation",
]
