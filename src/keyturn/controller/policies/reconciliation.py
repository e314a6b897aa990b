"""One trigger's turn: what it is now, and what went wrong."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from keyturn.controller.policies.dependencies import DependencyTracker
from keyturn.controller.writing import WriteLimiter
from keyturn.kube.managed_fields import CONTENT_MANAGERS, managed_fields
from keyturn.kube.metadata import parse_timestamp
from keyturn.kube.objects import Object
from keyturn.policy.results import ObjectId, RuleResults, RuleStatus

RETRY_SECONDS = 10
RESYNC_SECONDS = 600


@dataclass
class Reconciliation:
    tracker: DependencyTracker
    limiter: WriteLimiter
    trigger: ObjectId
    # None if the API server said that it is gone.
    body: Object | None = field(repr=False)
    # The server's clock had reached this before it was read.
    read_at: float
    problems: list[str] = field(default_factory=list)
    delay: float = RESYNC_SECONDS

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

    def requeue_after(self, after: float) -> None:
        self.delay = min(self.delay, after)

    def may_write(self, target: ObjectId) -> bool:
        if pause := self.limiter.wait(target):
            self.requeue_after(pause)
        return not pause

    def fail(self, problem: str, retry: float = RETRY_SECONDS) -> None:
        self.problems.append(problem)
        self.requeue_after(retry)

    def record_errors(self, verdicts: RuleResults) -> None:
        self.problems += [str(result) for result in verdicts.results if result.status is RuleStatus.ERROR]
