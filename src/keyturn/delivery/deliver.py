"""Carrying out a plan's steps: every refresh at once, and a few rollouts at a time until one fails."""

import asyncio
from collections.abc import Awaitable, Sequence
from functools import partial

from keyturn.delivery.outcome import Delivery, StepResult, StepState
from keyturn.delivery.refresh import refresh
from keyturn.delivery.restart import Restart
from keyturn.errors import ServiceError
from keyturn.plan import Action, Step

_REPLACING = (Action.WAIT, Action.RESTART, Action.EVICT)
_OVERRUN_SECONDS = 10
_LEFT_AS_IS = {Action.SKIP: StepState.SKIPPED, Action.BLOCKED: StepState.BLOCKED}


async def deliver(delivery: Delivery, steps: Sequence[Step]) -> list[StepResult]:
    # Rollouts already under way must finish first: one of them may be why the last run stopped.
    replacing = sorted(
        (step for step in steps if step.action in _REPLACING), key=lambda step: step.action is not Action.WAIT
    )
    refreshing = [step for step in steps if step.refreshed]
    refreshed, replaced = await asyncio.gather(
        asyncio.gather(*(_attempt(delivery, step, refresh(delivery, step)) for step in refreshing)),
        _replace_all(delivery, replacing),
    )
    results = {
        id(step): StepResult(step, _LEFT_AS_IS[step.action], step.reason)
        for step in steps
        if step.action in _LEFT_AS_IS
    }
    results |= {id(result.step): result for result in replaced}
    for result in refreshed:
        # Replacing the Pods makes up for a refresh that failed, if it replaces them all.
        if result.step.action is Action.REFRESH or (result.state is StepState.FAILED and not result.step.leaving):
            results[id(result.step)] = result
    return [results[id(step)] for step in steps if id(step) in results]


async def _replace_all(delivery: Delivery, steps: Sequence[Step]) -> list[StepResult]:
    """The cap counts from the oldest unfinished rollout.

    A bad value often shows only as a Pod that never gets ready, and the other slots must not carry it everywhere.
    """
    tasks: list[asyncio.Task[StepResult]] = []
    resumed = sum(step.action is Action.WAIT for step in steps)
    halt = ""
    while True:
        results = [task.result() for task in tasks if task.done()]
        if failed := next((result for result in results if result.state is StepState.FAILED), None):
            halt = f"held back, as {failed.step.workload.ref} failed"
        elif delivery.time_left <= 0:
            halt = "the time ran out"
        if not halt and not delivery.troubled:
            oldest = next((index for index, task in enumerate(tasks) if not task.done()), len(tasks))
            limit = resumed if oldest < resumed else oldest + delivery.plan.options.max_rollouts
            for step in steps[len(tasks) : limit]:
                tasks.append(
                    asyncio.create_task(
                        _attempt(
                            delivery,
                            step,
                            Restart(delivery, step, partial(delivery.note_health, step.workload.ref)).run(),
                        )
                    )
                )
        running = [task for task in tasks if not task.done()]
        if not running:
            return results + [StepResult(step, StepState.NOT_STARTED, halt) for step in steps[len(tasks) :]]
        await asyncio.wait(running, timeout=1, return_when=asyncio.FIRST_COMPLETED)


async def _attempt(delivery: Delivery, step: Step, work: Awaitable[StepResult]) -> StepResult:
    try:
        # Steps watch the deadline themselves, but not from inside a call that stalls.
        async with asyncio.timeout(max(delivery.time_left, 0) + _OVERRUN_SECONDS):
            result = await work
    except TimeoutError:
        result = StepResult(step, StepState.FAILED, "the time ran out while the API server did not answer")
    except ServiceError as error:
        result = StepResult(step, StepState.FAILED, str(error))
    if result.detail:
        delivery.progress(step.workload.ref, result.detail)
    return result
