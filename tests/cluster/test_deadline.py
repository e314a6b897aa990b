"""Which failures a deadline waits out, and for which tasks it holds. No cluster is needed."""

import asyncio

import pytest

from keyturn.cluster.deadline import Deadline, current_deadline
from keyturn.cluster.errors import ApiError, BudgetExhausted, Conflict, Denied, Unauthorized
from keyturn.errors import ServiceError
from keyturn.kube.resources import POD
from keyturn.timings import Timings

DENIED = Denied(POD.permission("list", "shop"))
AWAY = ServiceError("connection refused")


def call(*failures, seconds=60, has_begun=True, doubts_denial=False, **timings):
    """Make a call whose attempts raise each of `failures` in turn, and then succeed."""
    left = list(failures)

    async def attempt():
        if left:
            raise left.pop(0)
        return "answer"

    deadline = Deadline(seconds, Timings(**timings))
    deadline.has_begun = has_begun
    return asyncio.run(deadline.call(attempt, lambda: doubts_denial))


@pytest.mark.parametrize("failure", [AWAY, ApiError("", 503), ApiError("", 429), Unauthorized()])
def test_a_passing_failure_is_waited_out_only_once_the_work_has_begun(failure):
    assert call(failure) == "answer"
    with pytest.raises(type(failure)):
        call(failure, has_begun=False)


@pytest.mark.parametrize("refusal", [Conflict("", 409), BudgetExhausted("", 429), ApiError("", 422), DENIED])
def test_a_refusal_is_raised_at_once(refusal):
    with pytest.raises(type(refusal)):
        call(refusal)


def test_a_doubtful_denial_is_waited_out_but_not_for_ever():
    assert call(DENIED, doubts_denial=True) == "answer"
    with pytest.raises(Denied):
        call(DENIED, DENIED, doubts_denial=True, server_start=0.1)


def test_running_out_of_time_is_no_refusal_since_an_attempt_may_have_landed():
    with pytest.raises(ServiceError, match="the time ran out: the API server does not accept") as raised:
        call(*[Unauthorized()] * 9, seconds=0, silence=0.3)
    assert not isinstance(raised.value, ApiError)


def test_an_attempt_that_hangs_is_made_again_before_the_deadline():
    attempts = []

    async def attempt():
        attempts.append(None)
        if len(attempts) == 1:
            await asyncio.Event().wait()

    deadline = Deadline(6, Timings(silence=0.1))
    deadline.has_begun = True
    asyncio.run(deadline.call(attempt, bool))
    assert len(attempts) == 2 and deadline.longest_outage > 0


def test_a_deadline_holds_only_for_its_own_tasks_and_only_until_its_block_ends():
    async def look(after):
        await after.wait()
        return current_deadline()

    async def looks():
        entered, ended = asyncio.Event(), asyncio.Event()
        other = asyncio.create_task(look(entered))
        with Deadline(60, Timings()) as deadline:
            child, outliving = (asyncio.create_task(look(event)) for event in (entered, ended))
            entered.set()
            assert (await other, await child) == (None, deadline)
        ended.set()
        assert await outliving is None

    asyncio.run(looks())
