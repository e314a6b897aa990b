"""Bringing one subscriber up to date: files at once, and a restart when it is folded, in its window and its turn.

What a courier remembers only saves calls or waits. Each decision is made anew from what the cluster holds.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from keyturn.cluster.errors import ApiError
from keyturn.consumers import ON_CHANGE_VALUES, on_change
from keyturn.controller.framework.manager import Manager
from keyturn.controller.reload.pace import RestartTiming
from keyturn.controller.reload.reports import Reports
from keyturn.controller.reload.situation import Situation, cargo, describe, picks_files_by_value
from keyturn.controller.reload.subscriptions import Subscriber, Subscriptions
from keyturn.controller.reload.tracker import Tracker
from keyturn.controller.reload.turns import Turns
from keyturn.controller.reload.windows import WINDOW
from keyturn.controller.reload.witnesses import Witnesses
from keyturn.delivery import Delivery, Restart, StepState, refresh
from keyturn.errors import InputError, ServiceError
from keyturn.history import Change, ChangeId, change_id
from keyturn.kube.metadata import annotations
from keyturn.kube.refs import Ref
from keyturn.kube.well_known import ON_CHANGE
from keyturn.live import read_workload
from keyturn.plan import Action, Step, rolling
from keyturn.snapshot import Snapshot

# Pods are not watched, so what may end without an event of the workload's is looked at again after these.
_STUCK_SECONDS = 30
_IDLE_SECONDS = 300
# Before a rollout that did not finish is followed again.
_REST_SECONDS = {StepState.FAILED: 10, StepState.BLOCKED: _STUCK_SECONDS}
# A container may have started before its kubelet says so.
_STATUS_SECONDS = 3


@dataclass(frozen=True, slots=True, repr=False)
class Depot:
    """What all couriers share."""

    manager: Manager
    pace: RestartTiming
    subscriptions: Subscriptions
    tracker: Tracker
    turns: Turns
    wake: Callable[[Ref], None]


class Courier:
    def __init__(self, depot: Depot, ref: Ref) -> None:
        self._depot = depot
        self._ref = ref
        self._client, self._events, self._turns = depot.manager.client, depot.manager.events, depot.turns
        self._reports = Reports(depot.manager, ref)
        self._witnesses = Witnesses(self._client)
        self._refreshing: asyncio.Task[None] | None = None
        self._nudged: set[tuple[str, ChangeId]] = set()
        self._following: asyncio.Task[None] | None = None
        # What was owed when the rollout now followed began, and when the last that went well did.
        self._carried: set[ChangeId] = set()
        self._verified: set[ChangeId] = set()
        self._rest_until = 0.0
        self._is_at_rest = False

    @property
    def minds_status(self) -> bool:
        """Whether a change of the workload's Pods could change what is to be done or reported."""
        return not self._is_at_rest and not self._following

    def dismiss(self) -> None:
        for task in (self._refreshing, self._following):
            if task:
                task.cancel()
        self._turns.failed.pop(self._ref, None)
        self._turns.release(self._ref)
        self._reports.count((0, 0))

    async def reconcile(self, subscriber: Subscriber) -> float | None:
        self._is_at_rest = False
        if on_change(subscriber.workload) not in ON_CHANGE_VALUES:
            message = f"{ON_CHANGE} must be one of {', '.join(ON_CHANGE_VALUES)}; nothing is delivered"
            self._events.warning(subscriber.workload.body, "Invalid", message)
        if not (situation := await self._survey(subscriber)):
            return 1
        self._reports.count(behind := situation.behind())
        self._refresh(situation)
        waits = [await self._replace(situation), self._settle(situation)]
        if not self._following and self._ref in self._turns.running:
            self._turns.release(self._ref)
        missing = [ref for ref, each in situation.tracked.items() if each.outline is None]
        for ref in filter(situation.may_run_without, missing):
            await self._depot.tracker.record_absence(ref)
        has_no_template = not situation.workload.template
        self._is_at_rest = not (any(behind) or situation.owed or missing or has_no_template)
        waits.append(_IDLE_SECONDS if any(behind) else None)
        return min((wait for wait in waits if wait is not None), default=None)

    async def _survey(self, subscriber: Subscriber) -> Situation | None:
        """None if the caches are behind."""
        subscriptions, tracker = self._depot.subscriptions, self._depot.tracker
        tracked = await tracker.look(subscriber.objects)
        workload = await read_workload(self._client, subscriber.workload)
        # It may have opted out meanwhile.
        if workload is None or (now := subscriptions.subscribers.get(self._ref)) is None:
            return None
        if now.lent:
            workload.body["metadata"]["annotations"] = now.lent | annotations(workload.body)
        if subscriptions.learn(now, workload.references) or now.objects != tracked.keys():
            return None
        objects = {ref: each.outline for ref, each in tracked.items()}
        if picks_files_by_value(workload):
            objects = await tracker.read(tracked.keys())
        snapshot = Snapshot(objects, [workload], self._client.clock.now())
        snapshot.named = {self._ref: frozenset(now.named)}
        snapshot.stamps = {self._ref: tracker.ledger.get(self._ref)}
        received = {ref: each for ref, each in tracked.items() if subscriptions.receives(now, ref)}
        return await Situation.of(snapshot, received, self._depot.pace.options, self._witnesses)

    def _refresh(self, situation: Situation) -> None:
        wanted = {
            (r.pod["metadata"]["uid"], change_id(r.read.source.object, r.change)) for r in situation.step.refreshed
        }
        if wanted <= self._nudged:
            return
        # The new refresh covers all that the last had left to do.
        if self._refreshing:
            self._refreshing.cancel()
        self._nudged = wanted
        self._refreshing = self._depot.manager.spawn(self._run_refresh(situation))

    async def _run_refresh(self, situation: Situation) -> None:
        step = situation.step
        try:
            result = await refresh(self._delivery(situation), step)
        except ServiceError as error:
            await self._pause_after(situation, error)
            self._nudged = set()
        else:
            if step.action is Action.REFRESH:
                self._reports.ended(situation, result, "refresh", situation.due)
        self._refreshing = None
        if step.action is Action.REFRESH or not self._nudged:
            self._depot.wake(self._ref)

    async def _replace(self, situation: Situation) -> float | None:
        """Begin or follow a rollout, if one is needed and may run. Gives the time after which to look again."""
        step, has_failed = situation.step, self._ref in self._turns.failed
        fresh = {key: change for key, change in situation.due.items() if key not in self._carried}
        if self._following and not (step.action is Action.RESTART and fresh):
            return None
        if step.disrupts and (fresh or time.monotonic() >= self._rest_until):
            return await self._begin(situation, fresh or situation.due)
        self._turns.waiting.pop(self._ref, None)
        if step.action is Action.BLOCKED:
            self._events.warning(
                situation.workload.body, "Blocked", f"{describe(step.due)} is not delivered: {step.reason}"
            )
            return _STUCK_SECONDS
        if not (step.disrupts or step.action is Action.WAIT or has_failed or situation.stamped.keys() - self._verified):
            return _STUCK_SECONDS if step.due and not self._refreshing else None
        is_rolling = (roller := rolling(situation.workload)) and not roller.progress().is_complete
        if has_failed and is_rolling:
            return _STUCK_SECONDS
        if (rest := self._rest_until - time.monotonic()) > 0 and (step.due or has_failed):
            return rest
        changes = situation.due | situation.stamped
        self._follow(situation, step if step.action is Action.WAIT else Step(step.workload, Action.WAIT), changes)
        return None

    async def _begin(self, situation: Situation, fresh: Mapping[ChangeId, Change]) -> float | None:
        body, due, now = situation.workload.body, situation.due, self._client.clock.now()
        what = describe(situation.step.due)
        if (wait := self._time_to_wait(situation, fresh, what)) > 0:
            self._turns.waiting.pop(self._ref, None)
            return min(wait, _IDLE_SECONDS)
        if not self._turns.take(self._ref, cargo(due), now):
            if failed := self._turns.halted_by(self._ref, cargo(due)):
                self._reports.halted(situation, failed)
            return None
        try:
            objects = await self._depot.tracker.read(situation.plan.snapshot.objects.keys())
        except ServiceError:
            if not self._following:
                self._turns.release(self._ref)
            raise
        if not self._depot.tracker.is_unchanged(situation.tracked):
            return 0
        if fault := situation.fault(objects):
            self._events.warning(body, "Blocked", f"it would not come back from a restart for {what}: {fault}")
            return _STUCK_SECONDS
        self._follow(situation, situation.step, due)
        return None

    def _time_to_wait(self, situation: Situation, fresh: Mapping[ChangeId, Change], what: str) -> float:
        workload, pace, now = situation.workload, self._depot.pace, self._client.clock.now()
        if (wait := pace.folding(situation, fresh, now)) > 0:
            return wait
        try:
            opening = pace.opening(workload, now)
        except InputError as error:
            self._events.warning(workload.body, "Invalid", f"no restart for {what} until {WINDOW} is mended: {error}")
            return _IDLE_SECONDS
        if opening > now:
            self._reports.deferred(situation, opening)
        return opening - now

    def _follow(self, situation: Situation, step: Step, changes: Mapping[ChangeId, Change]) -> None:
        # A rollout that hangs on a bad value must not keep out the one that brings a good one.
        if self._following:
            self._following.cancel()
        self._turns.join(self._ref, cargo(changes), self._client.clock.now())
        self._carried = set(situation.owed)
        self._following = self._depot.manager.spawn(self._run_rollout(situation, step, changes))

    async def _run_rollout(self, situation: Situation, step: Step, changes: Mapping[ChangeId, Change]) -> None:
        def on_stamp(stamp: str) -> None:
            self._depot.tracker.ledger.put(self._ref, stamp)
            self._events.normal(step.workload.body, "Restarting", f"restarting for {describe(step.due)}")

        try:
            delivery = self._delivery(situation)
            result = await Restart(delivery, step, partial(delivery.note_health, self._ref), on_stamp).run()
        except ServiceError as error:
            # The rollout goes on without us, so it keeps its turn unless the server has said no.
            if _is_refusal(error):
                self._turns.release(self._ref)
            await self._pause_after(situation, error)
        else:
            if result.state is StepState.FAILED:
                # A failure that is found again after a restart bears on no more than it did at first.
                latest = cargo(changes).changed + self._depot.pace.options.timeout
                self._turns.fail(self._ref, cargo(changes), min(self._client.clock.now(), latest))
            elif result.state is StepState.DONE:
                self._verified = set(situation.owed)
                self._turns.failed.pop(self._ref, None)
            self._rest_until = time.monotonic() + _REST_SECONDS.get(result.state, 0)
            self._turns.release(self._ref)
            self._reports.ended(situation, result, "restart", changes)
        self._following = None
        self._depot.wake(self._ref)

    def _settle(self, situation: Situation) -> float | None:
        """Tell the tracker of each object that this workload needs nothing more from."""
        if self._following or self._ref in self._turns.failed or not (owed := situation.owed):
            return None
        if (wait := max(situation.found_at(owed)) + _STATUS_SECONDS - time.monotonic()) > 0:
            return wait
        unfinished = {ref for ref, _, _ in situation.due.keys() | (situation.stamped.keys() - self._verified)}
        for ref, tracked in situation.tracked.items():
            if tracked.owed and ref not in unfinished:
                self._depot.tracker.settle(self._ref, ref, tracked.owed)
        return None

    def _delivery(self, situation: Situation) -> Delivery:
        deadline = time.monotonic() + self._depot.pace.options.timeout
        return Delivery(self._client, situation.plan, self._reports.progress, deadline, self._turns.troubled)

    async def _pause_after(self, situation: Situation, error: ServiceError) -> None:
        self._events.warning(situation.workload.body, "Interrupted", f"the delivery is tried again: {error}")
        await asyncio.sleep(_STUCK_SECONDS if _is_refusal(error) else 1)


def _is_refusal(error: ServiceError) -> bool:
    return isinstance(error, ApiError) and error.status < HTTPStatus.TOO_MANY_REQUESTS
