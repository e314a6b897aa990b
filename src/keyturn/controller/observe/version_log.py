"""The recent versions of every Secret and ConfigMap, as the watches announced them.

A watch of metadata announces each version, in order. With that list the tracker can read every one, and knows that it
has missed none.
"""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from keyturn.cluster.cache import Cache
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref

# An object's versions are kept until it has been quiet for this long. A workload that reads it may come later.
_KEPT_SECONDS = 60
# An object that changes faster than it can be read is not followed version by version.
_MAX_VERSIONS = 16


class Announced(NamedTuple):
    """One write of an object."""

    version: int
    # The version that it replaced, or 0 if it created the object.
    previous: int
    is_deletion: bool
    # When the watch told of it, on the monotonic clock.
    arrived: float


@dataclass(slots=True)
class _Recent:
    # Before this monotonic time, writes may have been missed or forgotten.
    complete_from: float
    writes: list[Announced] = field(default_factory=list)


class VersionLog:
    """Is told of each event of the caches, and remembers the latest."""

    def __init__(self) -> None:
        # The least recently written object is first.
        self._recent: dict[Ref, _Recent] = {}
        self._complete_from = time.monotonic()

    def note(self, ref: Ref, old: Object | None, new: Object | None, cache: Cache) -> None:
        """Add an event of a cache."""
        now = time.monotonic()
        recent = self._recent.pop(ref, None) or _Recent(self.quiet_since(ref))
        if cache.is_listing:
            # A list tells of differences and not of writes, so any object may have had writes that were missed.
            self._complete_from = now
            return
        recent.writes.append(
            Announced(cache.event_version, int(old["metadata"]["resourceVersion"]) if old else 0, not new, now)
        )
        if len(recent.writes) > _MAX_VERSIONS:
            recent.complete_from = recent.writes.pop(0).arrived
        self._recent[ref] = recent
        while self._recent[oldest := next(iter(self._recent))].writes[-1].arrived < now - _KEPT_SECONDS:
            del self._recent[oldest]

    def writes(self, ref: Ref) -> list[Announced]:
        """Return an object's recent writes, the oldest first."""
        return list(self._recent[ref].writes) if ref in self._recent else []

    def quiet_since(self, ref: Ref) -> float:
        """Return a monotonic time since which the object has had no write but its recent ones."""
        recent = self._recent.get(ref)
        return max(self._complete_from, recent.complete_from if recent else time.monotonic() - _KEPT_SECONDS)
