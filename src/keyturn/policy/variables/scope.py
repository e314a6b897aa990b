"""The variables that an expression can see. Each is worked out when it is first used."""

from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import count
from typing import Any, TypeAlias

from keyturn.kube.fields import REMOVE
from keyturn.policy.lookups import ClusterReader
from keyturn.policy.results import RuleError
from keyturn.policy.variables.redact import masked
from keyturn.values import Value

# Given the scope that it was defined in, so that the masked twin works it out again from masked objects.
VariableSource: TypeAlias = Callable[["VariableScope"], Any]
_PRESENT = "@"


class VariableScope(Mapping[str, Any]):
    __slots__ = ("_known", "_outer", "_sources", "_twin", "given", "hidden", "is_masked", "reader", "turns")

    def __init__(
        self,
        sources: Mapping[str, VariableSource],
        reader: ClusterReader,
        hidden: Collection[Value],
        given: Mapping[str, Any],
        outer: "VariableScope | None" = None,
        is_masked: bool = False,
    ) -> None:
        self._sources, self._outer = sources, outer
        self.reader, self.hidden, self.is_masked = reader, hidden, is_masked
        # A test's stand-ins, which win over context entries.
        self.given = given
        # Counts the elements of all of a rule's loops.
        self.turns: Iterator[int] = count(1) if outer is None else outer.turns
        self._known: dict[str, Any] = {}
        self._twin: VariableScope | None = None

    def __getitem__(self, name: str) -> Any:
        scope: VariableScope | None = self
        while scope is not None:
            if name in scope._known:
                return scope._known[name]
            if name in scope._sources:
                value = scope._known[name] = scope._sources[name](scope if scope._outer is None else scope._outer)
                return value
            scope = scope._outer
        return self.given[name]

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "<scope>"

    def bind(self, name: str, source: VariableSource) -> "VariableScope":
        return self.within({name: source})

    def within(self, sources: Mapping[str, VariableSource]) -> "VariableScope":
        return VariableScope(sources, self.reader, self.hidden, self.given, self, self.is_masked)

    def masked(self) -> "VariableScope":
        """The same variables, from objects that hold no values. It makes no new look-up."""
        if self._twin is None:
            outer = None if self._outer is None else self._outer.masked()
            reader = ClusterReader(None, self.reader.home, self.reader.seen)
            self._twin = VariableScope(self._sources, reader, self.hidden, self.given, outer, is_masked=True)
        return self._twin

    def seen_as(self, body: Any, *, keep_data: bool = False) -> Any:
        """Every object enters a scope through here."""
        return masked(body, self.hidden, keep_data=keep_data) if self.is_masked else body

    def at(self, value: Any) -> "VariableScope":
        """With `value` as what `@` means."""
        return self.bind(_PRESENT, lambda outer: REMOVE if outer.is_masked else value)

    def present(self) -> Any:
        value = self.get(_PRESENT, REMOVE)
        if value is REMOVE:
            raise RuleError("@ stands for the present value of a field, and there is none here")
        return value
