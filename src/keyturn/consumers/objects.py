"""What is known of the Secrets and ConfigMaps that containers read."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from keyturn.kube.data import Contents
from keyturn.kube.objects import FieldPath
from keyturn.kube.refs import Ref

# What each object holds, or None if it is known not to exist. Nothing is known of an object that is left out.
Catalog: TypeAlias = Mapping[Ref, Contents | None]


class Unlisted(NamedTuple):
    """A container takes every key of this object, and not all of its keys are known."""

    object: Ref
    # "envFrom", "mount" or "subPath".
    via: str
    # The variables' prefix, or the path that is mounted.
    place: str
    field: FieldPath
    optional: bool
