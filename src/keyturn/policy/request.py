"""What a policy is asked about."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from keyturn.kube.objects import Object
from keyturn.policy.diff import value_at
from keyturn.policy.lookups import ApiAddress, Cluster, ClusterReader
from keyturn.policy.objects import as_stored
from keyturn.policy.results import ObjectId, RuleError
from keyturn.values import Value

# The user name of a service account is this, followed by `namespace:name`.
SERVICE_ACCOUNT_PREFIX = "system:serviceaccount:"
_RBAC = "rbac.authorization.k8s.io/v1"


@dataclass(slots=True)
class PolicyRequest:
    """An AdmissionRequest. Objects hold values, so they stay out of the repr."""

    # CREATE, UPDATE, DELETE or CONNECT.
    operation: str
    # None for DELETE. Pass it whole: its managedFields tell who wrote a value.
    object: Object | None = field(repr=False)
    old_object: Object | None = field(default=None, repr=False)
    # The AdmissionRequest's, for an object that does not name its own.
    namespace: str = ""
    # userInfo: username, groups and the rest. None if unknown, and then a filter on subjects or roles is ignored.
    user: Object | None = None
    # None has them read from the cluster, if a rule selects by them.
    namespace_labels: Mapping[str, str] | None = None
    # `namespace:name` of the user's Roles, and the names of its ClusterRoles. None has them read from the cluster.
    roles: list[str] | None = None
    cluster_roles: list[str] | None = None
    dry_run: bool = False
    # The result is yet to be sent to the API server, where the same policies may meet it again.
    offline: bool = False
    # Values that may stand in fields which are otherwise public. No message shows such a field.
    hidden: Collection[Value] = ()
    # For tests: by policy and rule name, variables that stand in for context. Dotted names reach into `request`.
    values: Mapping[tuple[str, str], Mapping[str, Any]] = field(default_factory=dict, repr=False)

    @property
    def subject(self) -> Object:
        """The object that rules are matched against."""
        return self.object or self.old_object or {}


class RequestState:
    def __init__(self, request: PolicyRequest, cluster: Cluster | None) -> None:
        self.request, self.cluster, self.namespace = request, cluster, request.namespace
        self.object = as_stored(request.subject, request.namespace)
        self.old = as_stored(request.old_object, request.namespace) if request.old_object else None
        self.identity = ObjectId.of(self.object)
        self.seen: dict[ApiAddress, Any] = {}
        # The policies with `applyRules: One` that have had their one.
        self.finished: set[str] = set()

    def namespace_labels(self) -> Mapping[str, str]:
        if self.identity.kind == "Namespace":
            name, found = self.identity.name, self.object
        elif self.request.namespace_labels is not None:
            return self.request.namespace_labels
        else:
            name = self.identity.namespace
            namespace = ClusterReader(self.cluster, "", self.seen).get(ApiAddress("v1", "namespaces", "", name))
            if namespace is None:
                raise RuleError(f"the rule selects by the labels of Namespace {name}, which was not found")
            found = namespace
        return {"kubernetes.io/metadata.name": name, **(value_at(found, ("metadata", "labels"), None) or {})}

    def roles(self) -> tuple[list[str], list[str]]:
        """The user's Roles and ClusterRoles."""
        request, user = self.request, self.request.user
        if user is None or request.roles is not None or request.cluster_roles is not None:
            return request.roles or [], request.cluster_roles or []
        reader = ClusterReader(self.cluster, "", self.seen)
        roles, cluster_roles = [], []
        for resource in ("rolebindings", "clusterrolebindings"):
            for binding in reader.list(ApiAddress(_RBAC, resource)):
                namespace, role = ObjectId.of(binding).namespace, binding["roleRef"]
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
        name = f"{SERVICE_ACCOUNT_PREFIX}{subject.get('namespace') or namespace}:{name}"
    return bool(name == user.get("username"))
