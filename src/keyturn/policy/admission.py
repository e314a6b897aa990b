"""One request through the mutate and validate rules.

Without a cluster, a rule that needs a look-up gives an error result. None of these functions raises for a bad object.
"""

from dataclasses import replace

from keyturn.errors import KeyturnError
from keyturn.kube.objects import Object
from keyturn.policy.lookups import Cluster
from keyturn.policy.mutation import Mutation
from keyturn.policy.objects import as_written
from keyturn.policy.once import Once
from keyturn.policy.request import Request
from keyturn.policy.results import Result, Review, RuleError, Status
from keyturn.policy.rules import Policies
from keyturn.policy.run import Run, Session
from keyturn.policy.validation import Validation

_UNMET = "preconditions not met"


def review(policies: Policies, request: Request, cluster: Cluster | None = None) -> Review:
    """Mutate, then validate the result, as the API server's two rounds of webhooks do."""
    mutated = mutate(policies, request, cluster)
    validated = validate(policies, replace(request, object=mutated.object), cluster)
    return Review(mutated.object, results=mutated.results + validated.results)


def mutate(policies: Policies, request: Request, cluster: Cluster | None = None) -> Review:
    """Each rule sees what the earlier ones made. Calling this again on its own result changes nothing."""
    rules = policies.select("mutate", request.subject)
    if not rules or request.object is None or request.operation not in ("CREATE", "UPDATE"):
        return Review(request.object)
    session = Session(request, cluster)
    body = session.object
    once = Once(session)
    results = []
    for rule in session.in_turn(rules):
        run = Run(session, rule, body)
        try:
            if not run.matches():
                continue
            after = once.apply(run, _patched)
            if after is None or after is body:
                results.append(run.result(Status.SKIP, _UNMET if after is None else "nothing to change"))
            else:
                results.append(run.result(Status.PASS))
                body = after
        except KeyturnError as error:
            results.append(run.failure(error))
    if body is session.object:
        return Review(request.object, results=results)
    return Review(as_written(once.mark(body, _patched), request.object, session.namespace), results=results)


def validate(policies: Policies, request: Request, cluster: Cluster | None = None) -> Review:
    """Judges the object as it is: no annotation on it changes the verdict."""
    rules = policies.select("validate", request.subject)
    if not rules:
        return Review(request.object)
    session = Session(request, cluster)
    results = []
    for rule in session.in_turn(rules):
        run = Run(session, rule, session.object)
        try:
            if run.matches():
                results.append(_validated(run))
        except KeyturnError as error:
            results.append(run.failure(error))
    return Review(request.object, results=results)


def _patched(run: Run) -> Object | None:
    """None if the preconditions do not hold."""
    scope = run.enter()
    if scope is None:
        return None
    assert isinstance(run.rule.action, Mutation)
    after = run.rule.action.apply(scope, run.view, run.rule.text)
    if after is run.view:
        return run.body
    if run.rule.policy.namespace:
        run.reader.confine(after.get("metadata", {}).get("namespace", ""), after["kind"])
    return run.with_view(after)


def _validated(run: Run) -> Result:
    action = run.rule.action
    assert isinstance(action, Validation)
    status, message = _judged(run, action)
    if status is not Status.FAIL or not run.is_enforced():
        return run.result(status, message)
    if action.allows_existing and run.session.request.operation == "UPDATE" and _failed_before(run, action):
        return run.result(Status.SKIP, "the stored object fails too, and allowExistingViolations is on")
    return run.result(status, message, denies=True)


def _judged(run: Run, action: Validation) -> tuple[Status, str]:
    scope = run.enter()
    if scope is None:
        return Status.SKIP, _UNMET
    return action.judge(scope, None if run.session.request.operation == "DELETE" else run.view)


def _failed_before(run: Run, action: Validation) -> bool:
    request = run.session.request
    if request.old_object is None:
        return False
    session = Session(
        replace(request, operation="CREATE", object=request.old_object, old_object=None), run.session.cluster
    )
    earlier = Run(session, run.rule, session.object)
    try:
        return earlier.matches() and _judged(earlier, action)[0] is Status.FAIL
    except RuleError:
        return False
