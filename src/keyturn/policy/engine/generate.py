"""Generate rules: the complete set of objects that one trigger asks for."""

from dataclasses import dataclass, field

from keyturn.errors import KeyturnError
from keyturn.kube.objects import Object
from keyturn.policy import ownership
from keyturn.policy.engine.rule_run import RuleRun, applicable_rules
from keyturn.policy.lookups import ApiAddress, Cluster
from keyturn.policy.request import PolicyRequest, RequestState
from keyturn.policy.results import ObjectId, RuleError, RuleResults, RuleStatus
from keyturn.policy.rules import Generator, MissingSourceError, Policies, PolicyRule


@dataclass(slots=True)
class DesiredSet:
    """All that one rule wants for one trigger. It is empty if the trigger is gone or no longer matches."""

    rule: PolicyRule
    trigger: ObjectId
    objects: list[Object] = field(default_factory=list, repr=False)
    # False if the rule broke. Then nothing may be pruned.
    complete: bool = True

    @property
    def synchronize(self) -> bool:
        """If not, create what is missing, and neither update nor prune."""
        assert isinstance(self.rule.action, Generator)
        return self.rule.action.synchronize

    @property
    def labels(self) -> dict[str, str]:
        """Selects what was made for this set. Prune only what `owns` confirms."""
        return ownership.labels(self.rule.full_name, self.trigger)

    def owns(self, body: Object) -> bool:
        return ownership.is_owned(body, self.rule.full_name, self.trigger)


@dataclass(slots=True)
class Generation(RuleResults):
    # One for each generate rule on the trigger's kind.
    sets: list[DesiredSet] = field(default_factory=list)
    # A sentence for each cycle that was stopped.
    cycles: list[str] = field(default_factory=list)
    # The stops that left a rule undone: the sentence, and the object that would have replaced an ancestor, if any.
    undone: list[tuple[PolicyRule, str, Object | None]] = field(default_factory=list, repr=False)
    # What was looked up, found or not. When one of these changes, ask again.
    reads: list[ApiAddress] = field(default_factory=list)


def generate(policies: Policies, request: PolicyRequest, cluster: Cluster | None = None) -> Generation:
    """The answer rests on state alone. To reconcile, pass a live trigger as a CREATE and a gone one as a DELETE."""
    generation = Generation()
    rules = policies.select("generate", request.subject)
    if not rules:
        return generation
    state = RequestState(request, cluster)
    for rule in applicable_rules(state, rules):
        run = RuleRun(state, rule, state.object)
        desired = DesiredSet(rule, state.identity)
        generation.sets.append(desired)
        try:
            if (request.operation != "DELETE" or rule.selection.names_deletion) and run.matches():
                generation.results.append(run.result(*_fill(run, desired, generation)))
        except KeyturnError as error:
            desired.objects, desired.complete = [], isinstance(error, MissingSourceError)
            generation.results.append(run.failure(error))
    generation.reads = list(state.seen)
    return generation


def _fill(run: RuleRun, desired: DesiredSet, generation: Generation) -> tuple[RuleStatus, str]:
    cycles = generation.cycles
    scope = run.enter()
    if scope is None:
        return RuleStatus.SKIP, "preconditions not met"
    rule = run.rule
    assert isinstance(rule.action, Generator)
    lineage = [*ownership.lineage(run.body), (desired.trigger, rule.full_name)]
    if any(earlier == rule.full_name for _, earlier in lineage[:-1]):
        cycles.append(ownership.name_cycle(lineage))
        # A rule that only meets its own product has done all that it was meant to.
        if lineage[-2][1] != rule.full_name:
            generation.undone.append((rule, cycles[-1], None))
        return RuleStatus.SKIP, cycles[-1]
    made: dict[ObjectId, Object] = {}
    for body in rule.action.make(scope, rule.text):
        identity = ObjectId.of(body)
        if any(identity == ancestor for ancestor, _ in lineage):
            cycles.append(ownership.name_cycle(lineage, identity))
            if desired.synchronize:
                generation.undone.append((rule, cycles[-1], body))
        elif made.setdefault(identity, body) != body:
            raise RuleError(f"{identity} is generated twice, with different contents")
    desired.objects = [ownership.marked(body, lineage) for body in made.values()]
    return (RuleStatus.PASS, "") if made else (RuleStatus.SKIP, "nothing to generate")
