"""The strings of an object or a values tree that hold placeholders, and what each becomes."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from keyturn.errors import InputError
from keyturn.kube.data import DATA_FIELDS, decode_base64, is_base64_field, is_key
from keyturn.kube.objects import FieldPath, Object
from keyturn.render.formats.codecs import Base64, require_text
from keyturn.render.formats.finder import Finder
from keyturn.render.formats.place import Place, place_of, takes_a_number, takes_only_text
from keyturn.render.formats.template import Filling, Mark, Piece, Reference, Template
from keyturn.render.placeholders.leftovers import find_leftover
from keyturn.render.placeholders.lookup import Resolved
from keyturn.render.placeholders.syntax import Placeholder, with_all_keys

_INERT = Resolved(b"inert")


@dataclass(slots=True)
class Site:
    path: FieldPath
    is_key: bool
    place: Place
    template: Template = field(repr=False)
    references: list[Reference] = field(repr=False)


class ScanError(InputError):
    def __init__(self, message: str, path: FieldPath) -> None:
        super().__init__(message)
        self.path = path


class Scanner:
    """Finds the sites, before any value is known, so that no value is ever searched."""

    def __init__(self, tokens: Collection[str] = (), *, generic: bool = False) -> None:
        self.finder = Finder(tokens, generic=generic)
        # Most strings recur in every object.
        self._clean: set[str] = set()

    def sites(self, tree: Any, body: Object | None) -> list[Site]:
        """`body` is the tree again if it is an object. Raises ScanError."""
        sites, clean = [], self._clean

        def visit(node: Any, path: FieldPath) -> None:
            if type(node) is dict and not clean.issuperset(node):
                for key in node:
                    if type(key) is str and key not in clean:
                        examine(key, (*path, key), True)
            for step, child in node.items() if type(node) is dict else enumerate(node):
                kind = type(child)
                if kind is str:
                    if child not in clean:
                        examine(child, (*path, step), False)
                elif kind is dict or kind is list:
                    visit(child, (*path, step))

        def examine(text: str, path: FieldPath, is_key: bool) -> None:
            if "<" not in text and not self.finder.may_hold(text):
                clean.add(text)
                return
            place = Place() if is_key else place_of(body, path) if body else Place(str(path[-1]))
            if body and not is_key and is_data_section(body, path):
                text = with_all_keys(text)
            try:
                template = self.finder.template(text, place)
                _last_scan(template)
            except InputError as error:
                raise ScanError(error.message, path) from None
            if template.holes:
                sites.append(Site(path, is_key, place, template, list(template.references())))

        visit(tree, ())
        return sites


def _last_scan(template: Template) -> None:
    """Looks at the text as it will be written, but with an inert word for each value."""
    if not isinstance(template.only(), Mark) and (cause := find_leftover(_with_inert_values(template))):
        raise InputError(cause)


def _with_inert_values(template: Template) -> str:
    return template.write(Filling(lambda _: _INERT)).text


def is_data_section(body: Object, path: FieldPath) -> bool:
    return len(path) == 1 and path[0] in DATA_FIELDS.get(body["kind"], ())


def written(template: Template, place: Place, filling: Filling) -> Piece:
    piece = template.write(filling)
    require_text(piece)
    if place.encoded and _is_bare(template):
        try:
            decode_base64(piece.text)
        except ValueError:
            pass
        else:
            if piece.type == "string":
                return piece
        raise InputError(
            f"this field must be base64, and with the value of {piece.name} it is not; "
            "add `| base64encode` to a placeholder that stands alone, or move the key under stringData"
        )
    return piece


def field_value(site: Site, body: Object, filling: Filling, *, avp: bool) -> Any:
    """What the site's field becomes. `avp` keeps argocd-vault-plugin's meanings where they differ."""
    if site.place.encoded and not avp and _is_bare(site.template):
        for placeholder in placeholders(site):
            if "base64encode" not in (modifier.name for modifier in placeholder.modifiers):
                instead = "stringData" if site.path[0] == "data" else "data"
                raise InputError(
                    "a bare placeholder is ambiguous in a base64 field, as the store may hold the value or its base64; "
                    f"move this key under {instead}, or add `| base64encode` "
                    "(`| base64decode | base64encode` if the store holds base64)"
                )
    values = [filling.look_up(reference) for reference in site.references]
    is_alone = isinstance(site.template.only(), Mark) and not site.is_key
    if is_alone and is_data_section(body, site.path):
        return _section(values[0], is_base64_field(body["kind"], str(site.path[0])), filling)
    if is_alone and values[0].type != "string" and _keeps_its_type(site, values[0], body, avp):
        return json.loads(written(site.template, site.place, filling).text)
    for value in () if avp else values:
        if value.type in ("object", "list") and not value.modifiers and value.members is None:
            # In a secrets file, the password {abc} is an object unless it is quoted.
            raise InputError(
                f"{value.name} is a whole {value.type}, not text; "
                "in YAML, quote it, or add `| jsonParse` for it as it is, or `| jsonPath {@}` for its JSON"
            )
    return written(site.template, site.place, filling).text


def placeholders(site: Site) -> Iterator[Placeholder]:
    return (reference for reference in site.references if isinstance(reference, Placeholder))


def _is_bare(template: Template) -> bool:
    return bool(template.holes) and isinstance(template.holes[0].node, Mark)


def _keeps_its_type(site: Site, value: Resolved, body: Object, avp: bool) -> bool:
    (reference,) = site.references
    if not isinstance(reference, Placeholder) or value.indent is not None:
        return False
    if takes_only_text(body, site.path):
        return False
    asked = (
        avp or reference.path is None or value.members is not None or {"jsonParse", "yamlParse"} & {*value.modifiers}
    )
    return bool(asked) or (value.type == "number" and takes_a_number(body, site.path))


def _section(value: Resolved, encoded: bool, filling: Filling) -> dict[str, str]:
    """All of `data` or `stringData` from one placeholder."""
    if value.type != "object":
        raise InputError(f"{value.name} is not a mapping; write <path:PATH#*> for all keys, or add `| jsonParse`")
    if value.members is not None:
        texts = {key: member.reveal().decode(errors="surrogateescape") for key, member in value.members.items()}
    else:
        members = json.loads(value.reveal().decode(errors="surrogateescape"))
        texts = {key: item if isinstance(item, str) else json.dumps(item) for key, item in members.items()}
    if not all(map(is_key, texts)):
        raise InputError(f"{value.name} has a key that Kubernetes refuses: use letters, digits, '-', '_' and '.'")
    # With `| jsonParse`, as in argocd-vault-plugin, the store holds what the field holds.
    if encoded and value.members is not None:
        return {key: Base64().encode(Piece(texts[key], value.name), filling) for key in sorted(texts)}
    for text in texts.values() if encoded else ():
        try:
            decode_base64(text)
        except ValueError:
            raise InputError(f"a member of {value.name} is not base64; use stringData") from None
    return {key: require_text(Piece(texts[key], value.name)) for key in sorted(texts)}
