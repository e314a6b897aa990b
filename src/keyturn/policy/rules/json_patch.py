"""`patchesJson6902`: a JSON patch, written as YAML inside a string.

Kyverno pastes variables into that text and then parses it. Keyturn parses it first, at load, with a token in place of
each variable, so that a value cannot add an operation.
"""

import re
from typing import Any, NamedTuple

import yaml

from keyturn.errors import InputError, Location
from keyturn.go.encoding import as_text, equal
from keyturn.kube.fields import REMOVE
from keyturn.kube.objects import Object
from keyturn.manifests.scalars import as_json, read_plain
from keyturn.manifests.tree import parse as parse_yaml
from keyturn.policy.results import RuleError
from keyturn.policy.syntax import PolicyNode
from keyturn.policy.variables import (
    Constant,
    Interpolation,
    ListTree,
    MapEntry,
    MapTree,
    ParsedVariable,
    Part,
    Tree,
    VariableScope,
    parse_field,
    within_size_limit,
)

_TOKEN = re.compile("\ue000(\\d+)\ue001")
_INDEX = re.compile(r"-?\d{1,9}", re.ASCII)
_MAX_STEPS = 100
_OPERATIONS = ("add", "remove", "replace", "move", "copy", "test")


class _Pointer:
    def __init__(self, tree: Tree, node: PolicyNode) -> None:
        parts = tree.parts if isinstance(tree, Interpolation) else [tree.value if isinstance(tree, Constant) else None]
        if isinstance(parts[0], str) and not parts[0].startswith("/") and parts[0]:
            raise node.error("a path must start with /")
        if not isinstance(tree, Interpolation) and not isinstance(parts[0], str):
            raise node.error("an operation lacks its path or from")
        self._parts: list[Any] = parts
        self.source = "".join(part if isinstance(part, str) else f"{{{{ {part.source} }}}}" for part in self._parts)

    def steps(self, scope: VariableScope) -> list[str]:
        """Return the steps of the path. A slash in a variable stays in its step, unless the variable comes first."""
        text = ""
        for part in self._parts:
            piece = part if isinstance(part, str) else as_text(part.run(scope))
            text += piece if isinstance(part, str) or not text else piece.replace("/", "~1")
        if not text.startswith("/"):
            raise RuleError(f"the path {self.source} does not name a field")
        if text.count("/") > _MAX_STEPS:
            raise RuleError(f"the path {self.source} has more than the limit of {_MAX_STEPS} steps")
        return [step.replace("~1", "/").replace("~0", "~") for step in text.split("/")[1:]]


class _Operation(NamedTuple):
    verb: str
    path: _Pointer
    origin: _Pointer | None
    value: Tree


class JsonPatch:
    """A compiled patch, which is looser than the RFC in the ways that Kyverno's is.

    `add` makes missing parents, removing an absent field is no error, and the index -1 is the last item.
    """

    def __init__(self, node: PolicyNode) -> None:
        node.facts.has_json_patch = True
        self._node = node
        parts = parse_field(node, node.text())
        self._variables = {str(index): part for index, part in enumerate(parts) if isinstance(part, ParsedVariable)}
        text = "".join(part if isinstance(part, str) else f"\ue000{at}\ue001" for at, part in enumerate(parts))
        try:
            # For its limits and its messages. The nodes below also tell which scalars were quoted.
            parse_yaml(text, Location(""))
        except InputError as error:
            raise node.error(error.message) from None
        root = self._tree(yaml.compose(text, yaml.CBaseLoader))
        if not isinstance(root, ListTree):
            raise node.error("expected a list of operations; a variable can give a path or a value, not the list")
        self._operations = [self._operation(item) for item in root.items]

    def apply(self, body: Object, scope: VariableScope) -> Any:
        """Return the patched object, or `body` itself if nothing changes. Raises RuleError if an operation fails."""
        result = body
        for operation in self._operations:
            try:
                result = _run(operation, result, scope)
                if operation.verb == "copy":
                    within_size_limit(result)
            except LookupError:
                raise RuleError(f"{operation.verb} {operation.path.source}: there is no such field") from None
        return body if equal(result, body) else result

    def _operation(self, tree: Tree) -> _Operation:
        fields = {entry.source: entry.child for entry in tree.entries} if isinstance(tree, MapTree) else {}
        verb = fields.get("op")
        if not isinstance(verb, Constant) or verb.value not in _OPERATIONS:
            raise self._node.error(f"each operation needs an op: {', '.join(_OPERATIONS)}")
        if verb.value in ("add", "replace", "test") and "value" not in fields:
            raise self._node.error(f"{verb.value} needs a value")
        absent = Constant(None)
        origin = _Pointer(fields.get("from", absent), self._node) if verb.value in ("move", "copy") else None
        return _Operation(
            verb.value, _Pointer(fields.get("path", absent), self._node), origin, fields.get("value", absent)
        )

    def _tree(self, node: Any) -> Tree:
        if isinstance(node, yaml.SequenceNode):
            return ListTree([self._tree(item) for item in node.value])
        if isinstance(node, yaml.MappingNode):
            return MapTree([MapEntry("", self._scalar(key), key.value, self._tree(child)) for key, child in node.value])
        return Constant(None) if node is None else self._scalar(node)

    def _scalar(self, node: Any) -> Constant | Interpolation:
        pieces = _TOKEN.split(node.value)
        if len(pieces) == 1:
            return Constant(node.value if node.style else as_json(read_plain(node.value)))
        parts: list[Part] = [self._variables[piece] if at % 2 else piece for at, piece in enumerate(pieces) if piece]
        return Interpolation(parts, self._node, is_text=bool(node.style))


def _run(operation: _Operation, body: Any, scope: VariableScope) -> Any:
    verb, steps = operation.verb, operation.path.steps(scope)
    if verb == "remove":
        return body if _get(body, steps) is REMOVE else _put(body, steps, REMOVE, inserts=False)
    if operation.origin:
        origin = operation.origin.steps(scope)
        if (value := _get(body, origin)) is REMOVE:
            raise LookupError
        return _put(_put(body, origin, REMOVE, inserts=False) if verb == "move" else body, steps, value, inserts=True)
    present = _get(body, steps)
    value = operation.value.render(scope.with_current(present))
    if verb == "test":
        if not equal(None if present is REMOVE else present, value):
            raise RuleError(f"test {operation.path.source}: the field has another value")
        return body
    if verb == "replace" and present is REMOVE:
        raise LookupError
    return _put(body, steps, value, inserts=verb == "add")


def _get(node: Any, steps: list[str]) -> Any:
    for step in steps:
        if isinstance(node, list) and _INDEX.fullmatch(step) and -len(node) <= int(step) < len(node):
            node = node[int(step)]
        elif isinstance(node, dict) and step in node:
            node = node[step]
        else:
            return REMOVE
    return node


def _put(node: Any, steps: list[str], value: Any, *, inserts: bool) -> Any:
    """Return a copy of `node` with `value` at `steps`. With `inserts`, a list grows and no item is replaced."""
    step, rest = steps[0], steps[1:]
    if node is None or node is REMOVE:
        node = [] if step in ("-", "0", "-1") else {}
    if isinstance(node, dict):
        child = _put(node.get(step), rest, value, inserts=inserts) if rest else value
        return {key: each for key, each in (node | {step: child}).items() if each is not REMOVE}
    if not isinstance(node, list) or not (step == "-" or _INDEX.fullmatch(step)):
        raise LookupError
    is_new = inserts and not rest
    index = len(node) if step == "-" else int(step) + (len(node) + is_new if int(step) < 0 else 0)
    if not node and step == "-1":
        index = 0
    if not 0 <= index <= len(node):
        raise LookupError
    child = _put(node[index] if index < len(node) else None, rest, value, inserts=inserts) if rest else value
    return [*node[:index], *([] if child is REMOVE else [child]), *node[index + (not is_new) :]]
