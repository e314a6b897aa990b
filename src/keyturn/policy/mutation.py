"""The patch of a mutate rule: a strategic merge, a JSON patch, or a foreach of either."""

from typing import Any, Final

from keyturn.kube.objects import Object
from keyturn.policy.conditions import Loop
from keyturn.policy.json_patch import JsonPatch
from keyturn.policy.merge import ANCHORS, merge
from keyturn.policy.objects import check_written
from keyturn.policy.results import RuleError
from keyturn.policy.scope import Scope
from keyturn.policy.syntax import Node
from keyturn.policy.trees import compile_tree

_WAYS = ("patchStrategicMerge", "patchesJson6902", "foreach")


class Mutation:
    stage: Final = "mutate"

    def __init__(self, node: Node, depth: int = 0) -> None:
        way = node.one_of(*_WAYS)
        self._merge = compile_tree(node[way], ANCHORS) if way == "patchStrategicMerge" else None
        self._json = JsonPatch(node[way]) if way == "patchesJson6902" else None
        self._loops = []
        for each in node["foreach"].items():
            each.allow(*_WAYS, "list", "order", "context", "preconditions")
            self._loops.append((Loop(each, depth), Mutation(each, depth + 1)))

    def apply(self, scope: Scope, body: Object, policy_text: str) -> Object:
        """`body` itself if nothing changes."""
        after = self._patched(scope, body)
        checked = body if after is body else check_written(body, after, policy_text)
        return body if checked == body else checked

    def _patched(self, scope: Scope, body: Any) -> Any:
        if not isinstance(body, dict):
            raise RuleError("the result is not a Kubernetes object")
        if self._merge is not None:
            return merge(self._merge, body, scope)
        if self._json:
            return self._json.apply(body, scope)
        for loop, mutation in self._loops:
            for inner in loop.scopes(scope):
                body = mutation._patched(inner, body)
        return body
