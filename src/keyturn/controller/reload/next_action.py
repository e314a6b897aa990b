"""The controller's choice of what to do next about one workload's Pods. It is a pure function of a `WorkloadState`.

The plan says what the workload needs. This module adds what only a long-running process has to consider: a rollout
that it is following already, one that has failed, changes that may be followed by more, and maintenance windows.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from keyturn.history import ChangeId
from keyturn.plan import Action

# A state that can end with no event of the workload's own, as Pods may not be watched, is looked at again after these.
STUCK_SECONDS = 30
IDLE_SECONDS = 300


class NextAction(Enum):
    """What the reconciler is to do."""

    # Nothing, for now.
    WAIT = auto()
    # Ask the scheduler for a slot, and restart the workload or evict its Pods.
    RESTART = auto()
    # Watch a rollout that has begun already, until it has ended well or badly.
    FOLLOW = auto()
    # These three only tell the user why nothing happens.
    REPORT_BLOCKED = auto()
    REPORT_CLOSED_WINDOW = auto()
    REPORT_INVALID_WINDOW = auto()


class Decision(NamedTuple):
    """An action, and the seconds after which to decide again. With None, the next event is soon enough."""

    action: NextAction
    recheck_in: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkloadState:
    """All that the choice depends on. The defaults describe a workload that is up to date."""

    # What the plan says, and whether that ends running Pods.
    planned: Action = Action.NONE
    disrupts: bool = False
    # The changes that some container lacks, each with the seconds left of its debounce and pause periods.
    undelivered: Mapping[ChangeId, float] = field(default_factory=dict)
    # The changes that were pending when the last rollout began, which that rollout therefore carries.
    attempted: Set[ChangeId] = frozenset()
    # Whether the template has the stamp of a pending change, and no rollout has been seen to end well since.
    has_unverified_restart: bool = False
    # Whether the workload's own status shows a rollout that is not complete.
    is_rolling: bool = False
    # What this controller is doing about the workload at this moment.
    is_following: bool = False
    is_refreshing: bool = False
    # Whether the last rollout failed, and the seconds until one that failed or was blocked is tried again.
    has_failed: bool = False
    retry_in: float = 0
    # The seconds until its maintenance window opens. None if the window cannot be read.
    window_opens_in: float | None = 0


def next_action(state: WorkloadState) -> Decision:
    """Return what to do next about a workload's Pods. Mounted files are refreshed at once, and need no decision."""
    new_changes = {change: wait for change, wait in state.undelivered.items() if change not in state.attempted}
    # A rollout that hangs on a bad value must not keep out the one that brings a good value.
    supersedes_rollout = state.planned is Action.RESTART and bool(new_changes)
    if state.is_following and not supersedes_rollout:
        return Decision(NextAction.WAIT)
    if state.disrupts and (new_changes or state.retry_in <= 0):
        return _restart_when_allowed(state, min((new_changes or state.undelivered).values(), default=0))
    if state.planned is Action.BLOCKED:
        return Decision(NextAction.REPORT_BLOCKED, STUCK_SECONDS)
    if state.disrupts or state.planned is Action.WAIT or state.has_failed or state.has_unverified_restart:
        return _follow_when_due(state)
    is_left_behind = bool(state.undelivered) and not state.is_refreshing
    return Decision(NextAction.WAIT, STUCK_SECONDS if is_left_behind else None)


def _restart_when_allowed(state: WorkloadState, debounce_left: float) -> Decision:
    if debounce_left > 0:
        return Decision(NextAction.WAIT, min(debounce_left, IDLE_SECONDS))
    if state.window_opens_in is None:
        return Decision(NextAction.REPORT_INVALID_WINDOW, IDLE_SECONDS)
    if state.window_opens_in > 0:
        return Decision(NextAction.REPORT_CLOSED_WINDOW, min(state.window_opens_in, IDLE_SECONDS))
    return Decision(NextAction.RESTART)


def _follow_when_due(state: WorkloadState) -> Decision:
    if state.has_failed and state.is_rolling:
        # Following it again would only find the same failure. It ends when someone mends the cause.
        return Decision(NextAction.WAIT, STUCK_SECONDS)
    if state.retry_in > 0 and (state.undelivered or state.has_failed):
        return Decision(NextAction.WAIT, state.retry_in)
    return Decision(NextAction.FOLLOW)
