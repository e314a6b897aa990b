"""The action of a mutate-existing rule: a mutate rule with `targets`, whose trigger changes other objects."""

from collections.abc import Iterator
from typing import Any, Final

from keyturn.kube.metadata import labels
from keyturn.kube.objects import Object
from keyturn.policy.lookups import ApiAddress, ClusterReader
from keyturn.policy.objects import parse_kind, plural
from keyturn.policy.results import ObjectId, RuleError
from keyturn.policy.rules.conditions import Preconditions
from keyturn.policy.rules.mutation import Mutation
from keyturn.policy.selectors import check_selector, glob, has_wildcard, selects
from keyturn.policy.syntax import PolicyNode
from keyturn.policy.variables import TextField, VariableScope, compile_tree


class Targets:
    """The objects that the rule patches, and the patch."""

    stage: Final = "targets"

    def __init__(self, node: PolicyNode, spec: PolicyNode) -> None:
        node.facts.names.add("target")
        self._targets = [_Target(each) for each in node["targets"].items()]
        self._mutation = Mutation(node)
        # Whether the controller also runs the rule when the policy changes, and not only when a trigger does.
        for_policy = spec["mutateExistingOnPolicyUpdate"].flag(False)
        self.on_policy_update = node["mutateExistingOnPolicyUpdate"].flag(for_policy)

    def find(self, scope: VariableScope, reader: ClusterReader) -> Iterator[tuple[Preconditions, Object]]:
        """Yield each object that a target selects, with that target's preconditions."""
        for target in self._targets:
            yield from ((target.preconditions, body) for body in target.find(scope, reader))

    def patched(self, scope: VariableScope, preconditions: Preconditions, target: Object, policy_text: str) -> Object:
        """Return the patched target, or `target` itself if nothing changes or the preconditions do not hold."""
        inner = preconditions.enter(scope.bind("target", lambda outer: outer.seen_as(target)))
        after = target if inner is None else self._mutation.apply(inner, target, policy_text)
        if ObjectId.of(after) != ObjectId.of(target):
            raise RuleError("a patch cannot rename or move its target")
        return after


class _Target:
    """One entry of `targets`, whose name and namespace may have variables and wildcards."""

    def __init__(self, node: PolicyNode) -> None:
        node.allow("apiVersion", "kind", "name", "namespace", "selector", "context", "preconditions")
        self._kind = TextField(node["kind"])
        if "/" in node["kind"].text():
            raise node["kind"].error("a subresource as a target is not supported")
        self._api_version, self._name, self._namespace = (
            TextField(node[name], "") for name in ("apiVersion", "name", "namespace")
        )
        self._selector = compile_tree(check_selector(node["selector"]))
        self.preconditions = Preconditions(node)

    def find(self, scope: VariableScope, reader: ClusterReader) -> Iterator[Object]:
        usual_version, kind = parse_kind(self._kind.render(scope))
        name = self._name.render(scope) or self._name.when_empty("*")
        namespace = self._namespace.render(scope) or reader.home or self._namespace.when_empty("*")
        if reader.home and glob(namespace, reader.home):
            namespace = reader.home
        reader.confine(namespace, kind)
        api_version = self._api_version.render(scope) or usual_version
        address = ApiAddress(api_version, plural(kind), "" if has_wildcard(namespace) else namespace, name)
        names_one_object = address.namespace and not has_wildcard(name)
        selector: Any = self._selector.render(scope) or {}

        def is_chosen(body: Object) -> bool:
            identity = ObjectId.of(body)
            return glob(name, identity.name) and glob(namespace, identity.namespace) and selects(selector, labels(body))

        for body in [reader.get(address)] if names_one_object else reader.select(address, is_chosen):
            if body and is_chosen(body):
                # The items of a list come without these.
                yield {"apiVersion": api_version, "kind": kind} | body
