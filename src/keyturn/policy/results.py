"""What policies decided, as data for a command, the webhook or the controller to report. No text here holds a value."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from keyturn.errors import KeyturnError, Location
from keyturn.kube.fields import object_name
from keyturn.kube.objects import Object


class RuleError(KeyturnError):
    """A rule cannot be evaluated for this object. The message may quote the policy, and never quotes data."""


class RuleStatus(StrEnum):
    """How a rule came out, in Kyverno's words."""

    PASS = "pass"
    FAIL = "fail"
    ERROR = "error"
    SKIP = "skip"


class ObjectId(NamedTuple):
    """Names one object. Unlike `kube.refs.Ref` it has the API version, which look-ups need and a lineage stores."""

    api_version: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, body: Object) -> "ObjectId":
        """Return the identity of an object. One that has no name yet goes by its `generateName`."""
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
    """The results of the rules that matched a request."""

    results: list[RuleResult] = field(default_factory=list, kw_only=True)

    @property
    def denials(self) -> list[RuleResult]:
        """The results that refuse the request."""
        return [result for result in self.results if result.denies]

    @property
    def warnings(self) -> list[RuleResult]:
        """The failures and errors that do not refuse the request."""
        return [each for each in self.results if each.status in (RuleStatus.FAIL, RuleStatus.ERROR) and not each.denies]


@dataclass(slots=True)
class PolicyReview(RuleResults):
    """The answer to a request at admission: the results, and the object as the mutate rules left it."""

    # The very object of the request if no rule changed it. Otherwise a new one that shares what is unchanged.
    object: Object | None = field(repr=False)
