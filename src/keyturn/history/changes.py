"""The last change of a key: when it happened, and how far its delivery has come.

Times are seconds on the API server's clock. They come as a range, because the server reports only whole seconds and
because a change that Keyturn did not make is seen only some time afterwards.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

import msgspec

from keyturn.kube.refs import Ref


class PastValue(msgspec.Struct, frozen=True):
    """An earlier value of a key, and the time for which the key had it. The names of the fields are stored."""

    fingerprint: str
    # The key took the value between these two times, at this resourceVersion.
    after: float
    before: float
    version: int
    # It still had the value at this time.
    until: float

    @property
    def beginning(self) -> "Change":
        """The change that gave the key this value."""
        return Change(self.after, self.before, self.version)


@dataclass(frozen=True, slots=True)
class Change:
    """A key took its present value, or was removed, between `earliest` and `latest`."""

    earliest: float
    latest: float
    # The object has had the value from this resourceVersion on. It is 0 if the object always has had it.
    version: int
    # Keyturn wrote the value. If another manager owns the key now, the key has been written again since.
    written: bool = False
    # The delivery of the change has begun and has not ended.
    pending: bool = False
    # The value that the change replaced. It is kept while the change is pending, so that a rollback is recognised.
    replaced: PastValue | None = None
    # Set if the change is a rollback: the earlier time at which the key had this value. Containers that started then
    # hold it still.
    restored: PastValue | None = None
    # The user told the command whom to restart, so the controller leaves the delivery to commands.
    manual: bool = False
    # The object existed before the change, and lacked the key.
    added: bool = False

    @property
    def is_planned(self) -> bool:
        """Whether the change is only part of a plan, and has not been written."""
        return math.isinf(self.earliest)

    def after(self, last: "Change", old_fingerprint: str, new_fingerprint: str) -> "Change":
        """Return this change as the one that follows `last`, with what is needed to recognise a rollback."""
        replaced = PastValue(old_fingerprint, last.earliest, math.ceil(last.latest), last.version, self.earliest)
        restored = last.replaced if last.replaced and last.replaced.fingerprint == new_fingerprint else None
        return replace(self, replaced=replaced if self.pending else None, restored=restored)


class ChangeId(NamedTuple):
    """Identifies one change of one object. The flags of a `Change` move on with its delivery, and these do not."""

    object: Ref
    version: int
    earliest: float

    @classmethod
    def of(cls, ref: Ref, change: Change) -> Self:
        """Return the identity of a change to the object `ref`."""
        return cls(ref, change.version, change.earliest)


# The change that a plan is yet to write. It is later than the start of anything that runs.
PLANNED = Change(math.inf, math.inf, 2**63, written=True, pending=True)
# The last change of each key, for each object.
Histories: TypeAlias = Mapping[Ref, Mapping[str, Change]]
