"""Reading an AdmissionReview, running the policies on it, and writing the answer and the log entry."""

import base64
import logging
from typing import Any, Literal, TypeAlias

import msgspec

from keyturn.errors import InputError
from keyturn.policy.engine import mutate, validate
from keyturn.policy.lookups import Cluster
from keyturn.policy.request import PolicyRequest
from keyturn.policy.results import ObjectId, RuleResult
from keyturn.policy.rules import Policies
from keyturn.webhook.patches import json_patch

Endpoint: TypeAlias = Literal["mutate", "validate"]
_VERSION = "admission.k8s.io/v1"
_RESULTS_SHOWN = 20
_NO_POLICIES = Policies(())
log = logging.getLogger(__name__)


class AdmissionRequest(msgspec.Struct, rename="camel"):
    """The fields of an AdmissionRequest that rules can see."""

    uid: str
    operation: Literal["CREATE", "UPDATE", "DELETE", "CONNECT"]
    namespace: str = ""
    sub_resource: str = ""
    user_info: dict[str, Any] = {}
    object: dict[str, Any] | None = None
    old_object: dict[str, Any] | None = None
    dry_run: bool | None = None

    def __repr__(self) -> str:
        return f"<admission request {self.uid}>"

    @property
    def subject(self) -> dict[str, Any]:
        """The object that the request is about. For a deletion, that is the old one."""
        return self.object or self.old_object or {}


class _Review(msgspec.Struct, rename="camel"):
    api_version: Literal["admission.k8s.io/v1"]
    kind: Literal["AdmissionReview"]
    request: AdmissionRequest


class AdmissionResponse(msgspec.Struct):
    """The encoded answer to one review, and what the metrics need to know about it."""

    body: bytes
    outcome: Literal["allowed", "patched", "denied"]
    results: list[RuleResult]


_DECODER = msgspec.json.Decoder(_Review)


def read_review(body: bytes) -> AdmissionRequest:
    """Return the request of an AdmissionReview. Raises InputError, which quotes nothing, for any other body."""
    try:
        return _DECODER.decode(body).request
    except (ValueError, msgspec.DecodeError, RecursionError):
        # The decoder's text quotes what it found.
        raise InputError(f"the body is not an AdmissionReview of {_VERSION} with a request") from None


def answer(
    stage: Endpoint, admission: AdmissionRequest, policies: Policies, cluster: Cluster | None
) -> AdmissionResponse:
    """Run the rules of one stage, log the outcome and return the answer. This blocks while rules read the cluster."""
    request = PolicyRequest(
        admission.operation,
        admission.object,
        admission.old_object,
        admission.namespace,
        admission.user_info,
        dry_run=bool(admission.dry_run),
    )
    # In Kyverno a rule on Pods is not about pods/status, though the object there is a Pod too.
    applies = not admission.sub_resource or admission.sub_resource == "ephemeralcontainers"
    judge = mutate if stage == "mutate" else validate
    review = judge(policies if applies else _NO_POLICIES, request, cluster)
    denials, warnings = review.denials, review.warnings
    response: dict[str, Any] = {"uid": admission.uid, "allowed": not denials}
    result = AdmissionResponse(b"", "allowed", review.results)
    if warnings:
        response["warnings"] = _lines(warnings)
    if denials:
        result.outcome = "denied"
        response["status"] = {"code": 403, "reason": "Forbidden", "message": _denial(denials)}
    elif patch := list(json_patch(admission.object, review.object)):
        result.outcome = "patched"
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(patch)).decode()}
    result.body = msgspec.json.encode({"apiVersion": _VERSION, "kind": "AdmissionReview", "response": response})
    _log(stage, admission, result)
    return result


def _lines(results: list[RuleResult]) -> list[str]:
    """Return one plain line for each result.

    The API server drops a warning with a line break or a control character.
    """
    texts = [f"policy {each.policy}, rule {each.rule}: {each.message or each.status}" for each in results]
    lines = [" ".join("".join(c if c.isprintable() else " " for c in text).split()) for text in texts]
    rest = len(lines) - _RESULTS_SHOWN
    return [*lines[:_RESULTS_SHOWN], f"and {rest} more"] if rest > 1 else lines


def _denial(results: list[RuleResult]) -> str:
    """Return the message that kubectl prints after `denied the request: `."""
    subject, lines = results[0].object, _lines(results)
    return f"{subject}: {lines[0]}" if len(lines) == 1 else "\n  ".join([f"{subject}:", *lines])


def _log(stage: Endpoint, admission: AdmissionRequest, result: AdmissionResponse) -> None:
    is_notable = result.outcome != "allowed" or any(each.status in ("fail", "error") for each in result.results)
    level = logging.INFO if is_notable else logging.DEBUG
    if log.isEnabledFor(level):
        _, kind, namespace, name = ObjectId.of(admission.subject)
        fields = {
            "stage": stage,
            "uid": admission.uid,
            "operation": admission.operation,
            "kind": kind,
            "namespace": namespace or admission.namespace,
            "name": name,
            "user": admission.user_info.get("username"),
            "dry_run": bool(admission.dry_run),
            "rules": [
                {"policy": each.policy, "rule": each.rule, "result": each.status, "message": each.message}
                for each in result.results
            ],
        }
        log.log(level, result.outcome, extra={"fields": fields})
