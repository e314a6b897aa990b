"""The API server's refusals, typed by what the caller can do about them.

The server's own messages can quote what was sent, in any encoding, so they are never passed on. Each error is worded
here, from the call, the status and the few parts of the answer that cannot hold a value.
"""

import re
from http import HTTPStatus

from keyturn.cluster.redaction import is_address_hidden
from keyturn.errors import ServiceError
from keyturn.kube.objects import Object
from keyturn.kube.resources import Permission

# How the server's message introduces each kind of admission control, and what Keyturn calls it.
_ADMISSION_CONTROLS = {
    "admission webhook": "admission webhook",
    "failed calling webhook": "unreachable webhook",
    "ValidatingAdmissionPolicy": "ValidatingAdmissionPolicy",
    "exceeded quota:": "quota",
}
_ADMISSION = re.compile(rf"""(?P<control>{"|".join(_ADMISSION_CONTROLS)}) ["']?(?P<name>[-\w.]{{1,253}})""")
_RBAC = re.compile(r'is forbidden: User ".*" cannot \w+ resource')
# A field's path up to its first index or map key, which could be a value.
_FIELD = re.compile(r"[a-zA-Z.]{1,60}")


class ApiError(ServiceError):
    """The server answered, and refused. `status` is the HTTP status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_final(self) -> bool:
        """Whether the call surely had no effect. Other calls are tried again, and any try may have landed."""
        return self.status < HTTPStatus.INTERNAL_SERVER_ERROR and self.status != HTTPStatus.TOO_MANY_REQUESTS


class Unauthorized(ApiError):
    """The server does not know who is calling."""

    def __init__(self) -> None:
        super().__init__("the API server does not accept the credentials of this context", HTTPStatus.UNAUTHORIZED)


class Forbidden(ApiError):
    """The server, or a gateway before it, forbids the call, and names no admission control as the cause."""


class Denied(Forbidden):
    """The user lacks a permission, which the message names."""

    def __init__(self, permission: Permission) -> None:
        super().__init__(f"missing permission: {_describe(permission)}", HTTPStatus.FORBIDDEN)


class NotFound(ApiError):
    """The object, its namespace or its kind does not exist."""


class Conflict(ApiError):
    """The object changed after it was read, or one that was to be created exists."""


class NamespaceTerminating(ApiError):
    """Nothing can be created, as the namespace is being deleted."""


class BudgetExhausted(ApiError):
    """A disruption budget allows no eviction just now."""


def refusal(call: Permission, status: int, answer: Object) -> ApiError:
    """Return the error for a refused call. `answer` is the server's Status object, or empty if it sent none."""
    message = str(answer.get("message", ""))
    causes = (answer.get("details") or {}).get("causes") or ()
    reasons = {cause.get("reason") for cause in causes}
    failed = f"cannot {_describe(call)}"
    if status == HTTPStatus.UNAUTHORIZED:
        return Unauthorized()
    if admission := _ADMISSION.search(message):
        control = f"{_ADMISSION_CONTROLS[admission['control']]} {admission['name']}"
        return ApiError(f"{failed}: refused by {control}, whose message is withheld", status)
    if "NamespaceTerminating" in reasons:
        return NamespaceTerminating(f"{failed}: the namespace is being deleted", status)
    if "DisruptionBudget" in reasons:
        return BudgetExhausted(f"{failed}: a disruption budget does not allow it", status)
    # Reads pass no admission control, so only a missing permission can forbid one.
    if status == HTTPStatus.FORBIDDEN and (_RBAC.search(message) or call.verb in ("get", "list")):
        return Denied(call)
    if status == HTTPStatus.NOT_FOUND:
        return NotFound(f"{failed}: not found", status)
    if status == HTTPStatus.CONFLICT:
        return Conflict(f"{failed}: something else changed it meanwhile", status)
    fields = sorted({match[0] for cause in causes if (match := _FIELD.match(cause.get("field") or ""))})
    about = f" about {', '.join(fields)}" if fields else ""
    phrase = next((known.phrase for known in HTTPStatus if known == status), "")
    kind = Forbidden if status == HTTPStatus.FORBIDDEN else ApiError
    return kind(f"{failed}: the API server answered {status} {phrase}{about}", status)


def _describe(call: Permission) -> str:
    if is_address_hidden():
        return f"{call.verb} {call.resource or 'the list of kinds'} for a policy's look-up"
    return str(call)
