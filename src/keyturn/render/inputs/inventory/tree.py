"""Ansible's YAML as Python data that keeps its lines, and marks what Ansible would still do to each string.

Ansible reads YAML by PyYAML's rules and not by kubectl's. In the tree, a JinjaTemplate is yet to be rendered, a
VaultText is yet to be decrypted, and a plain `str` is final.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml
from yaml.constructor import SafeConstructor

from keyturn.errors import InputError, Location
from keyturn.manifests.scalars import TAG
from keyturn.manifests.tree import TOO_DEEP
from keyturn.render.inputs.inventory.nodes import compose, implicit_tag

_SCALARS = {"null", "bool", "int", "float", "timestamp"}
_TEMPLATE = re.compile(r"\{[{%#]|\A#jinja2:")
# PyYAML reads 1e3 as a string. JSON reads it as a number, and so does Ansible in a file that is valid JSON.
_EXPONENT = re.compile(r"[-+]?\d+(?:\.\d*)?[eE][-+]?\d+")
# An inventory reads no store, so a placeholder's own text would be delivered as the credential.
_PLACEHOLDER = re.compile(r"<path:[^<>#]++#[^<>]++>")
_UNRESOLVED = (
    "a placeholder is not resolved in an inventory; move it to a Secret manifest, "
    "or, to deliver that very text, give it as an !unsafe value"
)
NEEDS_QUOTES = "YAML reads this unquoted value as something other than was typed; put it in quotes"


@dataclass(frozen=True, slots=True)
class JinjaTemplate:
    """Text that is to be rendered. The rules differ a little for a whole file, and for an `-e` argument."""

    source: str = field(repr=False)
    location: Location
    is_file: bool = False
    on_command_line: bool = False


@dataclass(frozen=True, slots=True)
class VaultText:
    """A `!vault` value that has not been decrypted."""

    text: str = field(repr=False)
    location: Location


@dataclass(frozen=True, slots=True)
class DeferredError:
    """Stands in the tree for a faulty value, and becomes an error only if a Secret depends on that value.

    An inventory holds many variables that have nothing to do with its Secrets.
    """

    message: str
    location: Location
    is_duplicate: bool = False

    def error(self) -> InputError:
        """Return the error to raise, now that the value is needed."""
        return InputError(self.message, self.location)


class LocatedMapping(dict[Any, Any]):
    """A mapping that knows where it and its keys were written."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.locations: dict[Any, Location] = {}

    def locate(self, key: object) -> Location:
        """Return where a key was written, or where the mapping was if that is not known."""
        return self.locations.get(key, self.location)


def as_template(text: str, location: Location, *, is_file: bool = False, on_command_line: bool = False) -> Any:
    """Return a JinjaTemplate if the text has Jinja's marks. Other text is returned as it is, line ends included."""
    return JinjaTemplate(text, location, is_file, on_command_line) if _TEMPLATE.search(text) else text


def placeholder_error(text: str, location: Location) -> DeferredError | None:
    """Return an error if the text holds a placeholder, which nothing would resolve in an inventory."""
    return DeferredError(_UNRESOLVED, location) if _PLACEHOLDER.search(text) else None


def refuse_placeholders(content: bytes, name: str) -> None:
    """Raise InputError, with the line, if a file's content holds a placeholder."""
    text = content.decode(errors="replace")
    if found := _PLACEHOLDER.search(text):
        raise InputError(_UNRESOLVED, Location(name, text.count("\n", 0, found.start()) + 1))


def load(text: str, name: str, *, on_command_line: bool = False) -> LocatedMapping:
    """Return the variables in one YAML or JSON text. Raises InputError unless it is a mapping or is empty."""
    node = compose(text, name)
    if node is None:
        return LocatedMapping(Location(name))
    try:
        tree = _Builder(name, on_command_line).build(node, unsafe=False)
    except RecursionError:  # Aliases can nest deeper than any one of them is written.
        raise InputError(TOO_DEEP, Location(name)) from None
    if isinstance(tree, DeferredError):
        raise tree.error()
    if not isinstance(tree, LocatedMapping):
        raise InputError("expected a mapping of variable names to values", Location(name, node.start_mark.line + 1))
    return tree


class _Builder:
    """Turns PyYAML's nodes into the tree. Below an `!unsafe` tag, no text is a template."""

    def __init__(self, name: str, on_command_line: bool) -> None:
        self._name = name
        self._on_command_line = on_command_line
        self._constructor = SafeConstructor()

    def _locate(self, node: yaml.Node) -> Location:
        return Location(self._name, node.start_mark.line + 1)

    def build(self, node: yaml.Node, unsafe: bool) -> Any:
        kind = node.tag.removeprefix(TAG)
        unsafe |= kind == "!unsafe"
        if isinstance(node, yaml.SequenceNode) and kind in ("seq", "!unsafe"):
            return [self.build(item, unsafe) for item in node.value]
        if isinstance(node, yaml.MappingNode) and kind in ("map", "!unsafe"):
            return self._mapping(node, unsafe)
        location = self._locate(node)
        if isinstance(node, yaml.ScalarNode):
            if kind in ("!vault", "!vault-encrypted"):
                return VaultText(node.value, location)
            if kind == "!unsafe":
                # Ansible works out the type as if there were neither tag nor quotes.
                kind = implicit_tag(node.value).removeprefix(TAG)
                if kind != "str" and not self._prints_as_typed(node, kind):
                    return DeferredError(
                        "Ansible ignores quotes after !unsafe and reads another value; drop the tag", location
                    )
            if kind in _SCALARS:
                return self._scalar(node, kind)
            if kind == "str":
                if not node.style and _EXPONENT.fullmatch(node.value):
                    return DeferredError(NEEDS_QUOTES, location)
                if unsafe:
                    return node.value
                return placeholder_error(node.value, location) or as_template(
                    node.value, location, on_command_line=self._on_command_line
                )
        return DeferredError(
            "only the tags !vault and !unsafe are supported; put a value like this one in quotes", location
        )

    def _scalar(self, node: yaml.ScalarNode, kind: str) -> Any:
        if kind in ("int", "float") and ":" in node.value:
            # A number in base 60 never prints as it was typed, and PyYAML takes quadratic time to work one out.
            return DeferredError(NEEDS_QUOTES, self._locate(node))
        try:
            value = SafeConstructor.yaml_constructors[TAG + kind](self._constructor, node)
            # `debug: yes` is meant as a boolean. `pin: 0123` is never meant as 83.
            is_as_meant = kind in ("null", "bool") or str(value) == node.value
        except (ValueError, LookupError, AttributeError, OverflowError):
            return DeferredError(NEEDS_QUOTES, self._locate(node))
        return value if is_as_meant else DeferredError(NEEDS_QUOTES, self._locate(node))

    def _prints_as_typed(self, node: yaml.ScalarNode, kind: str) -> bool:
        return kind in _SCALARS and bool(str(self._scalar(node, kind)) == node.value)

    def _mapping(self, node: yaml.MappingNode, unsafe: bool) -> Any:
        mapping = LocatedMapping(self._locate(node))
        own = LocatedMapping(mapping.location)
        for key_node, value_node in node.value:
            location = self._locate(key_node)
            value = self.build(value_node, unsafe)
            if key_node.tag == TAG + "merge":
                for base in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(base, LocatedMapping):
                        return DeferredError("<< takes a mapping or a list of mappings", location)
                    mapping.update(base)
                    mapping.locations.update(base.locations)
                continue
            if not isinstance(key_node, yaml.ScalarNode):
                return DeferredError("a value that starts with { or [ must be put in quotes", location)
            key = self.build(key_node, unsafe=True)
            if key in own:
                problem = f"this key is also on line {own.locate(key).line}, and YAML would silently drop that one"
                value = DeferredError(problem, location, is_duplicate=True)
            own[key] = value
            own.locations[key] = location
        mapping.update(own)
        mapping.locations.update(own.locations)
        # JSON has no tags, so Ansible spells them as keys.
        if mapping.keys() in ({"__ansible_vault"}, {"__ansible_unsafe"}):
            text = str(node.value[0][1].value)
            return VaultText(text, mapping.location) if "__ansible_vault" in mapping else text
        return mapping
