"""The state of one request, and of one rule's turn at it."""

from collections.abc import Iterator, Sequence

from keyturn.errors import KeyturnError
from keyturn.kube.objects import Object
from keyturn.policy.diff import NamedPath, copy_fields, value_at
from keyturn.policy.jmespath import replay
from keyturn.policy.lookups import ClusterReader
from keyturn.policy.objects import POD_TEMPLATES
from keyturn.policy.request import RequestState
from keyturn.policy.results import ObjectId, RuleError, RuleResult, RuleStatus
from keyturn.policy.rules import PolicyRule, Validation
from keyturn.policy.variables import VariableScope, builtin_variables

_CONTROLLER_GROUPS = ("", "apps", "batch")
_INHERITED = ("name", "namespace")


def applicable_rules(state: RequestState, rules: Sequence[PolicyRule]) -> Iterator[PolicyRule]:
    for rule in rules:
        policy = rule.policy
        is_in_reach = not policy.namespace or (
            policy.namespace == state.identity.namespace and state.identity.kind != "Namespace"
        )
        is_on = policy.at_admission or state.request.offline or rule.stage in ("generate", "targets")
        if is_in_reach and is_on and policy.name not in state.finished:
            yield rule


class RuleRun:
    """A rule on Pods meets a controller through a view: its Pod template, in the shape of a Pod."""

    def __init__(self, state: RequestState, rule: PolicyRule, body: Object) -> None:
        self.state, self.rule, self.body = state, rule, body
        self.reader = ClusterReader(state.cluster, rule.policy.namespace, state.seen)
        self.given = state.request.values.get((rule.policy.name, rule.name), {})
        api_version, kind = state.identity[:2]
        is_extended = kind in rule.controllers and api_version.rpartition("/")[0] in _CONTROLLER_GROUPS
        # Where in the object the view lies.
        self.prefix: NamedPath = POD_TEMPLATES[kind] if is_extended and not rule.selection.may_match(kind) else ()
        self.view = self.view_of(body)

    def matches(self) -> bool:
        api_version, kind = self.state.identity[:2]
        if self.prefix:
            if self.rule.stage == "mutate" and (
                not isinstance(value_at(self.body, self.prefix), dict) or self._is_frozen()
            ):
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
        """The rule's variables, or None if its preconditions do not hold."""
        replay.begin(self.rule.full_name, self.state.identity)
        sources = builtin_variables(self.state, self.body, self.view_of, self.rule.facts, self.given)
        return self.rule.preconditions.enter(VariableScope(sources, self.reader, self.state.request.hidden, self.given))

    def on(self, body: Object) -> "RuleRun":
        return RuleRun(self.state, self.rule, body)

    def view_of(self, body: Object) -> Object:
        if not self.prefix:
            return body
        template = value_at(body, self.prefix)
        template = template if isinstance(template, dict) else {}
        inherited = {key: value for key, value in (body.get("metadata") or {}).items() if key in _INHERITED}
        metadata = inherited | (template.get("metadata") or {})
        return template | {"apiVersion": body.get("apiVersion"), "kind": body.get("kind"), "metadata": metadata}

    def with_view(self, view: Object) -> Object:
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
        action = self.rule.action
        return not isinstance(action, Validation) or action.enforcement.applies(
            self.state.identity.namespace, self.state.namespace_labels
        )

    def result(
        self, status: RuleStatus, message: str = "", *, denies: bool = False, about: ObjectId | None = None
    ) -> RuleResult:
        rule = self.rule
        if rule.policy.stops_at_first and status in (RuleStatus.PASS, RuleStatus.FAIL):
            self.state.finished.add(rule.policy.name)
        return RuleResult(
            rule.policy.name, rule.name, rule.location, about or self.state.identity, status, message, denies
        )

    def failure(self, error: KeyturnError, about: ObjectId | None = None) -> RuleResult:
        try:
            denies = self.rule.policy.fails_closed and self.is_enforced()
        except RuleError:
            denies = True
        return self.result(RuleStatus.ERROR, error.message, denies=denies, about=about)

    def _is_frozen(self) -> bool:
        """A Job's template cannot change, and a Deployment makes new ReplicaSets until one has the template it gave."""
        kind = self.state.identity.kind
        if kind == "ReplicaSet":
            return bool(value_at(self.body, ("metadata", "ownerReferences"), None))
        return kind == "Job" and self.state.request.operation == "UPDATE"
