"""A rotation: what it will do, how it ended, and how to go on."""

from keyturn.kube.objects import Object
from keyturn.report.outcomes import outcome_data
from keyturn.report.plans import plan_data, plan_lines, summary
from keyturn.report.statuses import tally
from keyturn.report.terminal import coloured, table
from keyturn.rotation.holders import Holder
from keyturn.rotation.journal import Step
from keyturn.rotation.prepare import Proposal
from keyturn.rotation.run import End, Report

_AGAIN = "mend the cause and run the same command again"


def proposal_lines(proposal: Proposal) -> list[str]:
    plan, state = proposal.plan, proposal.journal.state
    if plan.refusals:
        return [*plan_lines(plan), "", summary(plan)]
    if not proposal.has_work:
        return [f"{proposal.request.secret} has this value already."]
    lines = [*plan_lines(plan), ""]
    if state.back:
        lines.append(f"Going back to the old value, as {state.back}:")
    elif proposal.resumes:
        lines.append("Left of an unfinished rotation:")
    lines += [f"  {number}. {text}" for number, text in enumerate(_steps(proposal), 1)]
    if proposal.revokes and proposal.holders:
        lines += ["", "It will stop before revoking, unless these move:", *_holder_table(proposal.holders)]
    return [*lines, "", summary(plan)] if plan.has_work else lines


def report_lines(report: Report) -> list[str]:
    if report.end is End.UNCHANGED:
        return ["Nothing to do."]
    last = report.deliveries[-1] if report.deliveries else None
    left = [result for result in last.results if result.state != "done"] if last else []
    lines = []
    if report.holders:
        lines += ["", *_holder_table(report.holders)]
    elif left:
        lines += ["", *table([[r.step.workload.ref.qualified, coloured(r.state), r.detail] for r in left], "  ")]
    if report.error:
        lines += ["", f"{coloured('refused' if report.end is End.REFUSED else 'error')}: {report.error}"]
    started = [reading for reading in last.statuses if reading.start] if last else []
    return [*lines, "", *_ending(report, f" {tally(started)}" if started else "")]


def report_data(report: Report) -> Object:
    proposal, state = report.proposal, report.proposal.journal.state
    deliveries = [outcome_data(outcome) for outcome in report.deliveries]
    results = {(r["namespace"], r["workload"]): r for delivery in deliveries for r in delivery["results"]}
    holders = proposal.holders if report.end is End.PLANNED else report.holders
    return plan_data(proposal.plan) | {
        "rotation": report.end,
        "next": state.step if proposal.journal.is_open and report.end is not End.REFUSED else None,
        "resumed": proposal.resumes,
        "first": report.first or None,
        "back": report.back or None,
        "revoked": report.revoked,
        "holders": [{"namespace": ref.namespace, "object": str(ref), "reason": reason} for ref, reason in holders],
        "delivered": bool(deliveries) and deliveries[-1]["delivered"] and not report.back,
        "results": list(results.values()),
        "consumers": deliveries[-1]["consumers"] if deliveries else [],
        "error": report.error and str(report.error),
    }


def _steps(proposal: Proposal) -> list[str]:
    request, journal, state = proposal.request, proposal.journal, proposal.journal.state
    retired = "new" if state.back else "old"
    written = f"wait for {proposal.sync} to update {request.secret}" if proposal.sync else f"write {request.secret}"
    first = state.first.partition("/")[2]
    undo = "" if state.back or not journal.old else ", and go back to the old value if that fails"
    texts = {
        Step.ISSUE: request.dynamic and f"take a lease from {request.dynamic}",
        Step.ACTIVATE: request.activate and "run --activate",
        Step.WRITE: f"write {state.kv}, then {written}" if state.kv else written,
        Step.FIRST: first and f"deliver to {first} first{undo}",
        Step.DELIVER: "deliver to the rest" if first else "",
        Step.CONFIRM: proposal.revokes and f"see that nothing holds the {retired} value, and wait {request.grace:g} s",
        Step.REVOKE: f"revoke the {retired} credential" if proposal.revokes else journal.outgoing and _kept(retired),
    }
    order = list(Step)
    return [str(text) for step, text in texts.items() if text and order.index(step) >= order.index(state.step)]


def _kept(which: str) -> str:
    return f"leave the {which} credential valid, as there is no --revoke and no lease of Keyturn's"


def _holder_table(holders: list[Holder]) -> list[str]:
    return table([[ref.qualified, reason] for ref, reason in holders], "  ")


def _ending(report: Report, verdicts: str) -> list[str]:
    state = report.proposal.journal.state
    if report.end is End.ROTATED:
        return [f"Rotated. {'The old credential is revoked.' if report.revoked else 'Nothing was revoked.'}{verdicts}"]
    if report.end is End.RESTORED:
        new = "is revoked" if report.revoked else "was not revoked"
        return [f"Not rotated, as {report.back}.", f"The old value is in place, and the new one {new}.{verdicts}"]
    if report.end is End.REFUSED:
        return ["Not rotated. Nothing was delivered."]
    if not report.began:
        return ["Not rotated. This run changed nothing."]
    if state.back:
        return [f"Not back at the old value yet. It is still valid.{verdicts}", f"To go on, {_AGAIN}."]
    if state.step is Step.REVOKE:
        return [f"Delivered, but the old credential may still be valid.{verdicts}", f"To go on, {_AGAIN}."]
    return [
        f"Not finished. The old credential has not been revoked.{verdicts}",
        f"To go on, {_AGAIN}. To go back, add --abort.",
    ]
