"""Whose rollout may begin: a few at a time, and none that could carry a value which is failing elsewhere."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from keyturn.kube.refs import Ref


class Cargo(NamedTuple):
    """What a rollout delivers."""

    objects: frozenset[Ref]
    # The oldest of its changes, on the server's clock.
    changed: float


@dataclass(slots=True)
class _Rollout:
    cargo: Cargo
    # When it began, or failed.
    since: float
    # How many related rollouts have begun after it.
    passed: int = 0

    def bears_on(self, cargo: Cargo) -> bool:
        """Copies of one value change together, under any names. A later change of other objects is its own matter."""
        return cargo.changed <= self.since or not cargo.objects.isdisjoint(self.cargo.objects)


class Turns:
    def __init__(self, cap: int, wake: Callable[[Ref], None]) -> None:
        self._cap = cap
        self._wake = wake
        self.running: dict[Ref, _Rollout] = {}
        self.failed: dict[Ref, _Rollout] = {}
        # The longest-waiting first.
        self.waiting: dict[Ref, Cargo] = {}
        # Running rollouts whose new Pods look unwell.
        self.troubled: set[Ref] = set()
        # Subscribers not yet looked at in this term. One of them may be in mid-rollout, or have failed.
        self.unseen: set[Ref] = set()

    def take(self, workload: Ref, cargo: Cargo, now: float) -> bool:
        """If not, the workload is woken when it is worth asking again."""
        if workload not in self.running and not self._may_begin(workload, cargo):
            self.waiting[workload] = cargo
            return False
        self.waiting.pop(workload, None)
        if workload not in self.running:
            for rollout in self.running.values():
                rollout.passed += rollout.bears_on(cargo)
        self.running[workload] = _Rollout(cargo, now)
        return True

    def join(self, workload: Ref, cargo: Cargo, now: float) -> None:
        """Count a rollout that is under way already. One from before this term must finish before related ones."""
        self.waiting.pop(workload, None)
        self.running.setdefault(workload, _Rollout(cargo, now, self._cap if workload in self.unseen else 0))

    def release(self, workload: Ref) -> None:
        self.waiting.pop(workload, None)
        if self.running.pop(workload, None):
            self.offer()

    def fail(self, workload: Ref, cargo: Cargo, now: float) -> None:
        if workload not in self.failed:
            self.failed[workload] = rollout = _Rollout(cargo, now)
            # So that each can say why it waits.
            for other, waiting in self.waiting.items():
                if rollout.bears_on(waiting):
                    self._wake(other)

    def halted_by(self, workload: Ref, cargo: Cargo) -> Ref | None:
        """A workload that has failed is never halted: its next restart is how the failure ends."""
        if workload in self.failed:
            return None
        return next((ref for ref, rollout in self.failed.items() if rollout.bears_on(cargo)), None)

    def offer(self) -> None:
        free = self._cap - len(self.running)
        for workload, cargo in self.waiting.items():
            if free <= 0:
                return
            if self._may_begin(workload, cargo):
                free -= 1
                self._wake(workload)

    def _may_begin(self, workload: Ref, cargo: Cargo) -> bool:
        """As in `apply`, the cap counts from the oldest related rollout: a bad value may show only as a hang."""
        if self.unseen or len(self.running) >= self._cap or self.halted_by(workload, cargo):
            return False
        return workload in self.failed or not any(
            rollout.bears_on(cargo) and (ref in self.troubled or rollout.passed + 1 >= self._cap)
            for ref, rollout in self.running.items()
        )
