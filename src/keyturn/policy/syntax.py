"""Reading a policy or a test file field by field, so that each error names its file and line."""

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
    """What compiling one rule finds out about it. Each part of the rule adds what it knows."""

    # The variables that the rule defines, and those that it reads, each with the first field that reads it.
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
        """Raise InputError if the rule reads a variable that nothing defines."""
        for name, node in self.used.items():
            if name not in self.names:
                raise node.error(f"there is no variable {name}{did_you_mean(name, self.names)}")


@dataclass(frozen=True, slots=True)
class PolicyNode:
    """One field of a document, which is false if it is absent or null.

    The methods that read the field raise InputError if it is of the wrong type.
    """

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
        """The file and line of the field."""
        return self.document.locate(*self.path)

    def with_own_facts(self) -> "PolicyNode":
        """Return the same field with empty facts, to compile a new rule from."""
        return PolicyNode(self.value, self.document, self.path)

    def with_value(self, value: Any) -> "PolicyNode":
        """Return a field at the same place with another value."""
        return PolicyNode(value, self.document, self.path, self.facts)

    def error(self, problem: str) -> InputError:
        """Return an error that names the field and its line, for the caller to raise."""
        name = field_name(self.path[-1:] if self.path and isinstance(self.path[-1], str) else self.path[-2:])
        return InputError(f"{name}: {problem}" if name not in ("", "?") else problem, self.location)

    def mapping(self) -> dict[str, Any]:
        """Return the field as a mapping, which is empty if the field is absent."""
        if not isinstance(self.value, dict | None):
            raise self.error("expected a mapping")
        return self.value or {}

    def allow(self, *names: str) -> "PolicyNode":
        """Return the field unchanged, or raise InputError if it has a key that is not among `names`."""
        for name, value in self.mapping().items():
            if name in names or (name in _UNSUPPORTED and not value):
                continue
            if name in _UNSUPPORTED:
                raise self[name].error(f"{_UNSUPPORTED[name]} is not supported")
            raise self[name].error(f"this field is unknown or not supported{did_you_mean(name, names)}")
        return self

    def one_of(self, *names: str, default: str | None = None) -> str:
        """Return which of these keys the field has. There must be exactly one, or none and a `default`."""
        given = [name for name in names if self[name]] or ([default] if default else [])
        if len(given) != 1:
            raise self.error(f"give exactly one of {', '.join(names)}")
        return given[0]

    def items(self) -> list["PolicyNode"]:
        """Return the items of a list, or none if the field is absent."""
        if not isinstance(self.value, list | None):
            raise self.error("expected a list")
        return [
            PolicyNode(item, self.document, (*self.path, at), self.facts) for at, item in enumerate(self.value or ())
        ]

    def text(self, default: str | None = None) -> str:
        """Return the field as a string. Without a `default`, the field is required and may not be empty."""
        if self.value in (None, "") and default is not None:
            return default
        if not isinstance(self.value, str) or not self.value:
            raise self.error("this is required" if self.value in (None, "") else "expected a string; quote it")
        return self.value

    def texts(self) -> list[str]:
        """Return the field as a list of strings."""
        return [item.text() for item in self.items()]

    def flag(self, default: bool) -> bool:
        """Return the field as a boolean, or `default` if it is absent."""
        if not isinstance(self.value, bool | None):
            raise self.error("expected true or false")
        return default if self.value is None else self.value

    def choice(self, *choices: str, default: str | None = None) -> str:
        """Return the one of `choices` that the field spells, in any letter case."""
        text = self.text(default)
        for choice in (*choices, default):
            if choice is not None and choice.lower() == text.lower():
                return choice
        raise self.error(f"expected one of {', '.join(choices)}")
