"""Running a suite, which has one case for each resource of each expected result."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from keyturn.errors import Location
from keyturn.kube.fields import field_name
from keyturn.kube.objects import Object
from keyturn.policy import ownership
from keyturn.policy.diff import differences, value_at
from keyturn.policy.engine import generate, mutate, patch_existing, validate
from keyturn.policy.lookups import InMemoryCluster
from keyturn.policy.request import PolicyRequest
from keyturn.policy.results import ObjectId, RuleResult, RuleStatus
from keyturn.policy.rules import Policies, PolicyRule
from keyturn.policy.testing.suite import DEFAULT_NAMESPACE, Expectation, Suite, names_policy
from keyturn.policy.variables import overlaid

UNMATCHED = "unmatched"
_FIELDS_NAMED = 5
_MARKER_PREFIXES = (*ownership.MARKER_PREFIXES, "generate.kyverno.io/")
_MANAGED_BY_KYVERNO = ("app.kubernetes.io/managed-by", "kyverno")


@dataclass(frozen=True, slots=True)
class CaseResult:
    """What one rule was expected to do with one resource, and what it did."""

    location: Location
    policy: str
    rule: str
    resource: str
    expected: str
    # A status; `unmatched` if the rule never met the resource; `missing` if the test names what does not exist.
    actual: str
    message: str = ""

    @property
    def is_ok(self) -> bool:
        """Whether the case passed. An unmatched rule meets `skip`, and a failure meets `warn`."""
        return self.actual == self.expected or (self.expected, self.actual) in (("skip", UNMATCHED), ("warn", "fail"))


@dataclass(slots=True)
class _Outcome:
    """What one rule did, given one resource."""

    result: RuleResult
    # The object once the rule's policy is through with it.
    patched: Object | None = field(default=None, repr=False)
    generated: list[Object] = field(default_factory=list, repr=False)


def run_suite(suite: Suite) -> list[CaseResult]:
    """Run every case of a suite, and return the results in the order of its expectations."""
    runner = _Runner(suite)
    return [case for expectation in suite.expectations for case in runner.cases(expectation)]


class _Runner:
    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._policies = [Policies(rules) for _, rules in groupby(suite.rules, lambda rule: rule.policy.name)]
        self._cluster = InMemoryCluster([*suite.resources, *suite.targets, *suite.other_objects])
        self._outcomes: dict[tuple[int, str], list[_Outcome]] = {}

    def cases(self, expectation: Expectation) -> Iterator[CaseResult]:
        suite = self._suite
        case = CaseResult(expectation.location, expectation.policy, expectation.rule, "", expectation.result, "missing")
        rule = next((rule for rule in suite.rules if _names_rule(expectation, rule)), None)
        if rule is None:
            yield replace(case, resource=", ".join(expectation.names), message="the policies have no such rule")
            return
        pool = [*suite.resources, *(suite.targets if rule.stage == "targets" else ())]
        for name in expectation.names or [""]:
            named = [body for body in pool if _is_named(ObjectId.of(body), name)]
            # Kyverno goes by name alone, so its tests are loose about the kind.
            chosen = [body for body in named if body["kind"] == expectation.kind] or named
            if not name and rule.stage == "targets":
                chosen = suite.targets
            if not chosen:
                yield replace(case, resource=name, message="the test has no such resource")
            for body in chosen:
                for actual, message in self._verdicts(expectation, rule, body):
                    yield replace(case, resource=str(ObjectId.of(body)), actual=actual, message=message)

    def _verdicts(self, expectation: Expectation, rule: PolicyRule, body: Object) -> Iterator[tuple[str, str]]:
        is_target = rule.stage == "targets" and any(body is target for target in self._suite.targets)
        outcomes = [
            outcome
            for resource in (self._suite.resources if is_target else [body])
            for outcome in self._run(resource, expectation.operation)
            if (outcome.result.policy, outcome.result.rule) == (rule.policy.name, rule.name)
            and (not is_target or outcome.result.object == ObjectId.of(body))
        ]
        if not outcomes:
            yield UNMATCHED, "the rule does not match this resource"
        for outcome in outcomes:
            status, problem = outcome.result.status, ""
            if status is not RuleStatus.ERROR and expectation.patched is not None and outcome.patched:
                problem = _difference([outcome.patched], expectation.patched)
            if status is RuleStatus.PASS and expectation.generated is not None:
                problem = _difference(outcome.generated, expectation.generated)
            yield ("fail", problem) if problem else (status.value, outcome.result.message)

    def _run(self, resource: Object, operation: str) -> list[_Outcome]:
        key = id(resource), operation
        if key not in self._outcomes:
            self._outcomes[key] = list(self._run_policies(resource, operation))
        return self._outcomes[key]

    def _run_policies(self, resource: Object, operation: str) -> Iterator[_Outcome]:
        body, cluster = resource, self._cluster
        for policies in self._policies:
            review = mutate(policies, self._request(policies, body, operation), cluster)
            body = review.object or body
            yield from (_Outcome(result, body) for result in review.results)
        for policies in self._policies:
            request = self._request(policies, body, operation)
            yield from map(_Outcome, validate(policies, request, cluster).results)
            generation = generate(policies, request, cluster)
            made = {desired.rule.name: desired.objects for desired in generation.sets}
            yield from (_Outcome(result, generated=made[result.rule]) for result in generation.results)
            found = patch_existing(policies, request, cluster, targets=InMemoryCluster(self._suite.targets))
            after = {ObjectId.of(each): each for each in (*self._suite.targets, *(p.after for p in found.patches))}
            yield from (_Outcome(result, after.get(result.object)) for result in found.results)

    def _request(self, policies: Policies, body: Object, operation: str) -> PolicyRequest:
        suite, identity = self._suite, ObjectId.of(body)
        values = {(rule.policy.name, rule.name): suite.values_for(rule, identity) for rule in policies.rules}
        given = (value_at(each, ("request", "operation"), None) for each in values.values())
        operation = operation or next(filter(None, given), "CREATE")
        namespace = self._cluster.get("v1", "namespaces", "", identity.namespace)
        labels = (
            suite.namespace_labels.get(identity.namespace) or value_at(namespace, ("metadata", "labels"), None) or {}
        )
        # A test has no stored object but what its values give, so an update is judged as if it changed everything.
        return PolicyRequest(
            operation,
            None if operation == "DELETE" else body,
            body if operation == "DELETE" else None,
            DEFAULT_NAMESPACE,
            suite.user,
            labels,
            suite.roles,
            suite.cluster_roles,
            offline=True,
            values={key: _with_old(each, body) if operation == "UPDATE" else each for key, each in values.items()},
        )


def _with_old(values: dict[str, Any], body: Object) -> dict[str, Any]:
    return dict(overlaid({"request": {"oldObject": body}}, values))


def _names_rule(expectation: Expectation, rule: PolicyRule) -> bool:
    spellings = (rule.name, f"autogen-{rule.name}"[:63], f"autogen-cronjob-{rule.name}"[:63])
    return names_policy(expectation.policy, rule) and expectation.rule in spellings


def _is_named(identity: ObjectId, name: str) -> bool:
    return name in ("", identity.name, f"{identity.namespace or DEFAULT_NAMESPACE}/{identity.name}")


def _difference(actual: list[Object], expected: list[Object]) -> str:
    """Describe the first object that is not as expected, by its fields and never their values, or return ""."""
    for body in actual:
        identity = ObjectId.of(body)
        same = [each for each in expected if ObjectId.of(each)[1:] == identity[1:]] or expected
        if len(same) != 1:
            return f"the expected file does not hold {identity} once"
        if paths := [field_name(path) for path in differences(_normalized(same[0]), _normalized(body))]:
            more = " and more" if len(paths) > _FIELDS_NAMED else ""
            return f"{identity} differs from the expected file in {', '.join(paths[:_FIELDS_NAMED])}{more}"
    return ""


def _normalized(body: Object) -> Any:
    """Return the object without the markers of Keyturn and Kyverno, and without nulls and empty containers."""

    def normalize(node: Any) -> Any:
        if isinstance(node, list):
            return [item for item in map(normalize, node) if item not in (None, {}, [])]
        if not isinstance(node, dict):
            return node
        entries = ((key, normalize(child)) for key, child in node.items() if not key.startswith(_MARKER_PREFIXES))
        return {
            key: child for key, child in entries if child not in (None, {}, []) and (key, child) != _MANAGED_BY_KYVERNO
        }

    return normalize(body)
