"""What a policy is asked about."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from keyturn.kube.objects import Object
from keyturn.values import Value


@dataclass(slots=True)
class Request:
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
