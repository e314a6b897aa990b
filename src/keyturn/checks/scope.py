"""All that the rules look at, whether it comes from an input or from a cluster."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from keyturn.checks.generated import GeneratedObjects, generated_objects
from keyturn.checks.suggestions import TypoIndex
from keyturn.consumers import Catalog, Container, InvalidEntry, containers, describe
from keyturn.kube.data import DATA_FIELDS, Contents
from keyturn.kube.kinds import Workload
from keyturn.kube.objects import Object, group_of
from keyturn.kube.refs import Ref, core_ref, ref_of
from keyturn.manifests.document import Document

# The control plane publishes these in every namespace.
_EVERYWHERE = {"kube-root-ca.crt": "ca.crt", "openshift-service-ca.crt": "service-ca.crt"}


class CheckedObject(NamedTuple):
    """An object that is not a workload. Only a Secret or ConfigMap has contents."""

    ref: Ref
    body: Object
    document: Document | None = None
    contents: Contents | None = None
    invalid_entries: Sequence[InvalidEntry] = ()


@dataclass(repr=False)
class CheckScope:
    catalog: Catalog
    workloads: Sequence[Workload] = ()
    objects: Sequence[CheckedObject] = ()
    generated: GeneratedObjects = field(default_factory=lambda: GeneratedObjects({}, {}, set()))
    live: bool = False
    # Placeholders should be gone by now.
    rendered: bool = False
    # Values from a store may stand in any field.
    resolved: bool = False
    # What could not be read.
    skipped: list[str] = field(default_factory=list)
    _typo_indexes: dict[Ref, TypoIndex] = field(default_factory=dict)

    @cached_property
    def bodies(self) -> dict[Ref, Object]:
        return {checked.ref: checked.body for checked in self.objects if checked.contents}

    def names(self, kind: str, namespace: str) -> Sequence[str]:
        return self._index[0].get((kind, namespace), ())

    def namespaces(self, kind: str, name: str) -> Sequence[str]:
        return self._index[1].get((kind, name), ())

    def name_meant(self, ref: Ref) -> str | None:
        return self._meant(ref._replace(name=""), self.names(ref.kind, ref.namespace), ref.name)

    def key_meant(self, ref: Ref, key: str) -> str | None:
        return self._meant(ref, (self.catalog[ref] or Contents({})).data, key)

    def _meant(self, place: Ref, names: Iterable[str], name: str) -> str | None:
        if place not in self._typo_indexes:
            self._typo_indexes[place] = TypoIndex(names)
        return self._typo_indexes[place].meant(name)

    @cached_property
    def _index(self) -> tuple[dict[tuple[str, str], list[str]], ...]:
        names, namespaces = defaultdict(list), defaultdict(list)
        for (kind, namespace, name, _), contents in self.catalog.items():
            if contents:
                names[kind, namespace].append(name)
                namespaces[kind, name].append(namespace)
        return names, namespaces


class CheckedPod:
    """A workload's Pod, as it would be if it started now."""

    def __init__(self, workload: Workload, body: Object, scope: CheckScope) -> None:
        self.workload = workload
        self.body = body
        self.spec: Object = body.get("spec") or {}
        self.scope = scope
        self.containers: list[Container] = containers(body, workload.ref.namespace, scope.catalog)


def scope_of_input(
    documents: Sequence[Document], namespace: str, *, rendered: bool = False, resolved: bool = False
) -> CheckScope:
    generated = generated_objects(documents, namespace)
    described = describe(documents, namespace, generated.contents)
    catalog = dict(described.catalog)
    declared = {id(workload.document) for workload in described.workloads}
    invalid_entries = defaultdict(list)
    for flaw in described.invalid_entries:
        invalid_entries[id(flaw.document)].append(flaw)
    objects = []
    for document in documents:
        if id(document) in declared or document.absent:
            continue
        body = document.body
        ref, contents = ref_of(body, namespace), None
        if ref.kind in DATA_FIELDS and not group_of(body):
            contents = described.catalog.get(ref)
            if described.documents[ref] is not document:
                contents = describe([document], namespace).catalog[ref]
                catalog[ref] = _either(contents, catalog[ref])
        objects.append(CheckedObject(ref, body, document, contents, invalid_entries.get(id(document), ())))
    for ref, contents in _published({workload.ref.namespace for workload in described.workloads}):
        catalog.setdefault(ref, contents)
    return CheckScope(catalog, described.workloads, objects, generated, rendered=rendered, resolved=resolved)


def _either(earlier: Contents | None, later: Contents | None) -> Contents | None:
    """A folder often holds one definition for each environment, so a key of any of them is not missing."""
    if not earlier or not later:
        return later
    unknown = later.unknown | (earlier.data.keys() - later.data.keys())
    return Contents({**earlier.data, **later.data}, later.binary, frozenset(unknown), earlier.open or later.open)


def _published(namespaces: Iterable[str]) -> Iterable[tuple[Ref, Contents]]:
    for namespace in namespaces:
        for name, key in _EVERYWHERE.items():
            yield core_ref("ConfigMap", namespace, name), Contents.with_unknown_values([key])
