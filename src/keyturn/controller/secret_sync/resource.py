"""The custom resource. deploy/chart/crds/secretsync.yaml is its schema, and fills in the defaults."""

from dataclasses import dataclass, field
from functools import cached_property

from keyturn.go.durations import parse_seconds
from keyturn.kube.metadata import annotations
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref, ref_of
from keyturn.kube.resources import SECRET
from keyturn.kube.well_known import FORCE_SYNC


@dataclass
class SecretSync:
    body: Object = field(repr=False)

    @cached_property
    def ref(self) -> Ref:
        return ref_of(self.body)

    @property
    def secret(self) -> Ref:
        """With the same name, no two can claim one Secret."""
        return SECRET.ref(self.ref.namespace, self.ref.name)

    @property
    def uid(self) -> str:
        return str(self.body["metadata"]["uid"])

    @property
    def generation(self) -> int:
        return int(self.body["metadata"]["generation"])

    @property
    def request(self) -> tuple[str, int, str]:
        """When this changes, the store is read without waiting for the interval."""
        return self.uid, self.generation, annotations(self.body).get(FORCE_SYNC, "")

    @property
    def spec(self) -> Object:
        return dict(self.body["spec"])

    @property
    def interval(self) -> float:
        return parse_seconds(self.spec["interval"]) or 60

    @property
    def lease_keys(self) -> dict[str, str]:
        """The keys that a dynamic credential fills, and its field for each that is not made by a template."""
        if not (dynamic := self.spec.get("dynamic")):
            return {}
        fields = {dynamic["usernameKey"]: "username", dynamic["passwordKey"]: "password"}
        return fields | dict.fromkeys(self.lease_templates, "")

    @property
    def lease_templates(self) -> dict[str, str]:
        return dict(self.spec.get("dynamic", {}).get("templates") or {})

    @property
    def allows_downtime(self) -> bool:
        return bool(self.spec.get("dynamic", {}).get("allowDowntime"))

    @property
    def status(self) -> Object:
        return self.body.get("status") or {}
