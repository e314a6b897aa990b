"""Generate rules: the complete set of objects that one trigger asks for."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Final

from keyturn.errors import KeyturnError
from keyturn.kube.objects import Object
from keyturn.kube.refs import is_name, is_namespace
from keyturn.policy import ownership
from keyturn.policy.changes import at
from keyturn.policy.conditions import Loop
from keyturn.policy.lookups import Address, Cluster
from keyturn.policy.objects import as_stored, check_written, is_cluster_scoped, parse_kind, plural
from keyturn.policy.request import Request
from keyturn.policy.results import Identity, RuleError, Status, Verdicts
from keyturn.policy.rules import Policies, Rule
from keyturn.policy.run import Run, Session
from keyturn.policy.scope import Scope
from keyturn.policy.selectors import check_selector, selects
from keyturn.policy.syntax import Node
from keyturn.policy.trees import Text, compile_tree

_RECIPE = ("apiVersion", "kind", "name", "namespace", "uid", "data", "clone", "cloneList")


@dataclass(slots=True)
class DesiredSet:
    """All that one rule wants for one trigger. It is empty if the trigger is gone or no longer matches."""

    rule: Rule
    trigger: Identity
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
class Generation(Verdicts):
    # One for each generate rule on the trigger's kind.
    sets: list[DesiredSet] = field(default_factory=list)
    # A sentence for each cycle that was stopped.
    cycles: list[str] = field(default_factory=list)
    # The stops that left a rule undone: the sentence, and the object that would have replaced an ancestor, if any.
    undone: list[tuple[Rule, str, Object | None]] = field(default_factory=list, repr=False)
    # What was looked up, found or not. When one of these changes, ask again.
    reads: list[Address] = field(default_factory=list)


def generate(policies: Policies, request: Request, cluster: Cluster | None = None) -> Generation:
    """The answer rests on state alone. To reconcile, pass a live trigger as a CREATE and a gone one as a DELETE."""
    generation = Generation()
    rules = policies.select("generate", request.subject)
    if not rules:
        return generation
    session = Session(request, cluster)
    for rule in session.in_turn(rules):
        run = Run(session, rule, session.object)
        desired = DesiredSet(rule, session.identity)
        generation.sets.append(desired)
        try:
            if (request.operation != "DELETE" or rule.selection.names_deletion) and run.matches():
                generation.results.append(run.result(*_fill(run, desired, generation)))
        except KeyturnError as error:
            desired.objects, desired.complete = [], isinstance(error, _NoSource)
            generation.results.append(run.failure(error))
    generation.reads = list(session.seen)
    return generation


def _fill(run: Run, desired: DesiredSet, generation: Generation) -> tuple[Status, str]:
    cycles = generation.cycles
    scope = run.enter()
    if scope is None:
        return Status.SKIP, "preconditions not met"
    rule = run.rule
    assert isinstance(rule.action, Generator)
    lineage = [*ownership.lineage(run.body), (desired.trigger, rule.full_name)]
    if any(earlier == rule.full_name for _, earlier in lineage[:-1]):
        cycles.append(ownership.name_cycle(lineage))
        # A rule that only meets its own product has done all that it was meant to.
        if lineage[-2][1] != rule.full_name:
            generation.undone.append((rule, cycles[-1], None))
        return Status.SKIP, cycles[-1]
    made: dict[Identity, Object] = {}
    for body in rule.action.make(scope, rule.text):
        identity = Identity.of(body)
        if any(identity == ancestor for ancestor, _ in lineage):
            cycles.append(ownership.name_cycle(lineage, identity))
            if desired.synchronize:
                generation.undone.append((rule, cycles[-1], body))
        elif made.setdefault(identity, body) != body:
            raise RuleError(f"{identity} is generated twice, with different contents")
    desired.objects = [ownership.marked(body, lineage) for body in made.values()]
    return (Status.PASS, "") if made else (Status.SKIP, "nothing to generate")


class _NoSource(RuleError):
    """The desired set is known, and empty: a copy follows its source."""


class Generator:
    stage: Final = "generate"

    def __init__(self, node: Node, spec: Node) -> None:
        node.allow(*_RECIPE, "foreach", "synchronize", "generateExisting", "orphanDownstreamOnPolicyDelete")
        self.synchronize = node["synchronize"].flag(False)
        # For the controller: whether triggers older than the policy count.
        for_policy = spec["generateExisting"].flag(spec["generateExistingOnPolicyUpdate"].flag(False))
        self.covers_existing = node["generateExisting"].flag(for_policy)
        # Only checked: objects outlive their rule whatever this says.
        node["orphanDownstreamOnPolicyDelete"].flag(False)
        self._recipes: list[tuple[Loop | None, _Recipe]] = [(None, _Recipe(node))] if not node["foreach"] else []
        for each in node["foreach"].items():
            node.one_of("data", "clone", "cloneList", "foreach")
            each.allow(*_RECIPE, "list", "context", "preconditions")
            self._recipes.append((Loop(each, 0), _Recipe(each)))

    def make(self, scope: Scope, policy_text: str) -> Iterator[Object]:
        for loop, recipe in self._recipes:
            for inner in loop.scopes(scope) if loop else [scope]:
                for body in recipe.make(inner):
                    yield check_written({}, body, policy_text)


class _Recipe:
    def __init__(self, node: Node) -> None:
        # Kyverno lets a rule give none of these, for an object with no content.
        self._way = node.one_of("data", "clone", "cloneList", default="data")
        is_list = self._way == "cloneList"
        self._kind, self._name = (Text(node[name], "" if is_list else None) for name in ("kind", "name"))
        self._api_version, self._namespace = Text(node["apiVersion"], ""), Text(node["namespace"], "")
        self._data = compile_tree(node["data"])
        source = node["cloneList"].allow("namespace", "kinds", "selector") if is_list else node["clone"]
        if self._way == "clone":
            source.allow("namespace", "name")
        self._source_namespace = Text(source["namespace"], "")
        self._source_name = Text(source["name"], None if self._way == "clone" else "")
        self._kinds = [parse_kind(kind) for kind in source["kinds"].texts()]
        self._selector = compile_tree(check_selector(source["selector"]))
        if is_list and not self._kinds:
            raise source.error("cloneList needs kinds")

    def make(self, scope: Scope) -> Iterator[Object]:
        reader = scope.reader
        namespace = self._namespace.render(scope) or reader.home
        source_namespace = self._source_namespace.render(scope) or reader.home
        if self._way == "cloneList":
            selector: Any = self._selector.render(scope) or {}

            def is_chosen(source: Object) -> bool:
                labels = at(source, ("metadata", "labels"), None) or {}
                return selects(selector, labels) and Identity.of(source).namespace != namespace

            for api_version, kind in self._kinds:
                for source in reader.select(Address(api_version, plural(kind), source_namespace), is_chosen):
                    identity = Identity(api_version, kind, namespace, Identity.of(source).name)
                    yield _placed(ownership.copied(source), identity, scope)
            return
        usual_version, kind = parse_kind(self._kind.render(scope))
        identity = Identity(self._api_version.render(scope) or usual_version, kind, namespace, self._name.render(scope))
        if self._way == "data":
            yield _placed(self._data.render(scope) or {}, identity, scope)
            return
        address = Address(identity.api_version, plural(kind), source_namespace, self._source_name.render(scope))
        if address[2:] != identity[2:]:
            found = reader.get(address)
            if found is None:
                name, place = self._source_name.shown(scope), self._source_namespace.shown(scope) or reader.home
                raise _NoSource(f"the source to clone, {Identity('', kind, place, name)}, does not exist")
            yield _placed(ownership.copied(found), identity, scope)


def _placed(content: Any, identity: Identity, scope: Scope) -> Object:
    api_version, kind, namespace, name = identity
    scope.reader.confine(namespace, kind)
    if not isinstance(content, dict) or not isinstance(content.get("metadata") or {}, dict):
        raise RuleError("generate.data and its metadata must be mappings")
    # The names of roles and their bindings may have colons.
    if not is_name(name if api_version == "v1" else name.replace(":", "-")):
        raise RuleError("the generated name is not valid: use up to 253 lower-case letters, digits, '-' and '.'")
    if not is_namespace(namespace) and (namespace or (api_version == "v1" and not is_cluster_scoped(kind))):
        raise RuleError("generate.namespace is missing or not a valid name")
    place = {"name": name} | ({"namespace": namespace} if namespace and not is_cluster_scoped(kind) else {})
    rest = {key: value for key, value in (content.get("metadata") or {}).items() if key not in ("name", "namespace")}
    head = {"apiVersion": api_version, "kind": kind, "metadata": place | rest}
    return as_stored(head | {key: value for key, value in content.items() if key not in head})
