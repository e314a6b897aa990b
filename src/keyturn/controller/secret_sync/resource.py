"""Reading a SecretSync. deploy/chart/crds/secretsync.yaml is its schema, and the API server fills in the defaults."""

from dataclasses import dataclass, field
from functools import cached_property

from keyturn.go import parse_seconds
from keyturn.kube.metadata import annotations
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref, ref_of
from keyturn.kube.resources import SECRET, SECRET_SYNC
from keyturn.kube.well_known import FORCE_SYNC, SYNCED_BY


@dataclass
class SecretSync:
    """One version of a SecretSync, as the API server sent it."""

    body: Object = field(repr=False)

    @cached_property
    def ref(self) -> Ref:
        """The reference to the SecretSync itself."""
        return ref_of(self.body)

    @property
    def secret(self) -> Ref:
        """The Secret that it keeps. That has the same name, so no two SecretSyncs can claim one Secret."""
        return SECRET.ref(self.ref.namespace, self.ref.name)

    @property
    def secret_annotations(self) -> dict[str, str]:
        """The annotations that mark the Secret as kept by this SecretSync."""
        return {SYNCED_BY: f"{self.ref.namespace}/{self.ref.name}"}

    @property
    def owner_reference(self) -> Object:
        """The entry of `ownerReferences` that has Kubernetes delete an object together with this SecretSync."""
        return {"apiVersion": SECRET_SYNC.api_version, "kind": SECRET_SYNC.kind, "name": self.ref.name, "uid": self.uid}

    @property
    def uid(self) -> str:
        """The identity that tells this SecretSync from an earlier one of the same name."""
        return str(self.body["metadata"]["uid"])

    @property
    def version(self) -> int:
        """The resourceVersion, which grows with every write."""
        return int(self.body["metadata"]["resourceVersion"])

    @property
    def generation(self) -> int:
        """The number that grows with every change of the spec."""
        return int(self.body["metadata"]["generation"])

    @property
    def request(self) -> tuple[str, int, str]:
        """What identifies the user's latest wish. When it changes, the store is read without waiting."""
        return self.uid, self.generation, annotations(self.body).get(FORCE_SYNC, "")

    @property
    def spec(self) -> Object:
        """The spec, with its defaults."""
        return dict(self.body["spec"])

    @property
    def status(self) -> Object:
        """The status, or an empty mapping."""
        return self.body.get("status") or {}

    @property
    def interval(self) -> float:
        """The seconds between two reads of the store."""
        return parse_seconds(self.spec["interval"]) or 60

    @property
    def dynamic(self) -> Object:
        """`spec.dynamic`, or an empty mapping if the SecretSync has no dynamic credential."""
        return self.spec.get("dynamic") or {}

    @property
    def lease_path(self) -> str:
        """The Vault path that issues the dynamic credential."""
        return str(self.dynamic["path"]).strip("/")

    @property
    def lease_keys(self) -> dict[str, str]:
        """The keys that the dynamic credential fills, each with its field. A key that a template fills has none."""
        if not self.dynamic:
            return {}
        fields = {self.dynamic["usernameKey"]: "username", self.dynamic["passwordKey"]: "password"}
        return fields | dict.fromkeys(self.lease_templates, "")

    @property
    def lease_templates(self) -> dict[str, str]:
        """The texts, by key, that are made of the dynamic credential's fields."""
        return dict(self.dynamic.get("templates") or {})

    @property
    def rotate_at(self) -> float:
        """The share of a dynamic credential's life after which it is rotated."""
        return int(self.dynamic["rotateAtPercent"]) / 100

    @property
    def allows_downtime(self) -> bool:
        """Whether a rotation may take down any consumer, and not only those that have opted in."""
        return bool(self.dynamic.get("allowDowntime"))


def in_spec_terms(message: str) -> str:
    """Return a message that was written for a command, with the spec's field in place of the command's flag."""
    return message.replace("--adopt", "spec.adopt")
