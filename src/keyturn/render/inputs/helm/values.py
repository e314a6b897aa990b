"""The values that a chart is rendered with, and the places in them that the store fills."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from keyturn.errors import InputError, KeyturnError, Location
from keyturn.kube.fields import leaves
from keyturn.kube.objects import FieldPath, Object, at
from keyturn.manifests import files
from keyturn.manifests.scalars import read_plain
from keyturn.manifests.stream import Source, read_sources
from keyturn.render.inputs.helm.chart import Chart
from keyturn.render.inputs.helm.options import SET_FLAGS, HelmOptions
from keyturn.render.inputs.helm.sets import assign, assignments, key_text
from keyturn.render.placeholders.lookup import Resolved
from keyturn.render.resolve import Resolver
from keyturn.values import Value

# Means itself in a template, a URL, YAML, JSON, INI and a shell, unless it reads as a number, a date or a boolean.
_WORD = re.compile(r"(?![-0-9._eE]+\Z|0[xXoObB])[A-Za-z0-9](?:[-\w.]*[A-Za-z0-9])?", re.ASCII)
# Helm prints 1000000 from a values file as 1e+06.
_SMALL = re.compile(r"0|-?[1-9][0-9]{0,5}|true|false|null")


@dataclass(eq=False, slots=True)
class Insert:
    """One value from the store, at one place in the values."""

    path: FieldPath
    value: Value
    # The placeholder's value, of which this is a part if that is an object or a list.
    origin: Value
    # Helm is given a number or boolean, whose JSON `value` is.
    is_typed: bool = False
    # It is all of the string at `path`.
    is_whole: bool = True

    @property
    def name(self) -> str:
        return f".Values.{key_text(self.path)}"

    @property
    def text(self) -> str:
        return self.value.reveal().decode(errors="replace")

    @property
    def is_binary(self) -> bool:
        return self.text.encode() != self.value.reveal()

    @property
    def is_raw(self) -> bool:
        return isinstance(self.origin, Resolved) and "raw" in self.origin.modifiers

    @property
    def is_inert(self) -> bool:
        """Whether it needs no escaping anywhere, so that one render is enough."""
        if self.is_typed:
            return _SMALL.fullmatch(self.text) is not None
        return not self.text or (_WORD.fullmatch(self.text) is not None and read_plain(self.text) == self.text)


@dataclass(slots=True)
class Values:
    # With its placeholders.
    written: Object = field(repr=False)
    # Later ones win.
    _layers: list[tuple[FieldPath, Source]] = field(repr=False)
    _strings: dict[FieldPath, list[str | Insert]] = field(default_factory=dict, repr=False)
    _keys: dict[FieldPath, list[str | Insert]] = field(default_factory=dict, repr=False)
    _shapes: dict[FieldPath, Any] = field(default_factory=dict, repr=False)

    @property
    def inserts(self) -> list[Insert]:
        pieces = (piece for found in (*self._strings.values(), *self._keys.values()) for piece in found)
        return [piece for piece in pieces if isinstance(piece, Insert)]

    @property
    def in_keys(self) -> list[Insert]:
        """The substitutions that are in the key of a mapping."""
        return [piece for pieces in self._keys.values() for piece in pieces if isinstance(piece, Insert)]

    def resolve(self, resolver: Resolver, label: str, *, avp: bool) -> None:
        try:
            slots = resolver.values(self.written, Location(label))
        except KeyturnError as error:
            raise self._located(error, resolver) from None
        for slot in slots:
            if slot.type in ("object", "list") and isinstance(origin := slot.pieces[0], Resolved):
                if not (avp or origin.modifiers or origin.members is not None):
                    # In a secrets file, the password {abc} is an object unless it is quoted.
                    problem = (
                        f"{origin.name} is a whole {slot.type}; in YAML, quote it, or add `| jsonParse` if it is meant"
                    )
                    raise InputError(problem, self.locate(slot.path))
                self._shapes[slot.path] = shape = slot.real()
                for path, leaf in leaves(shape, slot.path):
                    if not isinstance(leaf, dict | list):
                        is_typed = not isinstance(leaf, str)
                        content = (json.dumps(leaf) if is_typed else leaf).encode()
                        self._strings[path] = [
                            Insert(path, Resolved(content, origin.name, origin.origins), origin, is_typed)
                        ]
                continue
            is_typed, is_whole = slot.type != "string", len(slot.pieces) == 1
            (self._keys if slot.is_key else self._strings)[slot.path] = [
                piece if isinstance(piece, str) else Insert(slot.path, piece, piece, is_typed, is_whole)
                for piece in slot.pieces
            ]

    def tree(self, stand_ins: Mapping[Insert, str]) -> Object:
        """What Helm is given: the real values, but for those that have a stand-in."""

        def joined(pieces: list[str | Insert]) -> Any:
            if isinstance(first := pieces[0] if pieces else "", Insert) and first.is_typed and first not in stand_ins:
                return json.loads(first.text)
            return "".join(piece if isinstance(piece, str) else stand_ins.get(piece, piece.text) for piece in pieces)

        def build(node: Any, path: FieldPath) -> Any:
            node = self._shapes.get(path, node)
            if isinstance(node, dict):
                return {
                    joined(self._keys.get((*path, key), [key])): build(child, (*path, key))
                    for key, child in node.items()
                }
            if isinstance(node, list):
                return [build(child, (*path, index)) for index, child in enumerate(node)]
            return joined(self._strings[path]) if path in self._strings else node

        return dict(build(self.written, ()))

    def _located(self, error: KeyturnError, resolver: Resolver) -> KeyturnError:
        """The layers were merged so that an overridden placeholder is never read. Find the one at fault."""
        for path, leaf in leaves(self.written):
            try:
                resolver.values(assign({}, path, leaf), self.locate(path))
            except KeyturnError as located:
                return type(located)(located.message, located.location or self.locate(path))
        return error

    def locate(self, path: FieldPath) -> Location:
        leaf = at(self.written, *path)
        for prefix, source in reversed(self._layers):
            if path[: len(prefix)] == prefix and at(source.data, *path[len(prefix) :]) == leaf:
                return Location(source.start.file, source.line_of((), path[len(prefix) :]))
        return Location("--set")


def read_values(chart: Chart, options: HelmOptions) -> Values:
    """The user's values, merged as Helm merges them, over those of the chart's defaults that hold placeholders."""
    tree: Object = {}
    layers: list[tuple[FieldPath, Source]] = []
    for given in options.values:
        name, text = (str(given), _read(given)) if isinstance(given, Path) else given
        for source in _mappings(text, name):
            tree = _merged(tree, source.data)
            layers.append(((), source))
    for flag, text in sorted(options.sets, key=lambda entry: SET_FLAGS.index(entry[0])):
        for path, value in assignments(flag, text):
            tree = assign(tree, path, value) if path else _merged(tree, value)

    family = list(chart.family())
    if any(b"<path" in member.contents.get("values.yaml", b"") for _, member in family):
        defaults: Object = {}
        below: list[tuple[FieldPath, Source]] = []
        for prefix, member in reversed(family):
            name = f"{member.label}/values.yaml"
            for source in _mappings(files.decode(member.contents.get("values.yaml", b""), name), name):
                defaults = _merged(defaults, assign({}, prefix, source.data))
                below.append((prefix, source))
        everything = _merged(defaults, tree)
        for prefix, member in family:
            for key in _disabled(member, at(everything, *prefix)):
                defaults = assign(defaults, (*prefix, key), {})
        tree, layers = _merged(_with_placeholders(defaults), tree), below + layers
    return Values(tree, layers)


def _read(path: Path) -> str:
    return files.read_stdin() if str(path) == "-" else files.read_text(path)


def _mappings(text: str, name: str) -> list[Source]:
    sources = read_sources(text, name)
    for source in sources:
        if not isinstance(source.data, dict):
            raise InputError("a values file must be a mapping", source.start)
    return sources


def _merged(under: Object, over: Object) -> Object:
    return under | {
        key: _merged(under[key], value) if isinstance(value, dict) and isinstance(under.get(key), dict) else value
        for key, value in over.items()
    }


def _with_placeholders(tree: Object) -> Object:
    """Helm merges mappings and replaces lists, so a list is kept whole."""
    kept = {key: _with_placeholders(node) if isinstance(node, dict) else node for key, node in tree.items()}
    return {key: node for key, node in kept.items() if "<path" in str(node)}


def _disabled(chart: Chart, values: Any) -> Iterator[str]:
    """The subcharts that are switched off, whose placeholders need not be in the store."""
    for entry in chart.dependencies:
        found = (at(values, *path.strip().split(".")) for path in str(entry.get("condition", "")).split(","))
        if next((state for state in found if isinstance(state, bool)), None) is False:
            yield str(entry.get("alias") or entry.get("name"))
