"""Carrying out a rotation, one step of its journal after another."""

import asyncio
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial

from keyturn.cluster.client import Client
from keyturn.cluster.errors import ApiError
from keyturn.delivery import Outcome, Progress, StepState, apply_plan
from keyturn.errors import InputError, KeyturnError
from keyturn.plan import Action, Options, Plan, matches_workload
from keyturn.render.provenance import Origin
from keyturn.rotation import dynamic, first, secret, syncs
from keyturn.rotation.copies import remembered
from keyturn.rotation.holders import Holder, find_holders
from keyturn.rotation.hooks import run_hook
from keyturn.rotation.journal import Journal, Step
from keyturn.rotation.lock import exclusively
from keyturn.rotation.prepare import Proposal, revokes, turn_back
from keyturn.rotation.request import Stopped
from keyturn.stores.store import UnavailableError
from keyturn.stores.vault import writes

_ORDER = list(Step)


class End(StrEnum):
    ROTATED = "rotated"
    RESTORED = "restored"
    UNFINISHED = "unfinished"
    UNCHANGED = "unchanged"
    REFUSED = "refused"
    PLANNED = "planned"


@dataclass(repr=False)
class Report:
    proposal: Proposal
    end: End = End.UNFINISHED
    # Why it turned back.
    back: str = ""
    deliveries: list[Outcome] = field(default_factory=list)
    holders: list[Holder] = field(default_factory=list)
    revoked: bool = False
    error: KeyturnError | None = None
    # Whether this run got as far as its first step.
    began: bool = False
    first: str = ""

    def __post_init__(self) -> None:
        state = self.proposal.journal.state
        self.back, self.first = state.back, state.first.partition("/")[2]

    @property
    def succeeded(self) -> bool:
        request = self.proposal.request
        last = self.deliveries[-1:]
        if self.end is End.ROTATED:
            return all(each.beyond_doubt if request.strict else each.delivered for each in last)
        return self.end is End.UNCHANGED or (self.end is End.RESTORED and request.abort)


async def rotate(client: Client, proposal: Proposal, progress: Progress) -> Report:
    """Raises only if it leaves nothing issued or written."""
    report = Report(proposal)
    if not proposal.has_work:
        report.end = End.UNCHANGED
        return report
    try:
        if proposal.request.keeper:
            # It has its own election. Against any other run, each write of the journal names the version before.
            await _Run(client, report, progress).run()
        else:
            await exclusively(client, proposal.request.secret, progress, lambda own: _Run(own, report, progress).run())
    except KeyturnError as error:
        if not report.began and not isinstance(error, Stopped):
            raise
        report.end, report.error = End.UNFINISHED, error
    if report.end is End.REFUSED and report.error and not isinstance(report.error, dynamic.ShortToken):
        raise report.error
    return report


class _Run:
    def __init__(self, client: Client, report: Report, progress: Progress) -> None:
        self._client = client
        self._report = report
        self._progress = progress
        self._proposal = report.proposal
        self._request = report.proposal.request
        self._journal = report.proposal.journal
        self._state = report.proposal.journal.state
        self._ref = report.proposal.request.secret

    async def run(self) -> None:
        journal, state = self._journal, self._state
        has_moved = (await Journal.read(self._client, self._ref)).version != journal.version
        if has_moved or not (self._proposal.resumes or await self._holds_old()):
            raise Stopped(f"another rotation or a write changed {self._ref.qualified} after this plan was made")
        if self._proposal.resumes:
            await self._replace_expired()
        steps = {
            Step.ISSUE: self._issue,
            Step.ACTIVATE: self._activate,
            Step.WRITE: self._write,
            Step.FIRST: self._try_first,
            Step.DELIVER: self._deliver,
            Step.CONFIRM: self._confirm,
            Step.REVOKE: self._revoke,
        }
        while state.step is not Step.DONE:
            # The store may have the value from here on, whenever this run dies.
            state.published |= state.step is Step.WRITE and not state.back
            await journal.save(self._client)
            self._report.began = True
            step, back = state.step, state.back
            await steps[step]()
            if state.back == back:
                state.step = _ORDER[_ORDER.index(step) + 1]
        await secret.hold(self._client, await secret.read(self._client, self._ref), on=False)
        await journal.close(self._client)
        if self._report.end is End.UNFINISHED:
            self._report.end = End.RESTORED if state.back else End.ROTATED

    async def _replace_expired(self) -> None:
        """A lease can run out while a rotation waits for its rerun."""
        state = self._state
        if state.back and state.published and await self._has_lost_old():
            self._say("the old lease has ended, so there is nothing to go back to")
            state.back = self._report.back = ""
            state.step, state.lapsed = Step.ACTIVATE, True
        if not state.back and await dynamic.has_ended(self._client, self._request, state.new_lease):
            self._say("the new lease has ended meanwhile, so another is needed")
            state.strays += [state.new_lease.accessor] if state.new_lease else []
            state.step, state.new_lease, state.activated, state.lapsed = Step.ISSUE, None, False, True

    async def _issue(self) -> None:
        if not self._request.dynamic:
            return
        try:
            await dynamic.issue(self._client, self._request, self._journal)
        except (UnavailableError, ApiError, Stopped):
            raise
        except KeyturnError as error:
            if self._state.published:
                raise
            self._report.end, self._report.error = End.REFUSED, error
            turn_back(self._journal, error.message)
        else:
            self._say(f"issued a credential from {self._request.dynamic}")

    async def _activate(self) -> None:
        try:
            await self._make_valid()
        except Stopped as error:
            # Consumers get the old value back regardless. The new one stays valid until this has succeeded.
            if not self._state.back:
                raise
            self._say(error.message)

    async def _make_valid(self) -> None:
        """Going back too, for a backend that keeps one password, or retires whichever came first."""
        if self._request.activate and self._journal.incoming and not self._state.activated:
            await run_hook("--activate", self._request.activate, self._journal.incoming, self._request)
            self._state.activated = True
            self._say(f"activated the {'old' if self._state.back else 'new'} value")

    async def _write(self) -> None:
        client, journal, state = self._client, self._journal, self._state
        if not state.published:
            return
        live = await secret.read(client, self._ref)
        held = secret.held(live, state.keys)
        # Going back fills a template's key that the Secret may never have got.
        is_old = {key: value for key, value in journal.old.items() if key in state.templates} | held == journal.old
        if not (is_old or held == journal.new or state.lapsed):
            raise Stopped(f"something else changed {self._ref.qualified} during the rotation")
        if held == journal.new and not state.arrived:
            state.arrived = True
            await journal.save(client)
        await secret.hold(client, live, on=True)
        sync = self._proposal.sync
        plan = partial(secret.plan_write, client, self._request, journal.incoming, by_sync=bool(sync))
        # No workload yet, so that the first one's failure is told from a failed write.
        options = replace(self._request.options, probe=False, skip=("*",), manual=True)
        made = self._allowed(await plan(options))
        if state.kv:
            before, after = (
                {state.keys[k]: v for k, v in each.items()} for each in (journal.outgoing, journal.incoming)
            )
            version = await self._request.in_vault(state.kv, partial(writes.swap, before=before, after=after))
            self._say(f"{state.kv} has the {'old' if state.back else 'new'} value, as version {version}")
            if not sync:
                made = self._allowed(await plan(options, origin=Origin(state.kv, str(version))))
        if sync and live:
            await syncs.follow(client, made, live, journal.incoming, self._progress)
        elif made.writes:
            outcome = await apply_plan(client, made, lambda ref, text: None if ref else self._say(text))
            if outcome.error:
                raise outcome.error
        state.arrived |= not state.back

    async def _try_first(self) -> None:
        state, options = self._state, self._request.options
        if not state.first or not state.arrived:
            return
        # A StatefulSet would wait for ever for the Pod that the new value broke.
        evict = options.evict or (bool(state.back) and "/statefulset/" in state.first)
        outcome = await self._carry(
            replace(options, only=(state.first,), evict=evict, why_left_out=f"{state.first} goes first")
        )
        if state.back or await self._has_lost_old() or not self._journal.has_way_back:
            return
        if outcome.error:
            raise outcome.error
        result = next((each for each in outcome.results if matches_workload(state.first, each.step.workload.ref)), None)
        if result and result.state is StepState.FAILED:
            self._go_back(f"{result.step.workload.ref} failed: {result.detail}")
        elif result and result.state not in (StepState.DONE, StepState.SKIPPED) and not self._request.keeper:
            raise Stopped(f"{result.step.workload.ref} goes first, and has not moved: {result.detail}")
        elif not result or result.step.action is Action.REFRESH:
            for workload in outcome.plan.snapshot.workloads:
                if matches_workload(state.first, workload.ref) and (
                    trouble := await first.soak(self._client, workload)
                ):
                    self._go_back(f"{workload.ref} failed: {trouble}")

    async def _deliver(self) -> None:
        if not self._state.arrived:
            return
        outcome = await self._carry(self._request.options)
        if not outcome.delivered and not await self._stops_waiting():
            raise outcome.error or Stopped("not every consumer has moved")

    async def _confirm(self) -> None:
        if not self._state.published or not revokes(self._request, self._journal):
            return
        if self._state.arrived and self._proposal.resumes and not self._report.deliveries:
            # What held the last run back may be something that this one can move.
            await self._deliver()
        await self._check_holders()
        if self._request.grace and not self._report.holders:
            self._say(f"every consumer has moved; waiting {self._request.grace:g} s before revoking")
            await asyncio.sleep(self._request.grace)
            await self._check_holders()
        state = self._state
        if await dynamic.has_ended(self._client, self._request, state.lease if state.back else state.new_lease):
            raise Stopped(f"the {'old' if state.back else 'new'} lease has ended meanwhile; a rerun replaces it")

    async def _revoke(self) -> None:
        request, journal, state = self._request, self._journal, self._state
        if self._proposal.resumes and state.published and not self._report.deliveries and revokes(request, journal):
            await self._check_holders()
        if request.revoke and journal.outgoing:
            await self._make_valid()
            await run_hook("--revoke", request.revoke, journal.outgoing, request)
        await dynamic.revoke(request, journal, state.new_lease if state.back else state.lease)
        if revokes(request, journal):
            self._report.revoked = True
            self._say(f"revoked the {'new' if state.back else 'old'} credential")

    async def _check_holders(self) -> None:
        self._report.holders = await find_holders(self._client, self._request, self._journal)
        if self._report.holders and not await self._stops_waiting():
            await self._journal.save(self._client)
            raise Stopped(f"the {'new' if self._state.back else 'old'} credential may still be in use")

    async def _carry(self, options: Options) -> Outcome:
        """Deliver what the Secret holds, with no restart that the user has not seen in the plan."""
        state = self._state
        keys = [*state.keys, *remembered(self._journal).get(self._ref, ())]
        plan = await secret.plan_delivery(self._client, self._ref, keys, options)
        if secret.held(plan.snapshot.objects[self._ref], state.keys) != self._journal.incoming:
            raise Stopped(f"something else changed {self._ref.qualified} during the rotation")
        shown = {step.workload.ref for step in self._proposal.plan.steps if step.acts}
        unseen = [first.pattern(s.workload.ref) for s in plan.steps if s.disrupts and s.workload.ref not in shown]
        if unseen and not state.back:
            options = replace(options, skip=(*options.skip, *unseen), why_left_out="not in the confirmed plan")
            plan = await secret.plan_delivery(self._client, self._ref, keys, options)
        outcome = await apply_plan(self._client, self._allowed(plan), self._progress)
        self._report.deliveries.append(outcome)
        return outcome

    def _allowed(self, plan: Plan) -> Plan:
        if plan.refusals:
            raise InputError("; ".join(refusal.message for refusal in plan.refusals))
        return plan

    def _go_back(self, reason: str) -> None:
        self._say(f"going back to the old value, as {reason}")
        self._report.back = reason
        turn_back(self._journal, reason)

    async def _holds_old(self) -> bool:
        return secret.held(await secret.read(self._client, self._ref), self._state.keys) == self._journal.old

    async def _has_lost_old(self) -> bool:
        return await dynamic.has_ended(self._client, self._request, self._state.lease)

    async def _stops_waiting(self) -> bool:
        """For consumers that are behind. Waiting keeps the next rotation out, which a lease cannot always afford."""
        state, request = self._state, self._request
        incoming, outgoing = (state.lease, state.new_lease) if state.back else (state.new_lease, state.lease)
        if request.keeper and (
            not (incoming and outgoing) or self._client.clock.now() > incoming.due(request.keeper.share)
        ):
            # Never revoked past them: it is left to expire.
            state.lease, state.new_lease = (incoming, None) if state.back else (None, incoming)
            return True
        return not request.revoke and await dynamic.has_ended(self._client, request, outgoing)

    def _say(self, text: str) -> None:
        self._progress(None, text)
