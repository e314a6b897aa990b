"""The question that policies are asked, and what their rules share while they answer it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from keyturn.kube.metadata import labels
from keyturn.kube.objects import Object
from keyturn.kube.resources import NAMESPACE
from keyturn.policy.jmespath import BASE_SECONDS
from keyturn.policy.lookups import ApiAddress, Cluster, ClusterReader
from keyturn.policy.objects import RBAC_VERSION, as_stored
from keyturn.policy.redact import HiddenValues
from keyturn.policy.results import ObjectId, RuleError

# The user name of a service account is this, followed by `namespace:name`.
SERVICE_ACCOUNT_PREFIX = "system:serviceaccount:"


@dataclass(slots=True)
class PolicyRequest:
    """One operation on one object, as in an AdmissionRequest. Objects hold values, so the repr leaves them out."""

    # CREATE, UPDATE, DELETE or CONNECT.
    operation: str
    # None for DELETE. It must be whole, as its managedFields tell who wrote a value.
    object: Object | None = field(repr=False)
    old_object: Object | None = field(default=None, repr=False)
    # The namespace of an object that does not name its own.
    namespace: str = ""
    # The userInfo of the request. If it is None, filters on subjects and roles are ignored.
    user: Object | None = None
    # If this is None and a rule selects by these labels, they are read from the cluster.
    namespace_labels: Mapping[str, str] | None = None
    # The user's Roles, as `namespace:name`, and ClusterRoles. If both are None, they are read from the cluster.
    roles: list[str] | None = None
    cluster_roles: list[str] | None = None
    dry_run: bool = False
    # The result is yet to be sent to the API server, where the same policies may meet it again.
    offline: bool = False
    # Values that may stand in fields which are otherwise public. No message shows such a field.
    hidden: HiddenValues = field(default_factory=HiddenValues, repr=False)
    # The processor time that each rule may take, besides what it gets for the size of its data.
    base_seconds: float = BASE_SECONDS
    # For tests: by policy and rule name, variables that stand in for context. Dotted names reach into `request`.
    values: Mapping[tuple[str, str], Mapping[str, Any]] = field(default_factory=dict, repr=False)

    @property
    def subject(self) -> Object:
        """The object that rules are matched against."""
        return self.object or self.old_object or {}


class RequestState:
    """What all rules share during one request: its objects as they would be stored, and the look-ups made so far."""

    def __init__(self, request: PolicyRequest, cluster: Cluster | None) -> None:
        self.request, self.cluster, self.namespace = request, cluster, request.namespace
        self.object = as_stored(request.subject, request.namespace)
        self.old = as_stored(request.old_object, request.namespace) if request.old_object else None
        self.identity = ObjectId.of(self.object)
        # The answer to each look-up, so that all rules see the same objects.
        self.seen: dict[ApiAddress, Any] = {}
        # The policies with `applyRules: One` of which a rule has been applied.
        self.finished: set[str] = set()

    def namespace_labels(self) -> Mapping[str, str]:
        """Return the labels of the object's namespace. Raises RuleError if they cannot be looked up."""
        if self.identity.kind == "Namespace":
            name, found = self.identity.name, self.object
        elif self.request.namespace_labels is not None:
            return self.request.namespace_labels
        else:
            name = self.identity.namespace
            namespace = ClusterReader(self.cluster, "", self.seen).get(
                ApiAddress(NAMESPACE.api_version, NAMESPACE.plural, "", name)
            )
            if namespace is None:
                raise RuleError(f"the rule selects by the labels of Namespace {name}, which was not found")
            found = namespace
        return {"kubernetes.io/metadata.name": name, **labels(found)}

    def roles(self) -> tuple[list[str], list[str]]:
        """Return the user's Roles and ClusterRoles. Raises RuleError if the bindings cannot be looked up."""
        request, user = self.request, self.request.user
        if user is None or request.roles is not None or request.cluster_roles is not None:
            return request.roles or [], request.cluster_roles or []
        reader = ClusterReader(self.cluster, "", self.seen)
        roles, cluster_roles = [], []
        for resource in ("rolebindings", "clusterrolebindings"):
            for binding in reader.list(ApiAddress(RBAC_VERSION, resource)):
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
