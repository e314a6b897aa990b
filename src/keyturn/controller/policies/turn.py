"""One trigger's turn: what it is now, and what went wrong."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from keyturn.controller.policies.world import World
from keyturn.controller.writing import WriteLimiter
from keyturn.kube.managed_fields import CONTENT_MANAGERS, managed_fields
from keyturn.kube.metadata import parse_timestamp
from keyturn.kube.objects import Object
from keyturn.policy.results import Identity, Status, Verdicts

RETRY_SECONDS = 10
RESYNC_SECONDS = 600


@dataclass
class Turn:
    world: World
    pace: WriteLimiter
    trigger: Identity
    # None if the API server said that it is gone.
    body: Object | None = field(repr=False)
    # The server's clock had reached this before it was read.
    read_at: float
    problems: list[str] = field(default_factory=list)
    again: float = RESYNC_SECONDS

    @cached_property
    def created(self) -> float:
        return parse_timestamp((self.body or {})["metadata"]["creationTimestamp"])

    @cached_property
    def changed(self) -> float:
        """When it was last made or edited, in whole seconds."""
        # A write in which Keyturn only keeps its own records is no change to a trigger.
        edits = (
            entry.time
            for entry in managed_fields(self.body or {})
            if math.isfinite(entry.time) and not entry.subresource
            if entry.name in CONTENT_MANAGERS or not entry.is_keyturn
        )
        return max([self.created, *edits])

    def come_back(self, after: float) -> None:
        self.again = min(self.again, after)

    def may_write(self, target: Identity) -> bool:
        if pause := self.pace.wait(target):
            self.come_back(pause)
        return not pause

    def fail(self, problem: str, retry: float = RETRY_SECONDS) -> None:
        self.problems.append(problem)
        self.come_back(retry)

    def note(self, verdicts: Verdicts) -> None:
        self.problems += [str(result) for result in verdicts.results if result.status is Status.ERROR]
