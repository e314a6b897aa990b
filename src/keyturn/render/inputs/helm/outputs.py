"""What one run of Helm printed, in a form that can be compared with another run's, field by field."""

import base64
import binascii
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from keyturn.errors import InputError, Location
from keyturn.kube.fields import changed, field_name, leaves
from keyturn.kube.objects import FieldPath
from keyturn.manifests.document import Document
from keyturn.manifests.reader import read_documents

_SOURCE = re.compile(r"^# Source: [^/\n]*/(.*)", re.MULTILINE)
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{6,}+={0,2}")
_LAYERS = 5


class Identity(NamedTuple):
    """Names an object in every render. Its own name cannot, since that may come from a value."""

    template: str
    kind: str
    ordinal: int


class Spot(NamedTuple):
    owner: Identity
    path: FieldPath

    @property
    def is_checksum(self) -> bool:
        """An annotation whose only job is to change when something else does."""
        return self.path[-2:-1] == ("annotations",) and bool(
            re.search("checksum|hash|sha256", str(self.path[-1]), re.I)
        )

    def error(self, problem: str) -> InputError:
        return InputError(self.describe(problem), Location(self.owner.template))

    def describe(self, problem: str) -> str:
        return f"{self.owner.kind}, {field_name(self.path)}: {problem}"


@dataclass(frozen=True)
class Output:
    documents: dict[Identity, Document]
    # Helm's warnings, not yet scrubbed.
    remarks: str = field(default="", repr=False)

    @cached_property
    def fields(self) -> dict[Spot, Any]:
        return {
            Spot(owner, path): leaf
            for owner, document in self.documents.items()
            for path, leaf in leaves(document.body)
        }

    @cached_property
    def texts(self) -> dict[Spot, bytes]:
        """Each string with all that is under base64 in it, to search in."""
        return {spot: unfolded(leaf) for spot, leaf in self.fields.items() if isinstance(leaf, str)}

    def written(self, owner: Identity) -> str:
        """The text that Helm printed for an object."""
        source = self.documents[owner].source if owner in self.documents else None
        return source.text if source else ""

    def differences(self, other: "Output") -> list[Spot]:
        return [
            spot for spot in self.fields | other.fields if self.fields.get(spot, ...) != other.fields.get(spot, ...)
        ]

    def changed(self, fields: Mapping[Spot, Any]) -> "Output":
        changes: dict[Identity, dict[FieldPath, Any]] = {}
        for (owner, path), leaf in fields.items():
            changes.setdefault(owner, {})[path] = leaf
        documents = self.documents | {
            owner: replace(self.documents[owner], body=changed(self.documents[owner].body, new, {}))
            for owner, new in changes.items()
        }
        return Output(documents, self.remarks)


def read_output(text: str, label: str, remarks: str) -> Output:
    """Each object is located by its template. Lines are left out, as they would be those of the output."""
    try:
        read = read_documents(text, label)
    except InputError as error:
        line = error.location.line if error.location else None
        above = _SOURCE.findall("\n".join(text.split("\n")[: (line or 0) + 1]))
        raise InputError(error.message, Location(f"{label}/{above[-1]}" if above else label)) from None
    documents = {}
    seen: Counter[tuple[str, str]] = Counter()
    template = label
    for document in read:
        if document.source and (found := _SOURCE.search(document.source.text)):
            template = f"{label}/{found[1].strip()}"
        kind = document.body["kind"]
        documents[Identity(template, kind, seen[template, kind])] = replace(
            document, location=Location(template), line_of=None
        )
        seen[template, kind] += 1
    return Output(documents, remarks)


def unfolded(text: str) -> bytes:
    """The text, then whatever decodes as base64 in it, and so on down, with NUL between."""
    layers = [text.encode()]
    while len(layers) <= _LAYERS and (runs := _BASE64.findall(layers[-1])):
        layers.append(b"\0".join(map(_decoded, runs)))
    return b"\0".join(layers)


def swapper(swaps: Mapping[bytes, bytes]) -> Callable[[str], str]:
    """Exchanges ASCII words that need no escaping, such as two tokens or two digests, under base64 too."""
    if not swaps:
        return str
    pattern = re.compile(b"|".join(map(re.escape, swaps)))

    def swap(content: bytes, layers: int) -> bytes:
        def inside(run: re.Match[bytes]) -> bytes:
            inner = swap(before := _decoded(run[0]), layers - 1)
            return run[0] if inner == before else base64.b64encode(inner)

        content = pattern.sub(lambda match: swaps[match[0]], content)
        return _BASE64.sub(inside, content) if layers else content

    return lambda text: swap(text.encode(), _LAYERS).decode()


def _decoded(run: bytes) -> bytes:
    try:
        return binascii.a2b_base64(run)
    except binascii.Error:
        return b""
