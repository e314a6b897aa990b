"""Each container's read of each key: what a change would cost it, and where the value can leak from there."""

from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from keyturn.consumers import Catalog, Container, File, Read, containers
from keyturn.explain.context import ExplainContext
from keyturn.kube.data import Contents, is_key
from keyturn.kube.kinds import Workload
from keyturn.kube.refs import KeyRef, Ref
from keyturn.plan import ChangePreview, StatusReport, Step
from keyturn.values import Value
from keyturn.verdicts import KeyStatus, Verdict, worst_verdict

# Stands for the keys of an object that the input does not list. No real key can have this name.
ANY_KEY = "*"


class Leak(StrEnum):
    ENVIRONMENT = "process environment"
    CHILDREN = "child processes"
    RUNTIME = "the runtime's container spec"
    ARGUMENTS = "arguments"
    WORLD_READABLE = "a file that every user can read"


@dataclass(slots=True, repr=False)
class Reader:
    workload: Workload
    container: Container
    read: Read
    # What delivery would do to the workload: if this key changed, or for a status, to bring it up to date.
    step: Step | None = None
    # One for each Pod in which the container has started.
    statuses: list[KeyStatus] = field(default_factory=list)

    @property
    def into(self) -> str:
        return self.read.place

    @property
    def verdict(self) -> Verdict | None:
        return worst_verdict(status.verdict for status in self.statuses)

    @property
    def leaks(self) -> list[Leak]:
        into = self.read.into
        if self.read.is_by_annotation:
            return []
        if isinstance(into, File):
            return [Leak.WORLD_READABLE] if into.mode & 0o004 else []
        passed = any(into in argument.referenced for argument in (*self.container.command, *self.container.args))
        return [Leak.ENVIRONMENT, Leak.CHILDREN, Leak.RUNTIME, *([Leak.ARGUMENTS] if passed else [])]


def readers(context: ExplainContext, refs: Collection[Ref]) -> list[Reader]:
    consumers = context.snapshot.consumers_of(refs)
    catalog = _with_assumed_keys(context.catalog, refs, consumers)
    preview = ChangePreview(context.snapshot, catalog, refs, context.options)
    found = _Index()
    for status in preview.statuses:
        found.add(status.workload, status.container, status.read)
    for workload in consumers:
        # A template is what the next Pod reads. Offline, `assess` has been through it unless it has no replicas.
        if context.is_live or not workload.replicas:
            template = (context.workload or workload).template
            for container in containers(template, workload.ref.namespace, catalog):
                for read in container.reads():
                    if read.source.object in refs:
                        found.add(workload, container, read)
    for status in context.statuses:
        found.add(status.workload, status.container, status.read).statuses.append(status)
    for reader in found.values():
        reader.step = preview.step(reader.workload, reader.read.source)
    return list(found.values())


def status_readers(report: StatusReport) -> list[Reader]:
    steps = {id(status): step for step in report.steps for status in step.to_update}
    found = _Index()
    for status in report.statuses:
        reader = found.add(status.workload, status.container, status.read)
        reader.statuses.append(status)
        reader.step = reader.step or steps.get(id(status))
    return list(found.values())


class _Index(dict[tuple[object, ...], Reader]):
    """The same read in several Pods of a workload is one reader."""

    def add(self, workload: Workload, container: Container, read: Read) -> Reader:
        identity = (workload.ref, container.name, read.source, read.via, read.place)
        return self.setdefault(identity, Reader(workload, container, read))


def _with_assumed_keys(catalog: Catalog, refs: Collection[Ref], consumers: list[Workload]) -> Catalog:
    """An object whose keys are not all known is given the keys that its consumers name, and ANY_KEY."""
    partial = {ref for ref in refs if ref not in catalog or ((contents := catalog[ref]) and contents.open)}
    named: Mapping[Ref, set[str]] = {ref: {ANY_KEY} for ref in partial}
    for workload in consumers:
        if not partial.isdisjoint(workload.references):
            for ref, key in _named_keys(workload, catalog):
                if ref in partial:
                    named[ref].add(key)
    assumed: dict[Ref, Contents | None] = {}
    for ref, keys in named.items():
        known = catalog.get(ref) or Contents({})
        added = sorted(keys - known.data.keys())
        data = {**known.data, **dict.fromkeys(added, Value(b""))}
        assumed[ref] = replace(known, data=data, unknown=known.unknown.union(added), open=True)
    return ChainMap(assumed, catalog)  # type: ignore[arg-type]


def _named_keys(workload: Workload, catalog: Catalog) -> Iterator[KeyRef]:
    for container in containers(workload.template, workload.ref.namespace, catalog):
        yield from (read.source for read in container.reads())
        for source in container.unlisted:
            if source.via == "subPath":
                mount = container.spec["volumeMounts"][source.field[-1]]
                if is_key(key := mount.get("subPath") or ""):
                    yield KeyRef(source.object, key)
