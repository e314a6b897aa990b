"""One rule at work on one object.

A rule on Pods also covers their controllers. It sees such an object through a view: the Pod template, in the shape of a
Pod. For any other rule, the view is the object itself.
"""

from collections.abc import Iterator, Sequence

from keyturn.errors import KeyturnError
from keyturn.kube.objects import Object
from keyturn.policy.diff import NamedPath, copy_fields, value_at
from keyturn.policy.jmespath import TimeLimit, replay
from keyturn.policy.lookups import ClusterReader
from keyturn.policy.objects import POD_TEMPLATES, WORKLOAD_GROUPS
from keyturn.policy.request import RequestState
from keyturn.policy.results import ObjectId, RuleError, RuleResult, RuleStatus
from keyturn.policy.rules import PolicyRule, Validation
from keyturn.policy.variables import VariableScope, builtin_variables

_INHERITED = ("name", "namespace")
# A rule that masks an object searches it for each hidden value, and a large input has thousands.
_SECONDS_PER_HIDDEN_VALUE = 0.002


def applicable_rules(state: RequestState, rules: Sequence[PolicyRule]) -> Iterator[PolicyRule]:
    """Yield the rules whose policies apply to this request.

    The caller must record each rule's result before it takes the next, as `applyRules: One` depends on that.
    """
    for rule in rules:
        policy = rule.policy
        is_in_namespace = not policy.namespace or (
            policy.namespace == state.identity.namespace and state.identity.kind != "Namespace"
        )
        is_enabled = policy.at_admission or state.request.offline or rule.stage in ("generate", "targets")
        if is_in_namespace and is_enabled and policy.name not in state.finished:
            yield rule


class RuleRun:
    """One rule, and the object as earlier rules left it."""

    def __init__(self, state: RequestState, rule: PolicyRule, body: Object) -> None:
        self.state, self.rule, self.body = state, rule, body
        self.reader = ClusterReader(state.cluster, rule.policy.namespace, state.seen)
        self.given = state.request.values.get((rule.policy.name, rule.name), {})
        api_version, kind = state.identity[:2]
        is_pod_controller = kind in rule.controllers and api_version.rpartition("/")[0] in WORKLOAD_GROUPS
        # The path of the Pod template that the rule sees. It is empty if the rule sees the whole object.
        self.prefix: NamedPath = POD_TEMPLATES[kind] if is_pod_controller and not rule.selection.may_match(kind) else ()
        self.view = self.view_of(body)

    def matches(self) -> bool:
        """Whether the rule's `match` and `exclude` select the object."""
        api_version, kind = self.state.identity[:2]
        if self.prefix:
            can_be_patched = isinstance(value_at(self.body, self.prefix), dict) and not self._is_template_fixed()
            if self.rule.stage == "mutate" and not can_be_patched:
                return False
            api_version, kind = "v1", "Pod"
        selection, old = self.rule.selection, self.state.old
        if selection.matches(self.state, self.body, api_version, kind):
            return True
        # Taking a label off must not be a way around a rule that guards it.
        return (
            self.rule.stage == "validate" and old is not None and selection.matches(self.state, old, api_version, kind)
        )

    def enter(self) -> VariableScope | None:
        """Return the rule's variables, or None if its preconditions do not hold."""
        replay.begin_rule(self.rule.full_name, self.state.identity)
        sources = builtin_variables(self.state, self.body, self.view_of, self.rule.facts, self.given)
        return self.rule.preconditions.enter(VariableScope(sources, self.reader, self.state.request.hidden, self.given))

    def time_limit(self, *other_inputs: Object) -> TimeLimit:
        """Return the context in which to evaluate the rule. It raises TimeLimitError if the rule takes too long."""
        request = self.state.request
        seconds = request.base_seconds + _SECONDS_PER_HIDDEN_VALUE * len(request.hidden)
        return TimeLimit(seconds, self.body, self.state.old, *other_inputs)

    def on(self, body: Object) -> "RuleRun":
        """Return a run of the same rule on another version of the object."""
        return RuleRun(self.state, self.rule, body)

    def view_of(self, body: Object) -> Object:
        """Return what the rule sees of a version of the object."""
        if not self.prefix:
            return body
        template = value_at(body, self.prefix)
        template = template if isinstance(template, dict) else {}
        inherited = {key: value for key, value in (body.get("metadata") or {}).items() if key in _INHERITED}
        metadata = inherited | (template.get("metadata") or {})
        return template | {"apiVersion": body.get("apiVersion"), "kind": body.get("kind"), "metadata": metadata}

    def with_view(self, view: Object) -> Object:
        """Return the whole object, with a changed view put back in its place."""
        if not self.prefix:
            return view
        written = value_at(self.body, (*self.prefix, "metadata"), None) or {}
        metadata = {k: v for k, v in (view.get("metadata") or {}).items() if k in written or k not in _INHERITED}
        source = {key: value for key, value in view.items() if key not in ("apiVersion", "kind", "metadata")}
        source = ({"metadata": metadata} if metadata else {}) | source
        for step in reversed(self.prefix):
            source = {step: source}
        return dict(copy_fields(self.body, source, [self.prefix]))

    def is_enforced(self) -> bool:
        """Whether the rule can refuse the request. Only a validate rule that audits cannot."""
        action = self.rule.action
        return not isinstance(action, Validation) or action.enforcement.applies(
            self.state.identity.namespace, self.state.namespace_labels
        )

    def result(
        self, status: RuleStatus, message: str = "", *, denies: bool = False, about: ObjectId | None = None
    ) -> RuleResult:
        """Return the rule's result, about the request's object unless `about` names a target.

        Under `applyRules: One`, a pass or a failure also ends the policy for this request.
        """
        rule = self.rule
        if rule.policy.stops_at_first and status in (RuleStatus.PASS, RuleStatus.FAIL):
            self.state.finished.add(rule.policy.name)
        return RuleResult(
            rule.policy.name, rule.name, rule.location, about or self.state.identity, status, message, denies
        )

    def failure(self, error: KeyturnError, about: ObjectId | None = None) -> RuleResult:
        """Return the result for a rule that could not be evaluated."""
        try:
            denies = self.rule.policy.fails_closed and self.is_enforced()
        except RuleError:
            denies = True
        return self.result(RuleStatus.ERROR, error.message, denies=denies, about=about)

    def _is_template_fixed(self) -> bool:
        """Whether the Pod template must be left alone.

        A Job's template cannot change, and a Deployment makes new ReplicaSets until one has the template that it gave.
        """
        kind = self.state.identity.kind
        if kind == "ReplicaSet":
            return bool(value_at(self.body, ("metadata", "ownerReferences"), None))
        return kind == "Job" and self.state.request.operation == "UPDATE"
