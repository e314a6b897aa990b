"""Running mutate-existing rules, to find the patches that one trigger asks for in other objects."""

from dataclasses import dataclass, field

from keyturn.errors import KeyturnError
from keyturn.kube.objects import Object
from keyturn.policy.engine.rule_run import RuleRun, applicable_rules
from keyturn.policy.lookups import Cluster, ClusterReader
from keyturn.policy.request import PolicyRequest, RequestState
from keyturn.policy.results import ObjectId, RuleResults, RuleStatus
from keyturn.policy.rules import Policies, Preconditions, Targets
from keyturn.policy.variables import VariableScope


@dataclass(slots=True)
class TargetPatch:
    """A change to one target. `after` must be written on the condition of `before`'s resourceVersion."""

    before: Object = field(repr=False)
    after: Object = field(repr=False)
    # Whether applying the rules to `after` would change nothing more. A patch that is not idempotent must be written
    # once for each change of the trigger, and never on a resync.
    is_idempotent: bool


@dataclass(slots=True)
class TargetPatches(RuleResults):
    """What the mutate-existing rules ask for one trigger. The results are about the targets."""

    # One for each target that changes, with the work of all rules.
    patches: list[TargetPatch] = field(default_factory=list)


def patch_existing(
    policies: Policies, request: PolicyRequest, cluster: Cluster | None = None, *, targets: Cluster | None = None
) -> TargetPatches:
    """Return the patches that the rules ask for. Targets are sought in `targets`, or else in `cluster`."""
    found = TargetPatches()
    rules = policies.select("targets", request.subject)
    if not rules:
        return found
    state = RequestState(request, cluster)
    patches: dict[ObjectId, TargetPatch] = {}
    for rule in applicable_rules(state, rules):
        run = RuleRun(state, rule, state.object)
        assert isinstance(rule.action, Targets)
        try:
            if not run.matches():
                continue
            reader = ClusterReader(targets, rule.policy.namespace, {}) if targets else run.reader
            with run.time_limit():
                scope = run.enter()
                chosen = list(rule.action.find(scope, reader)) if scope is not None else []
        except KeyturnError as error:
            found.results.append(run.failure(error))
            continue
        if scope is None or not chosen:
            found.results.append(run.result(RuleStatus.SKIP, "preconditions not met" if scope is None else "no target"))
            continue
        for preconditions, target in chosen:
            identity = ObjectId.of(target)
            patch = patches.setdefault(identity, TargetPatch(target, target, is_idempotent=True))
            try:
                with run.time_limit(patch.after):
                    after = rule.action.patched(scope, preconditions, patch.after, rule.text)
            except KeyturnError as error:
                found.results.append(run.failure(error, identity))
                continue
            found.results.append(
                run.result(RuleStatus.SKIP if after is patch.after else RuleStatus.PASS, about=identity)
            )
            if after is not patch.after:
                patch.after = after
                patch.is_idempotent &= not rule.is_nondeterministic and _is_idempotent(run, scope, preconditions, after)
    found.patches = [patch for patch in patches.values() if patch.after != patch.before]
    return found


def _is_idempotent(run: RuleRun, scope: VariableScope, preconditions: Preconditions, body: Object) -> bool:
    assert isinstance(run.rule.action, Targets)
    try:
        with run.time_limit(body):
            return run.rule.action.patched(scope, preconditions, body, run.rule.text) is body
    except KeyturnError:
        return False
