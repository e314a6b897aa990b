"""Objects as the API server shows them to a webhook.

The server fills in defaults and folds `stringData` into `data` before admission. The engine does the same, so that a
rule gives the same result offline as in a cluster.
"""

import base64
import re
from typing import Any

from keyturn.go.encoding import runes, to_bytes
from keyturn.kube.data import DATA_FIELDS, decode_base64, is_base64_field, is_key
from keyturn.kube.fields import field_name, strings
from keyturn.kube.kinds import KINDS
from keyturn.kube.objects import Object
from keyturn.kube.resources import INGRESS
from keyturn.policy.diff import NamedPath, value_at
from keyturn.policy.results import RuleError

# Kyverno knows only the workloads that Kubernetes itself has, and their API groups have no dot.
_BUILT_IN_WORKLOADS = [kind for kind in KINDS if "." not in kind.resource.group]
# Where each of those kinds keeps its Pod template, and the API groups that they are in.
POD_TEMPLATES: dict[str, NamedPath] = {
    kind.resource.kind: tuple(map(str, kind.template_path)) for kind in _BUILT_IN_WORKLOADS if kind.template_path
}
WORKLOAD_GROUPS = frozenset(kind.resource.group for kind in _BUILT_IN_WORKLOADS)
RBAC_VERSION = "rbac.authorization.k8s.io/v1"
# The apiVersion that is meant where a policy gives only a kind. For any other kind it is v1.
_API_VERSIONS = {
    **{kind.resource.kind: kind.resource.api_version for kind in _BUILT_IN_WORKLOADS},
    **dict.fromkeys(("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"), RBAC_VERSION),
    **dict.fromkeys(("NetworkPolicy", INGRESS.kind), INGRESS.api_version),
}
_CLUSTER_SCOPED = re.compile(
    r"Cluster\w+|Namespace|Node|PersistentVolume|CustomResourceDefinition|APIService|CSI(?:Driver|Node)|FlowSchema"
    r"|(?:Storage|Priority|Runtime|Ingress|Device|Gateway|VolumeAttributes|VolumeSnapshot)Class|VolumeAttachment"
    r"|(?:Mutating|Validating)(?:WebhookConfiguration|AdmissionPolicy(?:Binding)?)|CertificateSigningRequest"
    r"|PriorityLevelConfiguration|ServiceCIDR|IPAddress"
)


def is_cluster_scoped(kind: str) -> bool:
    """Whether objects of this kind have no namespace. A custom kind counts if its name starts with `Cluster`."""
    return _CLUSTER_SCOPED.fullmatch(kind) is not None


def plural(kind: str) -> str:
    """Return the name that a kind has in API paths, by the rules of English, which nearly all kinds follow."""
    name = kind.lower()
    if name == "endpoints":
        return name
    return re.sub(r"(?<![aeiou])y$", "ie", name) + ("es" if name.endswith(("s", "x", "ch")) else "s")


def parse_kind(text: str) -> tuple[str, str]:
    """Return the apiVersion and kind of `Kind`, `v1/Kind` or `group/version/Kind`."""
    api_version, _, kind = text.rpartition("/")
    return api_version or _API_VERSIONS.get(kind, "v1"), kind


def is_secret(body: Object) -> bool:
    """Whether the object is a Secret of the core group."""
    return body.get("kind") == "Secret" and body.get("apiVersion") == "v1"


def holds_data(body: Object) -> bool:
    """Whether the object is a Secret or a ConfigMap."""
    return body.get("apiVersion") == "v1" and body.get("kind") in DATA_FIELDS


def as_stored(body: Object, namespace: str = "") -> Object:
    """Return the object with its namespace. A Secret also gets a type, and its stringData is folded into data."""
    metadata = body.get("metadata") or {}
    if namespace and not metadata.get("namespace") and not is_cluster_scoped(str(body.get("kind"))):
        body = body | {"metadata": metadata | {"namespace": namespace}}
    if not is_secret(body):
        return body
    plain, data = body.get("stringData"), body.get("data") or {}
    if isinstance(plain, dict) and isinstance(data, dict):
        # What is not a string stays, to be refused by whoever reads the data.
        encoded = {
            key: base64.b64encode(to_bytes(text)).decode() if isinstance(text, str) else text
            for key, text in plain.items()
        }
        body = {("data" if key == "stringData" else key): value for key, value in body.items()}
        body["data"] = data | encoded
    return body if body.get("type") else body | {"type": "Opaque"}


def as_written(body: Object, original: Object, namespace: str) -> Object:
    """Return `body` without the defaults that `as_stored` gave to `original`."""
    if is_secret(body) and not original.get("type") and body.get("type") == "Opaque":
        body = {key: value for key, value in body.items() if key != "type"}
    metadata = body.get("metadata") or {}
    if metadata.get("namespace") == namespace and not value_at(original, ("metadata", "namespace"), None):
        body = body | {"metadata": {key: value for key, value in metadata.items() if key != "namespace"}}
    return body


def check_written(before: Object, after: Any, policy_text: str) -> Object:
    """Return a rule's result as it would be stored. Raises RuleError if the API server would refuse or damage it.

    `before` is the object that was patched, and is empty for a generated one. A message names a new key only if
    `policy_text` spells it out.
    """
    if not isinstance(after, dict) or not isinstance(after.get("metadata") or {}, dict):
        raise RuleError("the result is not a Kubernetes object")
    if before and any(before.get(name) != after.get(name) for name in ("apiVersion", "kind")):
        raise RuleError("a patch cannot change apiVersion or kind")
    for name in ("name", "namespace"):
        old, new = (value_at(body, ("metadata", name), None) for body in (before, after))
        if new != old and not (new and isinstance(new, str)):
            raise RuleError(f"metadata.{name} would be missing, or not a string")
    after = as_stored(after)
    kind = after.get("kind", "") if after.get("apiVersion") == "v1" else ""
    sections: list[NamedPath] = [("metadata", "labels"), ("metadata", "annotations")]
    for section in sections + [(name,) for name in DATA_FIELDS.get(kind, ())]:
        old, new = value_at(before, section, None), value_at(after, section, None)
        if new is None or new is old:
            continue
        if not isinstance(new, dict):
            raise RuleError(f"{field_name(section)} would not be a mapping")
        for key, text in new.items():
            existed = isinstance(old, dict) and key in old
            is_unchanged = existed and old[key] == text
            if not is_unchanged and (problem := _entry_problem(kind, section, key, text)):
                # A key that a variable made may be a value.
                name = field_name((*section, key if existed or key in policy_text else "?"))
                raise RuleError(f"{name} {problem}")
    for name, part in after.items():
        if part is not before.get(name) and any(runes(text) != text for _, text, _ in strings(part)):
            raise RuleError("text in the result would hold bytes that are not UTF-8; wrap them in base64_encode()")
    return dict(after)


def _entry_problem(kind: str, section: NamedPath, key: str, text: Any) -> str | None:
    if not isinstance(text, str):
        return "would not be a string; quote it, or wrap the expression in to_string()"
    if len(section) == 1 and not is_key(key):
        return "would not be a valid key: use up to 253 letters, digits, '-', '_' and '.'"
    if is_base64_field(kind, section[0]):
        try:
            decode_base64(text)
        except ValueError:
            return "would not be valid base64; wrap the expression in base64_encode()"
    return None
