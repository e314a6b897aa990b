"""Placeholders that are written in a chart's templates or files, and so can be resolved only after rendering."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Set

from keyturn.errors import InputError, Location
from keyturn.kube.data import DATA_FIELDS
from keyturn.render.cautions import is_reference
from keyturn.render.inputs.helm.chart import Chart
from keyturn.render.inputs.helm.outputs import Identity, Output, Spot, unfolded
from keyturn.render.inputs.helm.survival import find_places_of
from keyturn.render.inputs.helm.values import Insert
from keyturn.render.placeholders.annotations import scope_of
from keyturn.render.resolve import Resolver
from keyturn.values import Value

_MENTION = re.compile(rb"<\s*path\b")
_LITERAL = re.compile(rb"<path:[^<>\n]*>")
_ACTION = re.compile(rb"\{\{(?!-? ?/\*).*?\}\}", re.DOTALL)
_ONE_WAY = re.compile(rb"\b(?:sha\d+sum|adler32sum|htpasswd|bcrypt|encryptAES|derivePassword|b32enc)\b")
_CUT = re.compile(rb"\b(?:trunc|substr|abbrev)\b")
# An argument in brackets, which may be a part of the path that is being built.
_ARGUMENT = re.compile(rb"\([^()<]*\)")
_STRING = re.compile(rb'"(?:\\.|[^"\\])*"|`[^`]*`')
_VARIABLE = re.compile(rb"(\$\w+)\s*:?=")
_SUSPICIOUS = re.compile(rb"[<>]|path", re.IGNORECASE)


def has_placeholders(chart: Chart, output: Output) -> bool:
    return any(_MENTION.search(content) for _, content in _sources(chart)) or any(
        scope_of(document.body).path is not None for document in output.documents.values()
    )


def could_be_rescanned(insert: Insert, chart: Chart, output: Output) -> bool:
    """Whether the search for those placeholders could take this value for one."""
    return _SUSPICIOUS.search(unfolded(insert.text)) is not None and has_placeholders(chart, output)


def resolve(chart: Chart, output: Output, tokens: Mapping[str, Value], resolver: Resolver) -> Output:
    """Fill `tokens` in the same pass, so that neither kind of value is scanned."""
    _refuse_hashed(chart)
    resolved = Output(
        dict(zip(output.documents, resolver.documents(list(output.documents.values()), tokens), strict=True))
    )
    return resolved.changed(dict(_checksums(output, resolved, find_places_of(output, tokens).keys())))


def _sources(chart: Chart) -> Iterator[tuple[str, bytes]]:
    for _, member in chart.family():
        # Defaults are resolved before rendering, except those that `import-values` copies.
        imports = any("import-values" in entry for entry in member.dependencies)
        for name, content in member.contents.items():
            if not name.lower().endswith((".md", "notes.txt")) and not re.search(r"^[^/]*(?:values|secrets)", name):
                yield f"{member.label}/{name}", content
        for subchart in member.subcharts if imports else ():
            yield f"{subchart.label}/values.yaml", subchart.contents.get("values.yaml", b"")


def _refuse_hashed(chart: Chart) -> None:
    """A hash or a short cut of a placeholder leaves no trace in the output, so it is looked for in the templates."""
    for name, content in _sources(chart):
        holders: set[bytes] = set()
        for action in _ACTION.finditer(content) if _LITERAL.search(content) else ():
            code = _STRING.sub(b"", action[0])
            if b"<path:" in action[0] or holders.intersection(re.findall(rb"\$\w+", code)):
                holders.update(_VARIABLE.findall(code))
                is_cut = _CUT.search(_STRING.sub(b"", _ARGUMENT.sub(b"", action[0])))
                if verb := "hash" if _ONE_WAY.search(code) else is_cut and "cut":
                    line = content.count(b"\n", 0, action.start()) + 1
                    problem = f"this would {verb} the placeholder and not its value; move the placeholder to the values"
                    raise InputError(problem, Location(name, line))


def _checksums(before: Output, after: Output, with_tokens: Set[Spot]) -> Iterator[tuple[Spot, str]]:
    """A chart's checksum covered the placeholder. Make it cover the values too, in the objects that its Pods name."""
    filled: dict[Identity, list[str]] = {}
    for spot, leaf in before.fields.items():
        is_changed = spot.path[0] in DATA_FIELDS.get(spot.owner.kind, ()) and after.fields.get(spot) != leaf
        if is_changed and (spot not in with_tokens or b"path" in before.texts[spot]):
            filled.setdefault(spot.owner, []).append(str(after.fields.get(spot)))
    for spot, leaf in after.fields.items():
        if spot.is_checksum and len(spot.path) > 3:
            spec = (*spot.path[:-3], "spec")
            named = {
                str(name)
                for (owner, path), name in after.fields.items()
                if owner == spot.owner and path[: len(spec)] == spec and is_reference(path)
            }
            read = [owner for owner in filled if after.fields.get(Spot(owner, ("metadata", "name"))) in named]
            if read:
                covered = "\0".join([str(leaf), *(text for owner in read for text in filled[owner])])
                yield spot, hashlib.sha256(covered.encode()).hexdigest()
