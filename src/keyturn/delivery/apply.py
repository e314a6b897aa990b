"""One run: write, plan again from what is now stored, deliver, verify.

The second plan needs nothing from the first but consent, so a run that was killed is finished by the next.
"""

import time
from collections.abc import Iterable
from dataclasses import replace

from keyturn.cluster.client import Client
from keyturn.cluster.errors import Conflict, Denied, NotFound
from keyturn.delivery.deliver import deliver
from keyturn.delivery.health import pod_problem
from keyturn.delivery.outcome import Delivery, Outcome, Progress, StepResult, StepState
from keyturn.delivery.write import Writer, verify, with_pending
from keyturn.errors import KeyturnError
from keyturn.kube.live_object import LiveObject
from keyturn.kube.refs import KeyRef, Ref
from keyturn.live import check_permissions, observe, read_snapshot
from keyturn.plan import Action, Plan, Step, Verb, draft, finish
from keyturn.verdicts import Verdict


async def execute(client: Client, plan: Plan, progress: Progress) -> Outcome:
    """Raises only if nothing was changed."""
    await check_permissions(client, plan)
    run = _Run(client, plan, progress)
    try:
        await run.carry_out()
    except KeyturnError as error:
        if not (run.writer.written or run.writer.unsure or run.outcome.results):
            raise
        run.outcome.error = error
    run.outcome.written = [found for found in plan.writes if found.ref in run.writer.written]
    run.outcome.unsure = [found for found in plan.writes if found.ref in run.writer.unsure]
    return run.outcome


class _Run:
    def __init__(self, client: Client, plan: Plan, progress: Progress) -> None:
        self.writer = Writer(client, plan)
        self.outcome = Outcome(plan)
        self._client = client
        self._plan = plan
        self._progress = progress
        self._deadline = time.monotonic() + plan.options.timeout

    async def carry_out(self) -> None:
        current = self._plan
        if current.has_work:
            await self._write()
            just_written = {KeyRef(found.ref, key) for found in current.writes for key in found.keys}
            current = await self._plan_again(just_written)
        consented, withheld = self._consented(current)
        delivery = Delivery(self._client, current, self._progress, self._deadline)
        self.outcome.results = await deliver(delivery, consented) + withheld
        if any(step.acts for step in consented) or (self._plan.writes and current.options.probe):
            current = await self._plan_again(set())
            self._review(current)
        self.outcome.readings = current.readings
        await self._close(current)

    async def _write(self) -> None:
        plan = self._plan
        if plan.scope.settles_doubt:
            await self._open_records()
        if not plan.writes:
            return
        await self.writer.write_all()
        count = len(self.writer.written)
        self._progress(None, f"wrote {plan.writes[0].ref}" if count == 1 else f"wrote {count} objects")

    async def _open_records(self) -> None:
        """Track an object that something else wrote, so that its next label edit is not taken for a change."""
        for ref, changes in self._plan.histories.items():
            if stored := self._plan.snapshot.objects[ref]:
                bounded = self._plan.options.is_bounded
                opened = {key: replace(change, pending=True, bounded=bounded) for key, change in changes.items()}
                try:
                    await self.writer.mark(stored, self._plan.snapshot.history(ref) | opened)
                except Conflict:
                    # As a rule, the controller has just written the record.
                    continue
                except Denied as denied:
                    self.outcome.notes.append(
                        f"the keys of {ref} are not tracked, so later verdicts are less sure: {denied}"
                    )

    async def _plan_again(self, unprobed: set[KeyRef]) -> Plan:
        plan = self._plan
        known: Iterable[LiveObject | None] = (plan.snapshot.objects | self.writer.written).values()
        in_scope = [stored for stored in known if stored and stored.ref in plan.scope.objects]
        snapshot = await read_snapshot(self._client, plan.scope.objects, in_scope)
        for found in plan.diffs:
            if found.ref in plan.histories and not found.desired.absent:
                verify(found, snapshot.objects[found.ref])
        again = draft(snapshot, plan.scope, plan.options)
        await observe(self._client, again, unprobed)
        return finish(again)

    def _consented(self, current: Plan) -> tuple[list[Step], list[StepResult]]:
        """The cluster may have moved on while the user read the plan."""
        shown = {step.workload.ref: step for step in self._plan.steps}
        consented, withheld = [], []
        for step in current.steps:
            before = shown.get(step.workload.ref)
            expected = before and (before.disrupts or (before.action is Action.WAIT and not step.evicts))
            is_new = not before or not expected or (step.downtime and not before.downtime)
            if step.disrupts and is_new:
                withheld.append(StepResult(step, StepState.NOT_STARTED, "it came to need this after the plan was made"))
            elif step.action is not Action.NONE:
                consented.append(step)
        return consented, withheld

    def _review(self, current: Plan) -> None:
        """Since its step ended, a new Pod may have begun to crash, or a blocked one restarted by itself."""
        behind = {step.workload.ref for step in current.steps if step.due}
        pods = {workload.ref: workload.pods for workload in current.snapshot.workloads}
        for result in self.outcome.results:
            step = result.step
            if result.state is StepState.BLOCKED and step.workload.ref not in behind:
                result.state, result.detail = StepState.DONE, "its containers restarted by themselves"
            elif result.state is StepState.DONE and step.action is not Action.REFRESH:
                older = {pod["metadata"]["uid"] for pod in step.workload.pods}
                new = (pod for pod in pods.get(step.workload.ref, ()) if pod["metadata"]["uid"] not in older)
                if found := next(filter(None, map(pod_problem, new)), None):
                    result.state, result.detail = StepState.FAILED, found.description

    async def _close(self, current: Plan) -> None:
        """End each delivery that is complete, so that doubt alone restarts nothing more."""
        unfinished: set[Ref] = set()
        for result in self.outcome.results:
            if result.state is not StepState.DONE and not result.step.permanent:
                unfinished |= result.step.workload.references
        permanent = {result.step.workload.ref for result in self.outcome.results if result.step.permanent}
        stale = (r for r in current.readings if r.verdict is Verdict.STALE and r.workload.ref not in permanent)
        unfinished |= {reading.read.source.object for reading in stale}
        doomed = {found.ref for found in self._plan.writes if found.verb is Verb.DELETE}
        for ref, changes in current.histories.items():
            stored = current.snapshot.objects[ref]
            if stored and ref in doomed and self.outcome.delivered:
                await self.writer.delete(stored)
            elif stored and ref in doomed:
                self.writer.written.pop(ref, None)
                self.outcome.notes.append(f"{ref.qualified} is emptied, and is deleted once its consumers have moved")
            elif stored and ref not in unfinished and any(change.pending for change in changes.values()):
                try:
                    await self.writer.mark(stored, with_pending(current.snapshot.history(ref), changes, False))
                except (Conflict, Denied, NotFound):
                    # It stays open, and a later run finds nothing to do but close it.
                    continue
