"""The variables that an expression can see.

Scopes nest: each context entry and each element of a foreach adds one. A variable is computed when it is first used, so
a rule makes no look-up that it does not need.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import Any, TypeAlias

from keyturn.kube.fields import REMOVE
from keyturn.policy.lookups import ClusterReader
from keyturn.policy.redact import HiddenValues, masked
from keyturn.policy.results import RuleError

# Computes a variable. It is given the enclosing scope, so that a redacted scope can compute it from redacted objects.
VariableSource: TypeAlias = Callable[["VariableScope"], Any]
_CURRENT = "@"


class VariableScope(Mapping[str, Any]):
    """Variables by name. They cannot be listed, since that would compute all of them."""

    __slots__ = (
        "_known",
        "_outer",
        "_redacted",
        "_sources",
        "element_count",
        "given",
        "hidden",
        "is_redacted",
        "reader",
    )

    def __init__(
        self,
        sources: Mapping[str, VariableSource],
        reader: ClusterReader,
        hidden: HiddenValues,
        given: Mapping[str, Any],
        outer: "VariableScope | None" = None,
        is_redacted: bool = False,
    ) -> None:
        self._sources, self._outer = sources, outer
        self.reader, self.hidden, self.is_redacted = reader, hidden, is_redacted
        # The variables that a policy test supplies, which take the place of context entries.
        self.given = given
        # Counts the elements of all of a rule's loops.
        self.element_count: Iterator[int] = count(1) if outer is None else outer.element_count
        self._known: dict[str, Any] = {}
        self._redacted: VariableScope | None = None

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
        """Return a scope inside this one with one more variable."""
        return self.within({name: source})

    def within(self, sources: Mapping[str, VariableSource]) -> "VariableScope":
        """Return a scope inside this one with these variables."""
        return VariableScope(sources, self.reader, self.hidden, self.given, self, self.is_redacted)

    def redacted(self) -> "VariableScope":
        """Return the same variables, computed from objects that hold no values. That scope makes no new look-up."""
        if self._redacted is None:
            outer = None if self._outer is None else self._outer.redacted()
            reader = ClusterReader(None, self.reader.home, self.reader.seen)
            self._redacted = VariableScope(self._sources, reader, self.hidden, self.given, outer, is_redacted=True)
        return self._redacted

    def seen_as(self, body: Any, *, keep_data: bool = False) -> Any:
        """Return an object as this scope may see it. Every object must enter a scope through here."""
        return masked(body, self.hidden, keep_data=keep_data) if self.is_redacted else body

    def with_current(self, value: Any) -> "VariableScope":
        """Return a scope in which `@` stands for `value`."""
        return self.bind(_CURRENT, lambda outer: REMOVE if outer.is_redacted else value)

    def current(self) -> Any:
        """Return what `@` stands for. Raises RuleError where it stands for nothing."""
        value = self.get(_CURRENT, REMOVE)
        if value is REMOVE:
            raise RuleError("@ stands for the present value of a field, and there is none here")
        return value
