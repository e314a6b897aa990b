"""The state of one request, and of one rule's turn at it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from keyturn.errors import KeyturnError
from keyturn.kube.objects import Object
from keyturn.policy.changes import Path, at, taking
from keyturn.policy.jmespath import chance
from keyturn.policy.lookups import Address, Cluster, Reader
from keyturn.policy.objects import TEMPLATES, as_stored
from keyturn.policy.request import Request
from keyturn.policy.results import Identity, Result, RuleError, Status
from keyturn.policy.rules import Rule
from keyturn.policy.scope import Scope
from keyturn.policy.validation import Validation
from keyturn.policy.variables import variables

_RBAC = "rbac.authorization.k8s.io/v1"
_CONTROLLER_GROUPS = ("", "apps", "batch")
_INHERITED = ("name", "namespace")


class Session:
    def __init__(self, request: Request, cluster: Cluster | None) -> None:
        self.request, self.cluster, self.namespace = request, cluster, request.namespace
        self.object = as_stored(request.subject, request.namespace)
        self.old = as_stored(request.old_object, request.namespace) if request.old_object else None
        self.identity = Identity.of(self.object)
        self.seen: dict[Address, Any] = {}
        # The policies with `applyRules: One` that have had their one.
        self.finished: set[str] = set()

    def in_turn(self, rules: Sequence[Rule]) -> Iterator[Rule]:
        for rule in rules:
            policy = rule.policy
            is_in_reach = not policy.namespace or (
                policy.namespace == self.identity.namespace and self.identity.kind != "Namespace"
            )
            is_on = policy.at_admission or self.request.offline or rule.stage in ("generate", "targets")
            if is_in_reach and is_on and policy.name not in self.finished:
                yield rule

    def namespace_labels(self) -> Mapping[str, str]:
        if self.identity.kind == "Namespace":
            name, found = self.identity.name, self.object
        elif self.request.namespace_labels is not None:
            return self.request.namespace_labels
        else:
            name = self.identity.namespace
            namespace = Reader(self.cluster, "", self.seen).get(Address("v1", "namespaces", "", name))
            if namespace is None:
                raise RuleError(f"the rule selects by the labels of Namespace {name}, which was not found")
            found = namespace
        return {"kubernetes.io/metadata.name": name, **(at(found, ("metadata", "labels"), None) or {})}

    def roles(self) -> tuple[list[str], list[str]]:
        """The user's Roles and ClusterRoles."""
        request, user = self.request, self.request.user
        if user is None or request.roles is not None or request.cluster_roles is not None:
            return request.roles or [], request.cluster_roles or []
        reader = Reader(self.cluster, "", self.seen)
        roles, cluster_roles = [], []
        for resource in ("rolebindings", "clusterrolebindings"):
            for binding in reader.list(Address(_RBAC, resource)):
                namespace, role = Identity.of(binding).namespace, binding["roleRef"]
                if any(_is_user(subject, namespace, user) for subject in binding.get("subjects") or ()):
                    if role["kind"] == "Role":
                        roles.append(f"{namespace}:{role['name']}")
                    else:
                        cluster_roles.append(role["name"])
        return roles, cluster_roles


def _is_user(subject: Object, namespace: str, user: Object) -> bool:
    name = subject.get("name")
    if subject.get("kind") == "Group":
        return name in (user.get("groups") or ())
    if subject.get("kind") == "ServiceAccount":
        name = f"system:serviceaccount:{subject.get('namespace') or namespace}:{name}"
    return bool(name == user.get("username"))


class Run:
    """A rule on Pods meets a controller through a view: its Pod template, in the shape of a Pod."""

    def __init__(self, session: Session, rule: Rule, body: Object) -> None:
        self.session, self.rule, self.body = session, rule, body
        self.reader = Reader(session.cluster, rule.policy.namespace, session.seen)
        self.given = session.request.values.get((rule.policy.name, rule.name), {})
        api_version, kind = session.identity[:2]
        is_extended = kind in rule.controllers and api_version.rpartition("/")[0] in _CONTROLLER_GROUPS
        # Where in the object the view lies.
        self.prefix: Path = TEMPLATES[kind] if is_extended and not rule.selection.may_match(kind) else ()
        self.view = self.view_of(body)

    def matches(self) -> bool:
        api_version, kind = self.session.identity[:2]
        if self.prefix:
            if self.rule.stage == "mutate" and (not isinstance(at(self.body, self.prefix), dict) or self._is_frozen()):
                return False
            api_version, kind = "v1", "Pod"
        selection, old = self.rule.selection, self.session.old
        if selection.matches(self.session, self.body, api_version, kind):
            return True
        # Taking a label off must not be a way around a rule that guards it.
        return (
            self.rule.stage == "validate"
            and old is not None
            and selection.matches(self.session, old, api_version, kind)
        )

    def enter(self) -> Scope | None:
        """The rule's variables, or None if its preconditions do not hold."""
        chance.begin(self.rule.full_name, self.session.identity)
        return self.rule.guard.enter(Scope(variables(self), self.reader, self.session.request.hidden, self.given))

    def on(self, body: Object) -> "Run":
        return Run(self.session, self.rule, body)

    def view_of(self, body: Object) -> Object:
        if not self.prefix:
            return body
        template = at(body, self.prefix)
        template = template if isinstance(template, dict) else {}
        inherited = {key: value for key, value in (body.get("metadata") or {}).items() if key in _INHERITED}
        metadata = inherited | (template.get("metadata") or {})
        return template | {"apiVersion": body.get("apiVersion"), "kind": body.get("kind"), "metadata": metadata}

    def with_view(self, view: Object) -> Object:
        if not self.prefix:
            return view
        written = at(self.body, (*self.prefix, "metadata"), None) or {}
        metadata = {k: v for k, v in (view.get("metadata") or {}).items() if k in written or k not in _INHERITED}
        source = {key: value for key, value in view.items() if key not in ("apiVersion", "kind", "metadata")}
        source = ({"metadata": metadata} if metadata else {}) | source
        for step in reversed(self.prefix):
            source = {step: source}
        return dict(taking(self.body, source, [self.prefix]))

    def is_enforced(self) -> bool:
        action = self.rule.action
        return not isinstance(action, Validation) or action.enforcement.applies(
            self.session.identity.namespace, self.session.namespace_labels
        )

    def result(
        self, status: Status, message: str = "", *, denies: bool = False, about: Identity | None = None
    ) -> Result:
        rule = self.rule
        if rule.policy.stops_at_first and status in (Status.PASS, Status.FAIL):
            self.session.finished.add(rule.policy.name)
        return Result(
            rule.policy.name, rule.name, rule.location, about or self.session.identity, status, message, denies
        )

    def failure(self, error: KeyturnError, about: Identity | None = None) -> Result:
        try:
            denies = self.rule.policy.fails_closed and self.is_enforced()
        except RuleError:
            denies = True
        return self.result(Status.ERROR, error.message, denies=denies, about=about)

    def _is_frozen(self) -> bool:
        """A Job's template cannot change, and a Deployment makes new ReplicaSets until one has the template it gave."""
        kind = self.session.identity.kind
        if kind == "ReplicaSet":
            return bool(at(self.body, ("metadata", "ownerReferences"), None))
        return kind == "Job" and self.session.request.operation == "UPDATE"
