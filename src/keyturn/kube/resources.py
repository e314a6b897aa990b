"""Kinds as the API names them, and permissions on them.

The kinds that Keyturn itself reads or writes are listed here, but for workloads, which are in `kube.kinds`. Any other
kind is looked up on the server, by `cluster.discovery`.
"""

from typing import NamedTuple

from keyturn.kube.refs import Ref


class Permission(NamedTuple):
    """One call to the API server, in the words of an RBAC rule."""

    verb: str
    # The plural, with any subresource after a slash.
    resource: str
    group: str = ""
    namespace: str = ""
    name: str = ""
    version: str = "v1"

    def __str__(self) -> str:
        group = f" (API group {self.group})" if self.group else ""
        name = f" named {self.name}" if self.name else ""
        scope = f" in namespace {self.namespace}" if self.namespace else " across the cluster"
        return f"{self.verb} {self.resource}{group}{name}{scope}"


class Resource(NamedTuple):
    """One kind of object, at one version of its API group."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        """The API group, which is empty for the core group."""
        return self.api_version.rpartition("/")[0]

    def ref(self, namespace: str, name: str) -> Ref:
        """Return the reference to one object of this kind."""
        return Ref(self.kind, namespace, name, self.group)

    def matches(self, ref: Ref) -> bool:
        """Whether `ref` names an object of this kind."""
        return ref.kind == self.kind and ref.group == self.group

    def permission(self, verb: str, namespace: str = "", name: str = "", subresource: str = "") -> Permission:
        """Return the permission that a call on this kind needs.

        The namespace is kept even for a kind that has none, so that a caller who is confined to one namespace gets
        "not found" and never an object from outside it.
        """
        group, _, version = self.api_version.rpartition("/")
        resource = f"{self.plural}/{subresource}" if subresource else self.plural
        return Permission(verb, resource, group, namespace, name, version)


CONFIG_MAP = Resource("v1", "ConfigMap", "configmaps")
EVENT = Resource("v1", "Event", "events")
NAMESPACE = Resource("v1", "Namespace", "namespaces", namespaced=False)
POD = Resource("v1", "Pod", "pods")
SECRET = Resource("v1", "Secret", "secrets")
SERVICE_ACCOUNT = Resource("v1", "ServiceAccount", "serviceaccounts")
INGRESS = Resource("networking.k8s.io/v1", "Ingress", "ingresses")
LEASE = Resource("coordination.k8s.io/v1", "Lease", "leases")
SECRET_SYNC = Resource("keyturn.dev/v1alpha1", "SecretSync", "secretsyncs")
ARGO_APPLICATION = Resource("argoproj.io/v1alpha1", "Application", "applications")
ARGO_PROJECT = Resource("argoproj.io/v1alpha1", "AppProject", "appprojects")

RESOURCES = (
    CONFIG_MAP,
    EVENT,
    NAMESPACE,
    SECRET,
    SERVICE_ACCOUNT,
    INGRESS,
    LEASE,
    SECRET_SYNC,
    ARGO_APPLICATION,
    ARGO_PROJECT,
)
