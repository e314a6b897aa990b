"""The parts of a rule that decide whether its action runs, and how often: conditions, preconditions and foreach."""

from collections.abc import Callable, Iterator
from typing import Any

from keyturn.policy.jmespath import check_time
from keyturn.policy.results import RuleError
from keyturn.policy.rules.operators import OPERATORS
from keyturn.policy.syntax import PolicyNode
from keyturn.policy.variables import (
    Query,
    TextField,
    UnresolvedVariableError,
    VariableScope,
    compile_entry,
    compile_tree,
    parse_field,
    to_compare,
)

MAX_ELEMENTS = 20_000


class RuleCondition:
    """One comparison of a `key` with a `value`."""

    def __init__(self, node: PolicyNode) -> None:
        node.allow("key", "operator", "value", "message")
        self._key, self._value = compile_tree(node["key"]), compile_tree(node["value"])
        self._test = OPERATORS[node["operator"].choice(*OPERATORS)]
        self.message = TextField(node["message"], "")

    def holds(self, scope: VariableScope) -> bool:
        """Whether the comparison is true with these variables."""
        return self._test(to_compare(self._key, scope), to_compare(self._value, scope))


class Conditions:
    """The `any` and `all` lists of a `preconditions` or a `deny`. A bare list means `all`."""

    def __init__(self, node: PolicyNode) -> None:
        is_list = isinstance(node.value, list)
        self._all = [RuleCondition(each) for each in (node if is_list else node.allow("any", "all")["all"]).items()]
        self._any = [RuleCondition(each) for each in node["any"].items()] if not is_list and node["any"] else None

    def met(self, scope: VariableScope) -> list[RuleCondition] | None:
        """Return the conditions that made the whole true, or None if it is false."""
        found = []
        if self._any is not None:
            first = next((condition for condition in self._any if condition.holds(scope)), None)
            if first is None:
                return None
            found.append(first)
        return found + self._all if all(condition.holds(scope) for condition in self._all) else None


class Preconditions:
    """The `preconditions` of a rule, a target or a foreach, together with the `context` that they may read."""

    def __init__(self, node: PolicyNode) -> None:
        self._context = [compile_entry(entry) for entry in node["context"].items()]
        self._preconditions = Conditions(node["preconditions"]) if node["preconditions"] else None

    def enter(self, scope: VariableScope) -> VariableScope | None:
        """Return the scope with the context's variables, or None if the preconditions do not hold."""
        for name, source in self._context:
            if name not in scope.given:
                scope = scope.bind(name, source)
        return scope if self._preconditions is None or self._preconditions.met(scope) is not None else None


class Foreach:
    """One entry of a `foreach`. `depth` is the number of loops around it, which names its variable `elementN`."""

    def __init__(self, node: PolicyNode, depth: int) -> None:
        text = node["list"].text()
        parts = parse_field(node["list"], text)
        # The list is an expression without braces. Users often write them all the same, so they are accepted.
        self._list = Query(parts[0].parts if len(parts) == 1 and not isinstance(parts[0], str) else parts, node["list"])
        self._elements, self._indices = ((name, f"{name}{depth}") for name in ("element", "elementIndex"))
        node.facts.names.update(self._elements, self._indices)
        self._descending = node["order"].choice("Ascending", "Descending", default="") == "Descending"
        self._preconditions = Preconditions(node)

    def scopes(self, scope: VariableScope, *, skip_unresolved: bool = False) -> Iterator[VariableScope]:
        """Yield a scope for each element that meets the preconditions.

        With `skip_unresolved`, an element is left out if the preconditions name a key that it lacks. Otherwise that is
        an error.
        """
        real = self._listed(scope)
        # A message reads the element again from the redacted list, which is made only if one asks for it.
        lists = {False: real}

        def element(index: int) -> Callable[[VariableScope], Any]:
            def source(outer: VariableScope) -> Any:
                if outer.is_redacted not in lists:
                    lists[outer.is_redacted] = self._listed(outer)
                if index >= len(lists[outer.is_redacted]):
                    raise RuleError("the element comes from a value")
                return lists[outer.is_redacted][index]

            return source

        indices = range(len(real))
        for index in reversed(indices) if self._descending else indices:
            check_time()
            if next(scope.element_count) > MAX_ELEMENTS:
                raise RuleError(f"foreach goes through more than the limit of {MAX_ELEMENTS:,} elements")
            if real[index] is None:
                continue
            sources = dict.fromkeys(self._elements, element(index)) | dict.fromkeys(self._indices, _constant(index))
            try:
                inner = self._preconditions.enter(scope.within(sources))
            except UnresolvedVariableError:
                if not skip_unresolved:
                    raise
                continue
            if inner is not None:
                yield inner

    def _listed(self, scope: VariableScope) -> list[Any]:
        try:
            found = self._list.run(scope)
        except UnresolvedVariableError:
            return []
        return found if isinstance(found, list) else [found]


def _constant(value: int) -> Callable[[VariableScope], int]:
    return lambda _: value
