"""The action of a mutate rule, which patches the object of the request."""

from typing import Any, Final

from keyturn.kube.objects import Object
from keyturn.policy.objects import check_written
from keyturn.policy.results import RuleError
from keyturn.policy.rules.conditions import Foreach
from keyturn.policy.rules.json_patch import JsonPatch
from keyturn.policy.rules.merge import MERGE_ANCHORS, strategic_merge
from keyturn.policy.syntax import PolicyNode
from keyturn.policy.variables import VariableScope, compile_tree

_METHODS = ("patchStrategicMerge", "patchesJson6902", "foreach")


class Mutation:
    """A strategic merge, a JSON patch, or a foreach of either."""

    stage: Final = "mutate"

    def __init__(self, node: PolicyNode, depth: int = 0) -> None:
        method = node.one_of(*_METHODS)
        self._merge = compile_tree(node[method], MERGE_ANCHORS) if method == "patchStrategicMerge" else None
        self._json = JsonPatch(node[method]) if method == "patchesJson6902" else None
        self._loops = []
        for each in node["foreach"].items():
            each.allow(*_METHODS, "list", "order", "context", "preconditions")
            self._loops.append((Foreach(each, depth), Mutation(each, depth + 1)))

    def apply(self, scope: VariableScope, body: Object, policy_text: str) -> Object:
        """Return the patched object, or `body` itself if nothing changes. Raises RuleError if it would be invalid."""
        after = self._patched(scope, body)
        checked = body if after is body else check_written(body, after, policy_text)
        return body if checked == body else checked

    def _patched(self, scope: VariableScope, body: Any) -> Any:
        if not isinstance(body, dict):
            raise RuleError("the result is not a Kubernetes object")
        if self._merge is not None:
            return strategic_merge(self._merge, body, scope)
        if self._json:
            return self._json.apply(body, scope)
        for loop, mutation in self._loops:
            for inner in loop.scopes(scope):
                body = mutation._patched(inner, body)
        return body
