"""The strings, mappings and lists of a policy, compiled into trees that can be rendered or matched against."""

import posixpath
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from keyturn.errors import InputError, KeyturnError
from keyturn.go.encoding import as_text
from keyturn.policy.redact import HIDDEN
from keyturn.policy.results import RuleError
from keyturn.policy.selectors import Verbatim
from keyturn.policy.syntax import PolicyNode
from keyturn.policy.variables.braces import Part, parse_variables
from keyturn.policy.variables.queries import Query
from keyturn.policy.variables.scope import VariableScope

_SIGNS = "+<=X^"
_ANCHOR = re.compile(rf"([{_SIGNS}]?)\((.+)\)", re.DOTALL)
_INDEX = re.compile(r"[0-9]{1,9}")
_REFERENCE = re.compile(r"(?<!\\)\$\((<=|>=|[<>!])?(\.\.?/[^ ()]*+)\)")
_SPECIAL = re.compile(r"[*?|&]|^\s*[!<>\[]|\d!?-[-+]?\d|^\s|\s$")


class Constant(NamedTuple):
    """A scalar with no variables."""

    value: Any

    def render(self, scope: VariableScope) -> Any:
        """Return the value."""
        return self.value


class Interpolation:
    """A string with variables. A variable that stands alone keeps its JSON type, unless `is_text` is set."""

    def __init__(self, parts: Sequence[Part], node: PolicyNode, *, is_text: bool = False) -> None:
        self.parts = [part if isinstance(part, str) else Query(part.parts, node) for part in parts]
        only = self.parts[0] if len(self.parts) == 1 and not is_text else None
        self._only = only if isinstance(only, Query) else None

    def render(self, scope: VariableScope) -> Any:
        """Return the string with its variables filled in. Raises RuleError if one cannot be computed."""
        if self._only:
            value = self._only.run(scope)
            if isinstance(value, VariableScope):
                raise RuleError("an expression gives all variables at once; name one")
            return value
        return "".join(part if isinstance(part, str) else as_text(part.run(scope)) for part in self.parts)

    def shown(self, scope: VariableScope) -> str:
        """Return the string for a message. A variable is shown only if redacting the objects does not change it."""
        return "".join(part if isinstance(part, str) else _shown(part, scope) for part in self.parts)

    def to_compare(self, scope: VariableScope) -> Any:
        """Render the string for a comparison, in which text from a secret value has no wildcards or operators."""
        value = self.render(scope)
        items = value if isinstance(value, list) else [value]
        if not self._only or not any(isinstance(item, str) and _SPECIAL.search(item) for item in items):
            return value
        if _is_public(self._only, scope, value):
            return value
        marked = [Verbatim(item) if isinstance(item, str) else item for item in items]
        return marked if isinstance(value, list) else marked[0]


def _is_public(query: Query, scope: VariableScope, value: Any) -> bool:
    try:
        return bool(query.run(scope.redacted()) == value)
    except KeyturnError:
        return False


def _shown(query: Query, scope: VariableScope) -> str:
    try:
        value = query.run(scope)
    except KeyturnError:
        return f"{{{{ {query.source} }}}}"
    if not _is_public(query, scope, value):
        return HIDDEN
    # The names of keys are never masked, and neither are variables such as `request.name`, but they may hold a value.
    text = as_text(value)
    return HIDDEN if scope.hidden.is_in_message(text) else text


class TextField(Interpolation):
    """A field that is always a string. Without a `default` it is required."""

    def __init__(self, node: PolicyNode, default: str | None = None) -> None:
        super().__init__(parse_field(node, node.text(default)), node, is_text=True)

    def render(self, scope: VariableScope) -> str:
        """Return the text with its variables filled in. Raises RuleError if one cannot be computed."""
        return str(super().render(scope))

    def when_empty(self, default: str) -> str:
        """Return `default` for a field that was left out, and raise RuleError for one that rendered as empty.

        A field that is left out may mean "everything", and a variable that happens to be empty must not.
        """
        if self.parts:
            raise RuleError("a target's name or namespace came out empty")
        return default


class MapEntry(NamedTuple):
    """One key of a mapping, with its anchor and its value."""

    # "(" for a condition, else the sign before the bracket; empty for a plain key.
    anchor: str
    key: "Constant | Interpolation"
    # The key as the policy has it, which is safe to show.
    source: str
    child: "Tree"

    def name(self, scope: VariableScope) -> str:
        """Return the key with its variables filled in."""
        return as_text(self.key.render(scope))


class MapTree(NamedTuple):
    """A mapping, whose keys and values may have variables."""

    entries: list[MapEntry]

    def render(self, scope: VariableScope) -> dict[str, Any]:
        """Return the mapping with its variables filled in."""
        return {entry.name(scope): entry.child.render(scope) for entry in self.entries}


class ListTree(NamedTuple):
    """A list, whose items may have variables."""

    items: list["Tree"]

    def render(self, scope: VariableScope) -> list[Any]:
        """Return the list with its variables filled in."""
        return [item.render(scope) for item in self.items]


Tree: TypeAlias = Constant | Interpolation | MapTree | ListTree


def parse_field(node: PolicyNode, text: str) -> list[Part]:
    """Split `text` into literal text and variables. An error names the line of `node`."""
    try:
        return parse_variables(text)
    except InputError as error:
        raise node.error(error.message) from None


def compile_tree(node: PolicyNode, anchors: str = "") -> Tree:
    """Compile a field and all that is below it.

    `anchors` are the signs that a key may have, such as `+` for `+(key)`. If there are none, brackets are ordinary
    text.
    """
    if isinstance(node.value, list):
        return ListTree([compile_tree(item, anchors) for item in node.items()])
    if isinstance(node.value, dict):
        return MapTree([_entry(key, node[key], anchors) for key in node.value])
    if not isinstance(node.value, str):
        return Constant(node.value)
    value = _dereferenced(node) if anchors else node.value
    return _string(node, value) if isinstance(value, str) else Constant(value)


def from_data(value: Any) -> Tree:
    """Return a tree for data that a variable brought, in which nothing is an anchor or a variable."""
    if isinstance(value, dict):
        return MapTree([MapEntry("", Constant(key), "?", from_data(child)) for key, child in value.items()])
    return ListTree([from_data(item) for item in value]) if isinstance(value, list) else Constant(value)


def to_compare(tree: Tree, scope: VariableScope) -> Any:
    """Render a tree for a comparison, as `Interpolation.to_compare` does for a string."""
    if isinstance(tree, ListTree):
        return [to_compare(item, scope) for item in tree.items]
    return tree.to_compare(scope) if isinstance(tree, Interpolation) else tree.render(scope)


def _string(node: PolicyNode, text: str) -> Constant | Interpolation:
    parts = parse_field(node, text)
    if all(isinstance(part, str) for part in parts):
        return Constant("".join(map(str, parts)))
    return Interpolation(parts, node)


def _entry(key: str, node: PolicyNode, anchors: str) -> MapEntry:
    anchor = ""
    if anchors and (found := _ANCHOR.fullmatch(key.strip())):
        anchor, key = found[1] or "(", found[2]
        if anchor not in anchors:
            raise node.error(f"the anchor {found[1]}() has no meaning in this kind of rule")
    # A condition in a patch is a pattern, so below it the anchors of both apply.
    inner = f"{anchors}=X^" if anchor in ("(", "<") else anchors
    return MapEntry(anchor, _string(node, key), key, compile_tree(node, inner))


def _dereferenced(node: PolicyNode) -> Any:
    """Return the field's text with each `$(./../field)` replaced by that field of the policy."""

    def target(found: re.Match[str]) -> Any:
        ups = posixpath.normpath(found[2]).split("/")
        steps = [*node.path[: len(node.path) - ups.count("..")], *(step for step in ups if step != "..")]
        value: Any = node.document.body
        for step in steps:
            value = _child(value, str(step))
        if value is None or isinstance(value, dict | list):
            raise node.error(f"{found[0]} points at no single value in the policy; write \\$( for literal text")
        return f"{found[1]}{as_text(value)}" if found[1] else value

    if whole := _REFERENCE.fullmatch(node.value):
        return target(whole)
    return _REFERENCE.sub(lambda found: as_text(target(found)), node.value)


def _child(value: Any, step: str) -> Any:
    """Return the item or the entry that one step of a reference names, or None. The step may leave out an anchor."""
    if isinstance(value, list):
        return value[int(step)] if _INDEX.fullmatch(step) and int(step) < len(value) else None
    spellings = (step, *(f"{sign}({step})" for sign in ("", *_SIGNS)))
    return next((value[key] for key in spellings if key in value), None) if isinstance(value, dict) else None
