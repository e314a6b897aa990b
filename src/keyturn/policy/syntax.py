"""Reading a policy or a test file field by field, with errors that name the line."""

from dataclasses import dataclass, field
from typing import Any

from keyturn.errors import InputError, Location, did_you_mean
from keyturn.kube.fields import field_name
from keyturn.kube.objects import FieldPath
from keyturn.manifests.document import Document

_UNSUPPORTED = {
    **dict.fromkeys(("cel", "celPreconditions", "matchConditions"), "CEL"),
    **dict.fromkeys(("verifyImages", "imageExtractors"), "image verification"),
    **dict.fromkeys(("service", "imageRegistry"), "a call to another service"),
    "manifests": "manifest verification",
    "podSecurity": "the Pod Security Standards subrule",
    "assert": "an assertion tree",
    "globalReference": "the global context",
    "exceptions": "PolicyException",
}
# Policies write `|| ""` for a default. That names a variable with no name, and Kyverno takes it for null.
_BUILT_IN = ("request", "serviceAccountName", "serviceAccountNamespace", "images", "@", "")


@dataclass(slots=True)
class RuleFacts:
    """What compiling one rule found out about it."""

    names: set[str] = field(default_factory=lambda: set(_BUILT_IN))
    used: dict[str, "PolicyNode"] = field(default_factory=dict)
    has_variables: bool = False
    has_json_patch: bool = False
    reads_cluster: bool = False
    reads_roles: bool = False
    reads_controller: bool = False
    reads_clock: bool = False
    is_random: bool = False

    def check_names(self) -> None:
        for name, node in self.used.items():
            if name not in self.names:
                raise node.error(f"there is no variable {name}{did_you_mean(name, self.names)}")


@dataclass(frozen=True, slots=True)
class PolicyNode:
    """A field, which is false if it is absent or null."""

    value: Any
    document: Document
    path: FieldPath = ()
    facts: RuleFacts = field(default_factory=RuleFacts)

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "PolicyNode":
        return PolicyNode(self.mapping().get(key), self.document, (*self.path, key), self.facts)

    @property
    def location(self) -> Location:
        return self.document.locate(*self.path)

    def apart(self) -> "PolicyNode":
        """The same field with facts of its own."""
        return PolicyNode(self.value, self.document, self.path)

    def holding(self, value: Any) -> "PolicyNode":
        return PolicyNode(value, self.document, self.path, self.facts)

    def error(self, problem: str) -> InputError:
        name = field_name(self.path[-1:] if self.path and isinstance(self.path[-1], str) else self.path[-2:])
        return InputError(f"{name}: {problem}" if name not in ("", "?") else problem, self.location)

    def mapping(self) -> dict[str, Any]:
        if not isinstance(self.value, dict | None):
            raise self.error("expected a mapping")
        return self.value or {}

    def allow(self, *names: str) -> "PolicyNode":
        for name, value in self.mapping().items():
            if name in names or (name in _UNSUPPORTED and not value):
                continue
            if name in _UNSUPPORTED:
                raise self[name].error(f"{_UNSUPPORTED[name]} is not supported")
            raise self[name].error(f"this field is unknown or not supported{did_you_mean(name, names)}")
        return self

    def one_of(self, *names: str, default: str | None = None) -> str:
        given = [name for name in names if self[name]] or ([default] if default else [])
        if len(given) != 1:
            raise self.error(f"give exactly one of {', '.join(names)}")
        return given[0]

    def items(self) -> list["PolicyNode"]:
        if not isinstance(self.value, list | None):
            raise self.error("expected a list")
        return [
            PolicyNode(item, self.document, (*self.path, at), self.facts) for at, item in enumerate(self.value or ())
        ]

    def text(self, default: str | None = None) -> str:
        if self.value in (None, "") and default is not None:
            return default
        if not isinstance(self.value, str) or not self.value:
            raise self.error("this is required" if self.value in (None, "") else "expected a string; quote it")
        return self.value

    def texts(self) -> list[str]:
        return [item.text() for item in self.items()]

    def flag(self, default: bool) -> bool:
        if not isinstance(self.value, bool | None):
            raise self.error("expected true or false")
        return default if self.value is None else self.value

    def choice(self, *choices: str, default: str | None = None) -> str:
        """In any letter case."""
        text = self.text(default)
        for choice in (*choices, default):
            if choice is not None and choice.lower() == text.lower():
                return choice
        raise self.error(f"expected one of {', '.join(choices)}")
