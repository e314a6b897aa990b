"""Admission: one request through the mutate and validate rules.

Without a cluster, a rule that needs a look-up gives an error result.
"""

from dataclasses import replace

from keyturn.errors import KeyturnError
from keyturn.kube.objects import Object
from keyturn.policy.engine.idempotence import IdempotenceGuard
from keyturn.policy.engine.rule_run import RuleRun, applicable_rules
from keyturn.policy.lookups import Cluster
from keyturn.policy.objects import as_written
from keyturn.policy.request import PolicyRequest, RequestState
from keyturn.policy.results import PolicyReview, RuleError, RuleResult, RuleStatus
from keyturn.policy.rules import Mutation, Policies, Validation

_PRECONDITIONS_UNMET = "preconditions not met"


def review(policies: Policies, request: PolicyRequest, cluster: Cluster | None = None) -> PolicyReview:
    """Mutate, then validate the result, as the API server's two rounds of webhooks do."""
    mutated = mutate(policies, request, cluster)
    validated = validate(policies, replace(request, object=mutated.object), cluster)
    return PolicyReview(mutated.object, results=mutated.results + validated.results)


def mutate(policies: Policies, request: PolicyRequest, cluster: Cluster | None = None) -> PolicyReview:
    """Run the mutate rules, each on the result of those before it. Running them on their own result changes nothing."""
    rules = policies.select("mutate", request.subject)
    if not rules or request.object is None or request.operation not in ("CREATE", "UPDATE"):
        return PolicyReview(request.object)
    state = RequestState(request, cluster)
    body = state.object
    idempotence = IdempotenceGuard(state)
    results = []
    for rule in applicable_rules(state, rules):
        run = RuleRun(state, rule, body)
        try:
            if not run.matches():
                continue
            after = idempotence.apply(run, _apply_mutation)
            if after is None or after is body:
                results.append(
                    run.result(RuleStatus.SKIP, _PRECONDITIONS_UNMET if after is None else "nothing to change")
                )
            else:
                results.append(run.result(RuleStatus.PASS))
                body = after
        except KeyturnError as error:
            results.append(run.failure(error))
    if body is state.object:
        return PolicyReview(request.object, results=results)
    return PolicyReview(
        as_written(idempotence.mark(body, _apply_mutation), request.object, state.namespace), results=results
    )


def validate(policies: Policies, request: PolicyRequest, cluster: Cluster | None = None) -> PolicyReview:
    """Run the validate rules on the object as it is. No marker on it changes a verdict."""
    rules = policies.select("validate", request.subject)
    if not rules:
        return PolicyReview(request.object)
    state = RequestState(request, cluster)
    results = []
    for rule in applicable_rules(state, rules):
        run = RuleRun(state, rule, state.object)
        try:
            if run.matches():
                results.append(_apply_validation(run))
        except KeyturnError as error:
            results.append(run.failure(error))
    return PolicyReview(request.object, results=results)


def _apply_mutation(run: RuleRun) -> Object | None:
    """Return the patched object, or None if the preconditions do not hold."""
    assert isinstance(run.rule.action, Mutation)
    with run.time_limit():
        scope = run.enter()
        if scope is None:
            return None
        after = run.rule.action.apply(scope, run.view, run.rule.text)
    if after is run.view:
        return run.body
    if run.rule.policy.namespace:
        run.reader.confine(after.get("metadata", {}).get("namespace", ""), after["kind"])
    return run.with_view(after)


def _apply_validation(run: RuleRun) -> RuleResult:
    action = run.rule.action
    assert isinstance(action, Validation)
    status, message = _judge(run, action)
    if status is not RuleStatus.FAIL or not run.is_enforced():
        return run.result(status, message)
    if action.allows_existing and run.state.request.operation == "UPDATE" and _failed_before(run, action):
        return run.result(RuleStatus.SKIP, "the stored object fails too, and allowExistingViolations is on")
    return run.result(status, message, denies=True)


def _judge(run: RuleRun, action: Validation) -> tuple[RuleStatus, str]:
    with run.time_limit():
        scope = run.enter()
        if scope is None:
            return RuleStatus.SKIP, _PRECONDITIONS_UNMET
        return action.judge(scope, None if run.state.request.operation == "DELETE" else run.view)


def _failed_before(run: RuleRun, action: Validation) -> bool:
    """Whether the stored object, which this request would replace, fails the rule too."""
    request = run.state.request
    if request.old_object is None:
        return False
    state = RequestState(
        replace(request, operation="CREATE", object=request.old_object, old_object=None), run.state.cluster
    )
    earlier = RuleRun(state, run.rule, state.object)
    try:
        return earlier.matches() and _judge(earlier, action)[0] is RuleStatus.FAIL
    except RuleError:
        return False
