"""The controller's choice of what to do next, and the settings that feed it."""

from dataclasses import replace

import pytest

from keyturn.consumers import ReloaderSettings
from keyturn.controller.reload.next_action import IDLE_SECONDS, STUCK_SECONDS, NextAction, WorkloadState, next_action
from keyturn.controller.reload.timing import pause_period
from keyturn.history import ChangeId
from keyturn.kube.kinds import make_workload
from keyturn.kube.refs import ref_of
from keyturn.plan import Action
from tests.support.manifests import by_env, workload
from tests.support.simulation import DB

FIRST, SECOND = ChangeId(DB, 1, 10), ChangeId(DB, 2, 20)
NEEDS_RESTART = WorkloadState(planned=Action.RESTART, disrupts=True, undelivered={FIRST: 0})
FAILED = WorkloadState(planned=Action.WAIT, undelivered={FIRST: 0}, attempted={FIRST}, has_failed=True)
WAIT, RESTART, FOLLOW = NextAction.WAIT, NextAction.RESTART, NextAction.FOLLOW
CASES = {
    "up to date": (WorkloadState(), WAIT, None),
    "a change is due": (NEEDS_RESTART, RESTART, None),
    "the debounce period lasts": (replace(NEEDS_RESTART, undelivered={FIRST: 3}), WAIT, 3),
    "a later change does not prolong it": (replace(NEEDS_RESTART, undelivered={FIRST: 1, SECOND: 5}), WAIT, 1),
    "a long pause is looked at on the way": (replace(NEEDS_RESTART, undelivered={FIRST: 9_000}), WAIT, IDLE_SECONDS),
    "the window is closed": (replace(NEEDS_RESTART, window_opens_in=7), NextAction.REPORT_CLOSED_WINDOW, 7),
    "the window is unreadable": (
        replace(NEEDS_RESTART, window_opens_in=None),
        NextAction.REPORT_INVALID_WINDOW,
        IDLE_SECONDS,
    ),
    "its rollout is being followed": (replace(NEEDS_RESTART, is_following=True, attempted={FIRST}), WAIT, None),
    "a new value supersedes that rollout": (
        replace(NEEDS_RESTART, is_following=True, attempted={SECOND}),
        RESTART,
        None,
    ),
    "an eviction supersedes none": (replace(NEEDS_RESTART, planned=Action.EVICT, is_following=True), WAIT, None),
    "the same change is not retried at once": (replace(NEEDS_RESTART, attempted={FIRST}, retry_in=4), WAIT, 4),
    "it is retried later": (replace(NEEDS_RESTART, attempted={FIRST}, retry_in=-1), RESTART, None),
    "nothing replaces its Pods": (WorkloadState(planned=Action.BLOCKED), NextAction.REPORT_BLOCKED, STUCK_SECONDS),
    "another's rollout is under way": (WorkloadState(planned=Action.WAIT, undelivered={FIRST: 3}), FOLLOW, None),
    "an earlier leader restarted it": (WorkloadState(has_unverified_restart=True), FOLLOW, None),
    "a failed rollout still hangs": (replace(FAILED, is_rolling=True), WAIT, STUCK_SECONDS),
    "a failed rollout has been mended": (FAILED, FOLLOW, None),
    "a new value ends a failure": (
        replace(NEEDS_RESTART, has_failed=True, attempted={SECOND}, retry_in=9),
        RESTART,
        None,
    ),
    "its files are being refreshed": (
        WorkloadState(planned=Action.REFRESH, undelivered={FIRST: 0}, is_refreshing=True),
        WAIT,
        None,
    ),
    "a refresh left it behind": (WorkloadState(planned=Action.REFRESH, undelivered={FIRST: 0}), WAIT, STUCK_SECONDS),
}


@pytest.mark.parametrize(("state", "action", "recheck_in"), CASES.values(), ids=CASES)
def test_the_next_action(state, action, recheck_in):
    assert next_action(state) == (action, recheck_in)


@pytest.mark.parametrize(("period", "seconds"), [("5m", 300), ("1h30m", 5_400), ("1d", 0), ("5mm", 0), ("90", 0)])
def test_a_pause_period_is_read_as_go_reads_it(period, seconds):
    body = workload(
        "web", by_env(), metadata={"annotations": {"deployment.reloader.stakater.com/pause-period": period}}
    )

    assert pause_period(make_workload(ref_of(body), body), ReloaderSettings()) == seconds
