"""What an input says about Secrets, ConfigMaps and their consumers, with no store and no cluster to ask."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from keyturn.consumers.declared import declared_workloads
from keyturn.errors import InputError, Location
from keyturn.kube.data import DATA_FIELDS, Contents, holds_placeholder, is_base64_field, is_key, read_data
from keyturn.kube.kinds import Workload
from keyturn.kube.objects import FieldPath, Object, mapping
from keyturn.kube.refs import Ref, core_ref
from keyturn.manifests.document import Document
from keyturn.values import Value

# In an object with this annotation, `<KEY>` is a placeholder too.
AVP_PATH = "avp.kubernetes.io/path"
_GENERIC = re.compile(r"<[^<>\n]+>")
# Text that envsubst, Flux or SOPS fills in on the way to the cluster. Each `${` ends the search from the one before,
# which keeps the time linear.
FILLED_LATER = re.compile(r"\$\{(?:(?!\$\{)[^}])++\}|\A\$\(?[A-Z_][A-Z0-9_]*\)?\Z|\AENC\[AES256_GCM,")


class InvalidEntry(NamedTuple):
    """An entry of an object's data that the API server would refuse, such as bad base64."""

    object: Ref
    document: Document
    field: FieldPath
    # The message never quotes a value.
    message: str
    # Whether a later step, such as envsubst, may yet make the entry valid.
    is_pending: bool = False

    @property
    def location(self) -> Location:
        """The file and line of the entry."""
        return self.document.locate(*self.field)


@dataclass
class DescribedInput:
    """The Secrets, ConfigMaps and workloads of an input."""

    # An object that the input does not mention is left out, since it may be made elsewhere.
    catalog: dict[Ref, Contents | None] = field(default_factory=dict)
    # Of an object that is defined twice, the later document counts, as with `kubectl apply`.
    documents: dict[Ref, Document] = field(default_factory=dict)
    workloads: list[Workload] = field(default_factory=list)
    invalid_entries: list[InvalidEntry] = field(default_factory=list)


def describe(
    documents: Iterable[Document], namespace: str, generated: Mapping[Ref, Contents] | None = None
) -> DescribedInput:
    """Return what the documents declare. `namespace` is for those that name none.

    `generated` has the objects that controllers will make. Invalid data is listed in the result, and InputError is
    raised only for a workload with a field of the wrong type.
    """
    documents = list(documents)
    described = DescribedInput(workloads=declared_workloads(documents, namespace))
    for document in documents:
        body = document.body
        if body["kind"] in DATA_FIELDS and "/" not in str(body.get("apiVersion")):
            metadata = mapping(body, "metadata")
            ref = core_ref(body["kind"], str(metadata.get("namespace") or namespace), str(metadata.get("name") or ""))
            described.documents[ref] = document
            described.catalog[ref] = None if document.absent else _contents(ref, document, described.invalid_entries)
    for ref, expected in (generated or {}).items():
        own = described.catalog.get(ref) or Contents({})
        data, unknown = {**own.data, **expected.data}, own.unknown | expected.unknown
        described.catalog[ref] = Contents(data, own.binary, unknown, own.open or expected.open)
    return described


def is_unresolved(text: str, body: Object) -> bool:
    """Whether a string of the object `body` holds a placeholder."""
    if holds_placeholder(text):
        return True
    return _GENERIC.search(text) is not None and AVP_PATH in mapping(body, "metadata", "annotations")


def _contents(ref: Ref, document: Document, invalid_entries: list[InvalidEntry]) -> Contents:
    """Return the keys of a Secret or ConfigMap, and add those that are invalid to `invalid_entries`."""
    body = document.body
    data: dict[str, Value] = {}
    unknown: set[str] = set()
    is_open = False
    for section in DATA_FIELDS[ref.kind]:
        entries = body.get(section) or {}
        if not isinstance(entries, dict):
            invalid_entries.append(
                InvalidEntry(ref, document, (section,), f"{section} must be a mapping of keys to values")
            )
            is_open = True
            continue
        for key, text in entries.items():
            if key in data and ref.kind == "ConfigMap":
                invalid_entries.append(
                    InvalidEntry(ref, document, (section, key), f"key {key} is in both data and binaryData")
                )
            # The API server reads null as an empty value.
            text = "" if text is None else text
            if is_key(key) and isinstance(text, str) and is_unresolved(text, body):
                data[key] = Value(text.encode(errors="replace"))
                unknown.add(key)
                continue
            try:
                data |= read_data({"kind": ref.kind, section: {key: text}})
            except InputError as error:
                is_pending = isinstance(text, str) and bool(FILLED_LATER.search(text if is_key(key) else key))
                invalid_entries.append(InvalidEntry(ref, document, (section, key), error.message, is_pending))
                is_open = is_open or (is_pending and not is_key(key))
                if is_key(key):
                    data[key] = Value(b"")
                    unknown.add(key)
                continue
            unknown.discard(key)
            if is_base64_field(ref.kind, section) and is_unresolved(data[key].reveal().decode("latin-1"), body):
                unknown.add(key)
    if body.get("type") == "kubernetes.io/service-account-token":
        # The control plane fills these in.
        filled = {"token", "ca.crt", "namespace"} - data.keys()
        data |= dict.fromkeys(sorted(filled), Value(b""))
        unknown |= filled
    return Contents(data, frozenset(mapping(body, "binaryData")), frozenset(unknown), is_open)
