"""One compiled rule, and the set of rules that a caller has loaded."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from keyturn.kube.objects import Object
from keyturn.policy.rules.conditions import Preconditions
from keyturn.policy.rules.generator import Generator
from keyturn.policy.rules.match import Selection
from keyturn.policy.rules.mutation import Mutation
from keyturn.policy.rules.targets import Targets
from keyturn.policy.rules.validation import Validation
from keyturn.policy.syntax import PolicyNode

Action: TypeAlias = Mutation | Validation | Generator | Targets
Stage: TypeAlias = Literal["mutate", "validate", "generate", "targets"]
# Kinds come from requests, so the cache by kind needs a bound.
_KINDS_REMEMBERED = 1000


@dataclass(frozen=True, slots=True)
class Policy:
    """The settings that all rules of one policy share."""

    # `namespace/name` for a namespaced one.
    name: str
    namespace: str
    # Whether a rule that cannot be evaluated refuses the request (`failurePolicy: Fail`).
    fails_closed: bool
    # Whether only the first rule that applies is run (`applyRules: One`).
    stops_at_first: bool
    # Whether the webhook runs the rules (`admission`).
    at_admission: bool


class PolicyRule:
    """One rule of a policy. Its `stage` says which function of the engine runs it."""

    def __init__(
        self,
        policy: Policy,
        name: str,
        node: "PolicyNode",
        selection: "Selection",
        preconditions: "Preconditions",
        action: Action,
    ) -> None:
        self.policy, self.name, self.selection, self.preconditions, self.action = (
            policy,
            name,
            selection,
            preconditions,
            action,
        )
        self.stage: Stage = action.stage
        self.full_name = f"{policy.name}/{name}"
        self.location = node.location
        # The rule as JSON. Whatever it spells out is no secret, and may be quoted in a message.
        self.text = json.dumps(node.value, ensure_ascii=False)
        # For a rule on Pods, the kinds whose Pod templates it covers as well. Kyverno calls this auto-generation.
        self.controllers: frozenset[str] = frozenset()
        self.facts = facts = node.facts
        self.suits_controllers = self.stage != "generate" and not facts.has_json_patch
        self.reads_cluster = facts.reads_cluster or facts.reads_roles or selection.reads_cluster
        self.reads_clock = facts.reads_clock
        # Whether what the rule writes depends on random() or the time.
        self.is_nondeterministic = self.stage != "validate" and (facts.reads_clock or facts.is_random)
        # Whether the rule might change its own result. Any other rule only sets constants.
        self.may_change_own_result = facts.has_variables or facts.has_json_patch

    def __repr__(self) -> str:
        return f"<rule {self.full_name}>"


class Policies:
    """All loaded rules, in the order that they run in: by policy name, so that every caller agrees, then as written."""

    def __init__(self, rules: Iterable[PolicyRule]) -> None:
        self.rules = tuple(sorted(rules, key=lambda rule: rule.policy.name))
        self._by_kind: dict[tuple[Stage, str], list[PolicyRule]] = {}

    def __len__(self) -> int:
        return len({rule.policy.name for rule in self.rules})

    def reads_cluster(self, kind: str) -> bool:
        """Whether reviewing an object of this kind may call the `Cluster`, and so block."""
        body = {"kind": kind}
        return any(rule.reads_cluster for rule in self.select("mutate", body) + self.select("validate", body))

    def select(self, stage: Stage, body: Object) -> list[PolicyRule]:
        """Return the rules of one stage that may match an object of this kind."""
        kind = str(body.get("kind"))
        found = self._by_kind.get((stage, kind))
        if found is None:
            found = [
                rule
                for rule in self.rules
                if rule.stage == stage and (kind in rule.controllers or rule.selection.may_match(kind))
            ]
            if len(self._by_kind) < _KINDS_REMEMBERED:
                self._by_kind[stage, kind] = found
        return found
