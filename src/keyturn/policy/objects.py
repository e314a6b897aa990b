"""Objects as the API server shows them to a webhook, so that offline results are the same."""

import base64
import re
from typing import Any

from keyturn.go.encoding import runes, to_bytes
from keyturn.kube.data import DATA_FIELDS, decode_base64, is_base64_field, is_key
from keyturn.kube.fields import field_name, strings
from keyturn.kube.objects import Object
from keyturn.policy.diff import NamedPath, value_at
from keyturn.policy.results import RuleError

_POD_OWNERS = ("Deployment", "DaemonSet", "StatefulSet", "ReplicaSet", "ReplicationController", "Job")
POD_TEMPLATES: dict[str, NamedPath] = {
    **dict.fromkeys(_POD_OWNERS, ("spec", "template")),
    "CronJob": ("spec", "jobTemplate", "spec", "template"),
}
_API_VERSIONS = {
    **dict.fromkeys(("Deployment", "DaemonSet", "StatefulSet", "ReplicaSet"), "apps/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
    **dict.fromkeys(("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"), "rbac.authorization.k8s.io/v1"),
    **dict.fromkeys(("NetworkPolicy", "Ingress"), "networking.k8s.io/v1"),
}
_CLUSTER_SCOPED = re.compile(
    r"Cluster\w+|Namespace|Node|PersistentVolume|CustomResourceDefinition|APIService|CSI(?:Driver|Node)|FlowSchema"
    r"|(?:Storage|Priority|Runtime|Ingress|Device|Gateway|VolumeAttributes|VolumeSnapshot)Class|VolumeAttachment"
    r"|(?:Mutating|Validating)(?:WebhookConfiguration|AdmissionPolicy(?:Binding)?)|CertificateSigningRequest"
    r"|PriorityLevelConfiguration|ServiceCIDR|IPAddress"
)


def is_cluster_scoped(kind: str) -> bool:
    return _CLUSTER_SCOPED.fullmatch(kind) is not None


def plural(kind: str) -> str:
    name = kind.lower()
    if name == "endpoints":
        return name
    return re.sub(r"(?<![aeiou])y$", "ie", name) + ("es" if name.endswith(("s", "x", "ch")) else "s")


def parse_kind(text: str) -> tuple[str, str]:
    """The apiVersion and kind of `Kind`, `v1/Kind` or `group/version/Kind`."""
    api_version, _, kind = text.rpartition("/")
    return api_version or _API_VERSIONS.get(kind, "v1"), kind


def is_secret(body: Object) -> bool:
    return body.get("kind") == "Secret" and body.get("apiVersion") == "v1"


def as_stored(body: Object, namespace: str = "") -> Object:
    """With its namespace, and for a Secret with a type and with stringData folded into data."""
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
    """Without the defaults that `as_stored` gave to `original`."""
    if is_secret(body) and not original.get("type") and body.get("type") == "Opaque":
        body = {key: value for key, value in body.items() if key != "type"}
    metadata = body.get("metadata") or {}
    if metadata.get("namespace") == namespace and not value_at(original, ("metadata", "namespace"), None):
        body = body | {"metadata": {key: value for key, value in metadata.items() if key != "namespace"}}
    return body


def check_written(before: Object, after: Any, policy_text: str) -> Object:
    """`after` as it would be stored. Raises for a change that the API server would refuse, or damage."""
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
            known = isinstance(old, dict) and key in old
            if not (known and old[key] == text) and (problem := _fault(kind, section, key, text)):
                # A key that a variable made may be a value.
                name = field_name((*section, key if known or key in policy_text else "?"))
                raise RuleError(f"{name} {problem}")
    for name, part in after.items():
        if part is not before.get(name) and any(runes(text) != text for _, text, _ in strings(part)):
            raise RuleError("text in the result would hold bytes that are not UTF-8; wrap them in base64_encode()")
    return dict(after)


def _fault(kind: str, section: NamedPath, key: str, text: Any) -> str | None:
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
