"""What is known of the Secrets and ConfigMaps that containers read, and the faults that follow for a container."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, TypeAlias

from keyturn.kube.data import Contents
from keyturn.kube.objects import FieldPath
from keyturn.kube.refs import Ref

# What each object holds, or None if it is known not to exist. Nothing is known of an object that is left out.
Catalog: TypeAlias = Mapping[Ref, Contents | None]


class Unlisted(NamedTuple):
    """An object of which a container takes every key, while not all of its keys are known."""

    object: Ref
    # "envFrom", "mount" or "subPath".
    via: str
    # The variables' prefix, or the path that is mounted.
    place: str
    field: FieldPath
    optional: bool


class FaultKind(StrEnum):
    """The kinds of fault. Each value is the name of the rule under which `check` reports the fault."""

    MISSING_OBJECT = "missing-object"
    MISSING_KEY = "missing-key"
    SUBPATH_MISSING = "subpath-missing"
    UNUSABLE_ENV_VALUE = "unusable-env-value"
    # The kubelet cannot write the volume, or the runtime cannot mount it there.
    UNMOUNTABLE = "unmountable"


@dataclass(frozen=True, slots=True)
class Fault:
    """Something that goes wrong for a container when it next starts. In `message`, "it" is the container."""

    rule: FaultKind
    object: Ref
    key: str | None
    # Within the Pod's spec.
    field: FieldPath
    message: str

    @property
    def stops_start(self) -> bool:
        """Whether the container cannot start at all, as opposed to starting without a file."""
        return self.rule is not FaultKind.SUBPATH_MISSING


def missing_object(ref: Ref, field: FieldPath) -> Fault:
    """Return the fault of a container that requires an object which does not exist."""
    return Fault(FaultKind.MISSING_OBJECT, ref, None, field, f"it requires {ref}, which does not exist")


def missing_key(ref: Ref, key: str, field: FieldPath) -> Fault:
    """Return the fault of a container that requires a key which its object does not have."""
    return Fault(FaultKind.MISSING_KEY, ref, key, field, f"it requires key {key} of {ref}, which has no such key")
