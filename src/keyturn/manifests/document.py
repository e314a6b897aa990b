"""One Kubernetes object from an input, and where it came from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from keyturn.errors import Location
from keyturn.kube.objects import FieldPath, Object
from keyturn.values import Value

if TYPE_CHECKING:
    from keyturn.manifests.stream import Source


class Varying(NamedTuple):
    """A key that a chart renders differently each time."""

    cause: Literal["random", "salt", "clock"]
    # Where only a part varies: the new content, with that part from what the cluster holds if it will do.
    merged: Callable[[Sequence[Value]], Value] | None = None
    # Random keys with one of these in common must come from the same render.
    ties: frozenset[object] = frozenset()


@dataclass(slots=True)
class Document:
    """`body` may hold values, so it stays out of the repr."""

    body: Object = field(repr=False)
    location: Location
    # Lines of fields are wanted only for messages, so they are found on demand.
    line_of: Callable[[FieldPath], int | None] | None = field(default=None, repr=False)
    # The inventory's `state: absent`: the object is to be deleted.
    absent: bool = False
    # The text that it was read from, and its place there if it is an item of a List. An inventory's have none.
    source: "Source | None" = field(default=None, repr=False)
    prefix: FieldPath = ()
    varying: Mapping[str, Varying] = field(default_factory=dict, repr=False)

    def locate(self, *path: str | int) -> Location:
        """Where a field is written, or its nearest parent if it is not."""
        line = self.line_of(path) if self.line_of else None
        return Location(self.location.file, line or self.location.line)
