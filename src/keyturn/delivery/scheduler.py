"""Deciding which rollouts may start: a few at a time, and none that could spread a value which is failing elsewhere.

A command has a scheduler to itself. The controller has one for all of its work, so its limit holds for reloads and
rotations together. The scheduler does no I/O and never waits: a caller that is turned away is woken to ask again.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from keyturn.kube.refs import Ref


class ChangeSet(NamedTuple):
    """What a rollout delivers, as far as is needed to tell whether two rollouts may carry the same value."""

    objects: frozenset[Ref] = frozenset()
    # The time of the oldest change, on the server's clock.
    changed_at: float = 0
    # Set for the rollouts of one command or rotation. They are related to each other and to nothing else.
    run: object | None = None


@dataclass(eq=False, slots=True)
class Ticket:
    """One caller's claim to restart one workload. `wake` is called when it is worth asking the scheduler again."""

    workload: Ref
    wake: Callable[[], None]


@dataclass(slots=True)
class _Rollout:
    changes: ChangeSet
    # When the rollout started or failed, on the server's clock.
    since: float
    # How many related rollouts have started after it.
    followers: int = 0
    is_healthy: bool = True

    def is_related(self, other: ChangeSet) -> bool:
        """Whether `other` may hold the same value as this rollout.

        Copies of one value change together under any names, so every change that is older than the rollout counts. A
        later change counts only if it is to one of the same objects.
        """
        if self.changes.run is not None or other.run is not None:
            return self.changes.run is other.run
        return other.changed_at <= self.since or not other.objects.isdisjoint(self.changes.objects)


class RolloutScheduler:
    """Admits rollouts up to a limit, and holds back those that are related to one that is unhealthy or has failed.

    A bad value often shows only as a Pod that never gets ready. So among related rollouts the limit is counted from
    the oldest unfinished one: while that hangs, the other slots do not go on to carry the value everywhere.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._running: dict[Ticket, _Rollout] = {}
        self._failed: dict[Ticket, _Rollout] = {}
        # The longest-waiting comes first.
        self._waiting: dict[Ticket, ChangeSet] = {}
        self._unchecked: set[Ref] = set()

    def counts(self) -> dict[str, int]:
        """Return how many rollouts are running, waiting and failed."""
        return {"running": len(self._running), "waiting": len(self._waiting), "failed": len(self._failed)}

    def expect(self, workload: Ref) -> None:
        """Start nothing until `checked` is called for this workload, which an earlier process may have left rolling."""
        self._unchecked.add(workload)

    def checked(self, workload: Ref) -> None:
        """Note that any rollout which an expected workload had under way has been passed to `join` by now."""
        if workload in self._unchecked:
            self._unchecked.remove(workload)
            self._wake_waiting()

    def try_start(self, ticket: Ticket, changes: ChangeSet, now: float) -> bool:
        """Count a rollout as running if it may start. If not, queue the ticket and return False."""
        if ticket not in self._running:
            if not self._may_start(ticket, changes):
                self._waiting[ticket] = changes
                return False
            for rollout in self._running.values():
                rollout.followers += rollout.is_related(changes)
        self._waiting.pop(ticket, None)
        self._running[ticket] = _Rollout(changes, now)
        return True

    def join(self, ticket: Ticket, changes: ChangeSet, now: float, *, resumed: bool = False) -> None:
        """Count a rollout that is under way already.

        One that is `resumed` from an earlier run, or whose workload is still expected, must finish before any related
        one starts, since it may be the reason why that run stopped.
        """
        self._waiting.pop(ticket, None)
        goes_first = resumed or ticket.workload in self._unchecked
        self._running.setdefault(ticket, _Rollout(changes, now, followers=self._limit if goes_first else 0))

    def report_health(self, ticket: Ticket, is_healthy: bool) -> None:
        """Note whether a running rollout's new Pods seem well. While they do not, no related rollout starts."""
        if (rollout := self._running.get(ticket)) and rollout.is_healthy != is_healthy:
            rollout.is_healthy = is_healthy
            self._wake_waiting()

    def leave_queue(self, ticket: Ticket) -> None:
        """Take a ticket out of the queue, so that the next one is offered its place."""
        if self._waiting.pop(ticket, None) is not None:
            self._wake_waiting()

    def release(self, ticket: Ticket) -> None:
        """Free the ticket's slot, or its place in the queue. A failure that it has reported stands."""
        self.leave_queue(ticket)
        if self._running.pop(ticket, None):
            self._wake_waiting()

    def fail(self, ticket: Ticket, changes: ChangeSet, now: float) -> None:
        """Halt all related rollouts until `clear_failure`. Those that wait are woken, so that each can say why."""
        if ticket not in self._failed:
            self._failed[ticket] = rollout = _Rollout(changes, now)
            for other, waiting in self._waiting.items():
                if rollout.is_related(waiting):
                    other.wake()

    def clear_failure(self, ticket: Ticket) -> None:
        """End the halt that this ticket's failure caused, if there is one."""
        if self._failed.pop(ticket, None):
            self._wake_waiting()

    def has_failed(self, ticket: Ticket) -> bool:
        """Whether this ticket's failure stands."""
        return ticket in self._failed

    def halted_by(self, ticket: Ticket, changes: ChangeSet) -> Ref | None:
        """Return the workload whose failure holds this rollout back, if any.

        A ticket that has failed is never halted, since its next restart is how the failure ends.
        """
        if ticket in self._failed:
            return None
        return next((other.workload for other, rollout in self._failed.items() if rollout.is_related(changes)), None)

    def _may_start(self, ticket: Ticket, changes: ChangeSet) -> bool:
        if self._unchecked or len(self._running) >= self._limit or self.halted_by(ticket, changes):
            return False
        related = (rollout for rollout in self._running.values() if rollout.is_related(changes))
        return ticket in self._failed or all(each.is_healthy and each.followers + 1 < self._limit for each in related)

    def _wake_waiting(self) -> None:
        """Wake as many waiting tickets as could start now."""
        free = self._limit - len(self._running)
        for ticket, changes in self._waiting.items():
            if free <= 0 or self._unchecked:
                return
            if self._may_start(ticket, changes):
                free -= 1
                ticket.wake()
