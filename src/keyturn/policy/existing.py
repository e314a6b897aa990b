"""Mutate rules with `targets`: a trigger changes other objects."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Final

from keyturn.errors import KeyturnError
from keyturn.kube.objects import Object
from keyturn.policy.changes import at
from keyturn.policy.conditions import Guard
from keyturn.policy.lookups import Address, Cluster, Reader
from keyturn.policy.mutation import Mutation
from keyturn.policy.objects import parse_kind, plural
from keyturn.policy.request import Request
from keyturn.policy.results import Identity, RuleError, Status, Verdicts
from keyturn.policy.rules import Policies
from keyturn.policy.run import Run, Session
from keyturn.policy.scope import Scope
from keyturn.policy.selectors import check_selector, glob, has_wildcard, selects
from keyturn.policy.syntax import Node
from keyturn.policy.trees import Text, compile_tree


@dataclass(slots=True)
class TargetPatch:
    """Write `after` on the condition of `before`'s resourceVersion."""

    before: Object = field(repr=False)
    after: Object = field(repr=False)
    # Asking again would change nothing more. If not, ask once for each change of the trigger, and never on a resync.
    settled: bool


@dataclass(slots=True)
class Patches(Verdicts):
    # One for each target that changes, with the work of all rules.
    patches: list[TargetPatch] = field(default_factory=list)


def patch_existing(
    policies: Policies, request: Request, cluster: Cluster | None = None, *, targets: Cluster | None = None
) -> Patches:
    """Results are about the targets, which are sought in `targets`, or else in `cluster`."""
    found = Patches()
    rules = policies.select("targets", request.subject)
    if not rules:
        return found
    session = Session(request, cluster)
    patches: dict[Identity, TargetPatch] = {}
    for rule in session.in_turn(rules):
        run = Run(session, rule, session.object)
        assert isinstance(rule.action, Targets)
        try:
            if not run.matches():
                continue
            scope = run.enter()
            reader = Reader(targets, rule.policy.namespace, {}) if targets else run.reader
            chosen = list(rule.action.find(scope, reader)) if scope is not None else []
        except KeyturnError as error:
            found.results.append(run.failure(error))
            continue
        if scope is None or not chosen:
            found.results.append(run.result(Status.SKIP, "preconditions not met" if scope is None else "no target"))
            continue
        for guard, target in chosen:
            identity = Identity.of(target)
            patch = patches.setdefault(identity, TargetPatch(target, target, settled=True))
            try:
                after = rule.action.patched(scope, guard, patch.after, rule.text)
            except KeyturnError as error:
                found.results.append(run.failure(error, identity))
                continue
            found.results.append(run.result(Status.SKIP if after is patch.after else Status.PASS, about=identity))
            if after is not patch.after:
                patch.after = after
                patch.settled &= not rule.is_volatile and _is_settled(run, scope, guard, after)
    found.patches = [patch for patch in patches.values() if patch.after != patch.before]
    return found


def _is_settled(run: Run, scope: Scope, guard: Guard, body: Object) -> bool:
    assert isinstance(run.rule.action, Targets)
    try:
        return run.rule.action.patched(scope, guard, body, run.rule.text) is body
    except KeyturnError:
        return False


class Targets:
    stage: Final = "targets"

    def __init__(self, node: Node, spec: Node) -> None:
        node.facts.names.add("target")
        self._targets = [_Target(each) for each in node["targets"].items()]
        self._mutation = Mutation(node)
        # For the controller: whether a change of the policy sets the rule off too.
        for_policy = spec["mutateExistingOnPolicyUpdate"].flag(False)
        self.on_policy_update = node["mutateExistingOnPolicyUpdate"].flag(for_policy)

    def find(self, scope: Scope, reader: Reader) -> Iterator[tuple[Guard, Object]]:
        for target in self._targets:
            yield from ((target.guard, body) for body in target.find(scope, reader))

    def patched(self, scope: Scope, guard: Guard, target: Object, policy_text: str) -> Object:
        inner = guard.enter(scope.bind("target", lambda outer: outer.seen_as(target)))
        after = target if inner is None else self._mutation.apply(inner, target, policy_text)
        if Identity.of(after) != Identity.of(target):
            raise RuleError("a patch cannot rename or move its target")
        return after


class _Target:
    def __init__(self, node: Node) -> None:
        node.allow("apiVersion", "kind", "name", "namespace", "selector", "context", "preconditions")
        self._kind = Text(node["kind"])
        if "/" in node["kind"].text():
            raise node["kind"].error("a subresource as a target is not supported")
        self._api_version, self._name, self._namespace = (
            Text(node[name], "") for name in ("apiVersion", "name", "namespace")
        )
        self._selector = compile_tree(check_selector(node["selector"]))
        self.guard = Guard(node)

    def find(self, scope: Scope, reader: Reader) -> Iterator[Object]:
        usual_version, kind = parse_kind(self._kind.render(scope))
        name = self._name.render(scope) or self._name.when_empty("*")
        namespace = self._namespace.render(scope) or reader.home or self._namespace.when_empty("*")
        if reader.home and glob(namespace, reader.home):
            namespace = reader.home
        reader.confine(namespace, kind)
        api_version = self._api_version.render(scope) or usual_version
        address = Address(api_version, plural(kind), "" if has_wildcard(namespace) else namespace, name)
        is_one = address.namespace and not has_wildcard(name)
        selector: Any = self._selector.render(scope) or {}

        def is_chosen(body: Object) -> bool:
            identity, labels = Identity.of(body), at(body, ("metadata", "labels"), None) or {}
            return glob(name, identity.name) and glob(namespace, identity.namespace) and selects(selector, labels)

        for body in [reader.get(address)] if is_one else reader.select(address, is_chosen):
            if body and is_chosen(body):
                # The items of a list come without these.
                yield {"apiVersion": api_version, "kind": kind} | body
