"""Carrying out a plan's steps: every refresh at once, and the restarts in turn until one of them fails."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from functools import partial

from keyturn.cluster.errors import ApiError, Forbidden, Unauthorized
from keyturn.delivery.outcome import Delivery, StepResult, StepState
from keyturn.delivery.refresh import refresh
from keyturn.delivery.restart import Restart
from keyturn.delivery.scheduler import ChangeSet, RolloutScheduler, Ticket
from keyturn.errors import ServiceError
from keyturn.kube.refs import Ref
from keyturn.plan import Action, Step

_NOT_KNOWN_TO_WORK = (StepState.FAILED, StepState.NOT_SEEN)
_LEFT_AS_IT_IS = {Action.SKIP: StepState.SKIPPED, Action.BLOCKED: StepState.BLOCKED}


async def run_steps(delivery: Delivery, steps: Sequence[Step], scheduler: RolloutScheduler) -> list[StepResult]:
    """Carry out the steps, and return their results in the same order. A failure is a result, and is not raised."""
    refreshed, restarted = await asyncio.gather(
        asyncio.gather(*(_attempt(delivery, step, refresh(delivery, step)) for step in steps if step.to_refresh)),
        _restart_all(delivery, [step for step in steps if step.replaces_pods], scheduler),
    )
    results = {
        id(step): StepResult(step, _LEFT_AS_IT_IS[step.action], step.reason)
        for step in steps
        if step.action in _LEFT_AS_IT_IS
    }
    results |= {id(result.step): result for result in restarted}
    for result in refreshed:
        # A rollout makes up for a refresh that failed.
        has_lasting_failure = result.state in _NOT_KNOWN_TO_WORK and not result.step.to_roll
        if result.step.action is Action.REFRESH or has_lasting_failure:
            results[id(result.step)] = result
    return [results[id(step)] for step in steps if id(step) in results]


async def _restart_all(delivery: Delivery, steps: Sequence[Step], scheduler: RolloutScheduler) -> list[StepResult]:
    changes, clock, woken = ChangeSet(run=delivery), delivery.client.clock, asyncio.Event()
    tickets = [(step, Ticket(step.workload.ref, woken.set)) for step in steps]
    tasks: list[asyncio.Task[StepResult]] = []
    # A rollout that was not seen holds back the rest of this run, but is no failure for the scheduler to hear of.
    not_seen: list[Ref] = []

    async def restart(step: Step, ticket: Ticket) -> StepResult:
        result = await _attempt(delivery, step, Restart(delivery, step, partial(scheduler.report_health, ticket)).run())
        if result.state is StepState.FAILED:
            scheduler.fail(ticket, changes, clock.now())
        elif result.state is StepState.NOT_SEEN:
            not_seen.append(ticket.workload)
        scheduler.release(ticket)
        return result

    def start(step: Step, ticket: Ticket) -> None:
        tasks.append(asyncio.create_task(restart(step, ticket)))
        tasks[-1].add_done_callback(lambda _: woken.set())

    try:
        queue: deque[tuple[Step, Ticket]] = deque()
        for step, ticket in tickets:
            if step.action is Action.WAIT:
                scheduler.join(ticket, changes, clock.now(), resumed=True)
                start(step, ticket)
            else:
                queue.append((step, ticket))
        while queue and delivery.time_left > 0 and not not_seen and not scheduler.halted_by(queue[0][1], changes):
            woken.clear()
            if scheduler.try_start(queue[0][1], changes, clock.now()):
                start(*queue.popleft())
                continue
            with suppress(TimeoutError):
                await asyncio.wait_for(woken.wait(), delivery.time_left)
            for task in tasks:
                if task.done():
                    # This raises what the task raised, whose slot would otherwise never be freed.
                    task.result()
        if queue:
            scheduler.leave_queue(queue[0][1])
        results = list(await asyncio.gather(*tasks))
    finally:
        for task in tasks:
            task.cancel()
        for _, ticket in tickets:
            scheduler.release(ticket)
            scheduler.clear_failure(ticket)
    failed = next((result.step.workload.ref for result in results if result.state is StepState.FAILED), None)
    if failed:
        reason = f"held back, as {failed} failed"
    else:
        reason = f"held back, as the rollout of {not_seen[0]} was not seen to end" if not_seen else "the time ran out"
    return results + [StepResult(step, StepState.NOT_STARTED, reason) for step, _ in queue]


async def _attempt(delivery: Delivery, step: Step, work: Awaitable[StepResult]) -> StepResult:
    try:
        result = await work
    except ServiceError as error:
        # The server may refuse a restart for what it is. Any other error is about Keyturn's access, not the workload.
        is_refused = isinstance(error, ApiError) and error.is_final and not isinstance(error, Forbidden | Unauthorized)
        result = StepResult(step, StepState.FAILED if is_refused else StepState.NOT_SEEN, str(error))
    if result.detail:
        delivery.progress(step.workload.ref, result.detail)
    return result
