"""Only a canary that was seen to fail turns a rotation back. No cluster is needed to judge a finished delivery."""

import asyncio

import pytest

from keyturn.delivery import Outcome, StepResult, StepState
from keyturn.errors import ServiceError
from keyturn.kube.kinds import make_workload
from keyturn.kube.refs import Ref
from keyturn.plan import Action, Step
from keyturn.rotation.canary import canary_failure
from keyturn.rotation.journal import RotationStopped

STEP = Step(make_workload(Ref("Deployment", "shop", "api", "apps"), {}), Action.RESTART)
# Any state that is added later belongs here, unless someone decides otherwise.
UNDECIDED = [state for state in StepState if state not in (StepState.DONE, StepState.SKIPPED, StepState.FAILED)]


def judge(state, error=None, may_be_blocked=False):
    outcome = Outcome(None, results=[StepResult(STEP, state, "the detail")], error=error)
    return asyncio.run(canary_failure(None, outcome, "shop/deployment/api", may_be_blocked=may_be_blocked))


def test_a_failed_canary_is_a_reason_to_go_back():
    assert judge(StepState.FAILED) == "deployment/api failed: the detail"


@pytest.mark.parametrize("state", [StepState.DONE, StepState.SKIPPED])
def test_the_rotation_goes_on_after_a_canary_that_moved_or_was_skipped(state):
    assert judge(state) is None


@pytest.mark.parametrize("state", UNDECIDED)
def test_any_other_end_stops_the_rotation_where_it_is(state):
    with pytest.raises(RotationStopped, match="is not known to have moved"):
        judge(state)


@pytest.mark.parametrize("state", [state for state in UNDECIDED if state is not StepState.BLOCKED])
def test_a_secret_sync_does_not_go_past_a_canary_that_was_not_tried(state):
    with pytest.raises(RotationStopped):
        judge(state, may_be_blocked=True)


def test_a_secret_sync_goes_past_a_blocked_canary():
    assert judge(StepState.BLOCKED, may_be_blocked=True) is None


@pytest.mark.parametrize("state", StepState)
def test_an_error_is_never_a_reason_to_go_back(state):
    with pytest.raises(ServiceError, match="away"):
        judge(state, ServiceError("the API server is away"))
