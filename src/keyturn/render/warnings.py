"""Finds the cases in which resolving a placeholder is not enough, or shows its value to more people than meant.

A hash that a chart took of a placeholder cannot be put right afterwards, and a value in a name or in an Argo CD
Application is there for anyone to read. These functions return the problem in words. The caller decides whether it is a
warning or an error.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any

from keyturn.kube.data import DATA_FIELDS
from keyturn.kube.fields import field_name, object_name, strings
from keyturn.kube.objects import FieldPath, Object
from keyturn.manifests.document import Document
from keyturn.render.formats.place import is_application
from keyturn.render.placeholders.annotations import PREFIX
from keyturn.render.placeholders.leftovers import find_leftover
from keyturn.values.encodings import Encoder

_AS_CHART = "give Keyturn the chart as its input, so that Helm sees the real value"
IN_PLANS = "plans and progress print names, so this one may not come from the store; write it out"
_SHA256 = re.compile(r"[0-9a-f]{64}")


def describe(document: Document, path: FieldPath, problem: str) -> str:
    """Return the problem with the names of the object and the field before it."""
    return f"{object_name(document.body)}, {field_name(path)}: {problem}"


def shown_in_plans(body: Object) -> Iterator[tuple[FieldPath, Any]]:
    """Yield the fields that name what `apply` writes or restarts, and the mappings whose keys it lists."""
    spec = body.get("spec")
    has_pods = isinstance(spec, dict) and not spec.keys().isdisjoint(("template", "jobTemplate", "containers"))
    if has_pods or body["kind"] in (*DATA_FIELDS, "Namespace"):
        metadata = body.get("metadata") or {}
        yield from ((("metadata", name), metadata[name]) for name in ("name", "namespace") if name in metadata)
        yield from (((name,), body[name]) for name in DATA_FIELDS.get(body["kind"], ()) if name in body)


def exposed_in_application(body: Object, path: FieldPath) -> str | None:
    """Return the problem if a value in this field would be shown by Argo CD, or else None."""
    if not is_application(body) or path[0] != "spec":
        return None
    return (
        f"a value goes into this {body['kind']} in plain text, where Argo CD shows it to whoever may see the app; "
        f'annotate it with {PREFIX}ignore: "true" and let its own plugin resolve the placeholder'
    )


def unresolvable_in_application(body: Object) -> Iterator[tuple[FieldPath, str]]:
    """Yield the fields of an Application that keep a placeholder which no plugin will ever resolve."""
    for path, text, _ in strings(body.get("spec"), ("spec",)) if is_application(body) else ():
        if {"helm", "kustomize"} & set(path[:5]) and "plugin" not in path and find_leftover(text):
            yield path, "Argo CD renders this source without a plugin, so this placeholder will not be resolved"


def stale_checksums(document: Document, filled: Collection[str]) -> Iterator[tuple[FieldPath, str]]:
    """Yield the object's first checksum annotation, if the object refers to something that was given values.

    `filled` has the names of the Secrets and ConfigMaps that were given values.
    """
    if (own_text := _own_text(document)) and "checksum" not in own_text:
        return
    fields = [(path, text) for path, text, is_key in strings(document.body) if not is_key]
    checksum = next((path for path, _ in fields if len(path) > 3 and _is_checksum(path)), None)
    if checksum and (name := next((text for path, text in fields if text in filled and is_reference(path)), None)):
        problem = f"this checksum was computed before {name} had its values, so a rotation will restart no Pod"
        yield checksum, f"{problem}; {_AS_CHART}"


def hashed_placeholders(documents: list[Document], written: set[str]) -> Iterator[tuple[Document, FieldPath, str]]:
    """Yield the fields that hold the SHA-256 of one of the `written` placeholders, as a Redis ACL may."""
    hashes = {Encoder.SHA256.write(text) for text in written}
    for document in documents:
        if document.body["kind"] in ("Secret", "ConfigMap") and document.source:
            own_text = _own_text(document)
            for path, text, _ in strings(document.body) if not own_text or _SHA256.search(own_text) else ():
                if not _is_checksum(path) and not hashes.isdisjoint(_SHA256.findall(text)):
                    yield document, path, f"this holds the hash of a placeholder, not of its value; {_AS_CHART}"


def _own_text(document: Document) -> str | None:
    """Return the text to prefilter a document by. An item of a List has none, as its text is that of all the items."""
    return document.source.text if document.source and not document.prefix else None


def _is_checksum(path: FieldPath) -> bool:
    return path[-2:-1] == ("annotations",) and "checksum" in str(path[-1])


def is_reference(path: FieldPath) -> bool:
    """Whether the field at this path holds the name of a Secret or a ConfigMap."""
    return path[-1] == "secretName" or (path[-1] == "name" and str(path[-2]).startswith(("secret", "configMap")))
