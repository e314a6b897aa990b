"""Parsing YAML or JSON into PyYAML's nodes, under the same limits and with the same messages as for manifests."""

import json
from typing import Any

import yaml

from keyturn.errors import Location
from keyturn.manifests.json_text import outline_json, parse_json
from keyturn.manifests.tree import Outliner, parse

_RESOLVER: Any = yaml.resolver.Resolver()


def implicit_tag(text: str) -> str:
    """Return the tag that PyYAML gives to a scalar with neither quotes nor a tag."""
    return str(_RESOLVER.resolve(yaml.ScalarNode, text, (True, False)))


def compose(text: str, name: str) -> yaml.Node | None:
    """Return the one document in the text, or None if it is empty. Like Ansible, this tries JSON first."""
    text, start = text.removeprefix("\ufeff"), Location(name, 1)
    try:
        _, end = parse_json(text, len(text) - len(text.lstrip()), start)
        is_json = not text[end:].strip()
    except json.JSONDecodeError:
        is_json = False
    root = outline_json(text, start, _Composer) if is_json else parse(text, start, builder=_Composer)
    node: yaml.Node | None = root.content
    return node


class _Composer(Outliner):
    """Keeps tags, duplicate keys and merges as they were written, since Ansible has its own rules for them."""

    def document(self) -> Any:
        root = None
        while type(event := self._next()) is not yaml.StreamEndEvent:
            if isinstance(event, yaml.NodeEvent) and (node := self.node(event, 1)).value != "":
                if root is not None:
                    raise self.error("an inventory is one YAML document; remove the --- above this line", event)
                root = node
        return root

    def node(self, event: Any, depth: int) -> Any:
        self._opening = event
        node = super().node(event, depth)
        if not isinstance(node, yaml.ScalarEvent):
            return node
        tag = node.tag or (yaml.resolver.Resolver.DEFAULT_SCALAR_TAG if node.style else implicit_tag(node.value))
        return yaml.ScalarNode(tag, node.value, event.start_mark, style=node.style)

    def _mapping(self, depth: int) -> tuple[Any, Any]:
        opening = self._opening
        items, end = self._children(depth)
        pairs = list(zip(items[::2], items[1::2], strict=True))
        return yaml.MappingNode(
            opening.tag or yaml.resolver.Resolver.DEFAULT_MAPPING_TAG, pairs, opening.start_mark
        ), end

    def _sequence(self, depth: int) -> tuple[Any, Any]:
        opening = self._opening
        items, end = self._children(depth)
        return yaml.SequenceNode(
            opening.tag or yaml.resolver.Resolver.DEFAULT_SEQUENCE_TAG, items, opening.start_mark
        ), end

    def _children(self, depth: int) -> tuple[list[yaml.Node], Any]:
        items = []
        while not isinstance(event := self._next(), yaml.CollectionEndEvent):
            items.append(self.node(event, depth))
        return items, event
