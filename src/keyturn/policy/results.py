"""What policies decided. No text here holds a value."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from keyturn.errors import KeyturnError, Location
from keyturn.kube.fields import object_name
from keyturn.kube.objects import Object


class RuleError(KeyturnError):
    """A rule cannot be evaluated for this object. The text quotes the policy at most, never data."""


class RuleStatus(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    ERROR = "error"
    SKIP = "skip"


class ObjectId(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, body: Object) -> "ObjectId":
        metadata = body.get("metadata") or {}
        name = metadata.get("name") or metadata.get("generateName") or ""
        return cls(body.get("apiVersion") or "", body.get("kind") or "", metadata.get("namespace") or "", name)

    def __str__(self) -> str:
        name = object_name({"kind": self.kind, "metadata": {"name": self.name}})
        return f"{name} in {self.namespace}" if self.namespace else name


@dataclass(frozen=True, slots=True)
class RuleResult:
    """One rule's verdict on one object. A rule that does not match gives none."""

    # `namespace/name` for a Policy.
    policy: str
    rule: str
    # Where the rule is written.
    location: Location
    object: ObjectId
    status: RuleStatus
    message: str = ""
    # The request must be refused: an Enforce rule failed, or a rule broke under `failurePolicy: Fail`.
    denies: bool = False

    def __str__(self) -> str:
        return f"{self.object}: policy {self.policy}, rule {self.rule}: {self.message or self.status}"


@dataclass(slots=True)
class RuleResults:
    results: list[RuleResult] = field(default_factory=list, kw_only=True)

    @property
    def denials(self) -> list[RuleResult]:
        return [result for result in self.results if result.denies]

    @property
    def warnings(self) -> list[RuleResult]:
        """Failures and errors that do not refuse the request."""
        return [each for each in self.results if each.status in (RuleStatus.FAIL, RuleStatus.ERROR) and not each.denies]


@dataclass(slots=True)
class PolicyReview(RuleResults):
    # The very object of the request if no rule changed it. Otherwise a new one that shares what is unchanged.
    object: Object | None = field(repr=False)
