"""The API server's refusals. Its messages can quote what was sent, in any form, so they are never passed on."""

import re
from http import HTTPStatus

from keyturn.errors import ServiceError
from keyturn.kube.objects import Object
from keyturn.kube.resources import Permission

_ADMISSION = re.compile(
    r"""(admission webhook|failed calling webhook|ValidatingAdmissionPolicy|exceeded quota:) ["']?([-\w.]{1,253})"""
)
_RBAC = re.compile(r'is forbidden: User ".*" cannot \w+ resource')
_FIELD = re.compile(r"[a-zA-Z.]{1,60}")


class ApiError(ServiceError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_final(self) -> bool:
        """Whether the server refused for good. From 429 up a call is tried again, and any try may have landed."""
        return self.status < HTTPStatus.TOO_MANY_REQUESTS


class Denied(ApiError):
    def __init__(self, permission: Permission) -> None:
        super().__init__(f"missing permission: {permission}", HTTPStatus.FORBIDDEN)


class NotFound(ApiError):
    pass


class Conflict(ApiError):
    """The object changed after it was read."""


class BudgetExhausted(ApiError):
    """A disruption budget allows no eviction just now."""


def refusal(call: Permission, status: int, answer: Object) -> ApiError:
    message = str(answer.get("message", ""))
    causes = (answer.get("details") or {}).get("causes") or ()
    reasons = {cause.get("reason") for cause in causes}
    failed = f"cannot {call}"
    if admission := _ADMISSION.search(message):
        refuser = {"exceeded quota:": "quota", "failed calling webhook": "unreachable webhook"}.get(
            admission[1], admission[1]
        )
        return ApiError(f"{failed}: refused by {refuser} {admission[2]}, whose message is withheld", status)
    if status == HTTPStatus.UNAUTHORIZED:
        return ApiError("the API server does not accept the credentials of this context", status)
    if "NamespaceTerminating" in reasons:
        return ApiError(f"{failed}: the namespace is being deleted", status)
    if "DisruptionBudget" in reasons:
        return BudgetExhausted(f"{failed}: a disruption budget does not allow it", status)
    if status == HTTPStatus.FORBIDDEN and (_RBAC.search(message) or call.verb in ("get", "list")):
        return Denied(call)
    if status == HTTPStatus.NOT_FOUND:
        return NotFound(f"{failed}: not found", status)
    if status == HTTPStatus.CONFLICT:
        return Conflict(f"{failed}: something else changed it meanwhile", status)
    fields = sorted({match[0] for cause in causes if (match := _FIELD.match(cause.get("field") or ""))})
    about = f" about {', '.join(fields)}" if fields else ""
    phrase = next((known.phrase for known in HTTPStatus if known == status), "")
    return ApiError(f"{failed}: the API server answered {status} {phrase}{about}", status)
