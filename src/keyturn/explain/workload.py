"""What each container of a workload or Pod gets when it starts, and where each part of that comes from."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from keyturn.consumers import (
    Argument,
    Container,
    Fault,
    File,
    UnmodelledRead,
    Variable,
    VolumeEntry,
    containers,
    unmodelled_reads,
)
from keyturn.errors import Location
from keyturn.explain.context import ExplainContext, locate
from keyturn.explain.origins import PLAIN, ValueOrigin, merge_origins
from keyturn.explain.redact import DisplayValue, Redactor
from keyturn.kube.data import Contents
from keyturn.kube.kinds import Workload
from keyturn.kube.objects import Object, at, text
from keyturn.kube.refs import KeyRef, Ref
from keyturn.verdicts import Verdict, worst_verdict


@dataclass(slots=True)
class ItemView:
    """A variable or a file, with what may be shown of its value. `source` says in words where the value comes from."""

    name: str
    shown: DisplayValue
    source: str
    via: str
    keys: list[KeyRef]
    location: Location | None
    # The sources that this one took the place of, the latest first.
    overrode: list[str]
    # Whether the containers that are running have this value.
    verdict: Verdict | None


@dataclass(slots=True)
class FileView:
    """A file, with its mode and owner in `entry`."""

    item: ItemView
    entry: VolumeEntry
    # Whether the container can read the file, or None if that depends on the image's user.
    readable: bool | None


@dataclass(slots=True)
class ContainerView:
    """What one container gets."""

    container: Container
    env: list[ItemView]
    files: list[FileView]
    command: list[DisplayValue]
    args: list[DisplayValue]
    # Each hidden file's path, its source, and the mount that hides it.
    hidden: list[tuple[str, str, str]]
    faults: list[tuple[Fault, Location | None]]


class NamedObjectView(NamedTuple):
    """An object that a workload is known to read only from Reloader's `reload` annotation."""

    ref: Ref
    # The names of the keys that the object is known to have.
    keys: list[str]
    # Whether the containers that are running started with the present values.
    verdict: Verdict | None


@dataclass(slots=True)
class WorkloadView:
    """The explanation of a workload or Pod."""

    ref: Ref
    containers: list[ContainerView]
    named: list[NamedObjectView]
    unmodelled: list[UnmodelledRead] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def explain_workload(context: ExplainContext, workload: Workload, *, reveal: bool) -> WorkloadView:
    """Explain each container of a workload or Pod. With `reveal`, secret values are included."""
    redactor = Redactor(context, reveal=reveal)
    pod, namespace = workload.template, workload.ref.namespace
    verdicts = defaultdict(list)
    by_annotation = defaultdict(list)
    for status in context.statuses:
        if status.read.is_by_annotation:
            by_annotation[status.read.source.object].append(status.verdict)
        else:
            verdicts[status.container.name, status.read.place].append(status.verdict)
    named = [
        NamedObjectView(ref, sorted((context.catalog.get(ref) or Contents({})).data), worst_verdict(by_annotation[ref]))
        for ref in sorted(context.named_objects)
    ]
    views = [
        _ContainerExplainer(context, workload, container, redactor, verdicts).view()
        for container in containers(pod, namespace, context.catalog)
    ]
    unknown = sorted((workload.references | context.named_objects) - context.catalog.keys())
    notes = [f"{ref} is not in the input, so its keys are unknown" for ref in unknown if not context.is_live]
    notes += [
        f"{each.ref} does not exist" for each in named if each.ref in context.catalog and not context.catalog[each.ref]
    ]
    if paths := context.origins.paths(workload.ref):
        notes.append(f"it was rendered from {', '.join(paths)}, so each of its literals counts as a secret")
    return WorkloadView(workload.ref, views, named, list(unmodelled_reads(pod, namespace)), [*notes, *context.notes])


def variable_source(variable: Variable, pod: Object) -> str:
    """Say in words where a variable of this Pod gets its value, as in "secret/db key password"."""
    entry = at(pod, "spec", *variable.field)
    if _is_literal(variable, entry):
        names = ", ".join(f"$({taken.name})" for taken in variable.referenced)
        keys = ", ".join(map(_key_source, variable.keys))
        return "literal" + (f" with {names}" if names else "") + (f", from {keys}" if keys else "")
    if variable.keys:
        return _key_source(variable.keys[0])
    kind, selector = next(iter(entry["valueFrom"].items()))
    detail = text(selector, "fieldPath") or text(selector, "resource") or text(selector, "key")
    return f"{kind} {detail}" if detail else str(kind)


def file_source(entry: VolumeEntry) -> str:
    """Say in words where a file gets its content."""
    return _key_source(entry.source) if isinstance(entry, File) else entry.source


def earlier_variables(variable: Variable) -> Iterator[Variable]:
    """Yield the variables of the same name that this one overrode, the latest first."""
    while variable.overrode:
        yield (variable := variable.overrode)


def earlier_files(entry: VolumeEntry) -> Iterator[VolumeEntry]:
    """Yield the files at the same path of a volume that this one overrode, the latest first."""
    while entry.overrode:
        yield (entry := entry.overrode)


def _key_source(key: KeyRef) -> str:
    return f"{key.object} key {key.key}"


def _is_literal(variable: Variable, entry: Object) -> bool:
    return variable.via != "envFrom" and bool(entry.get("value") or not entry.get("valueFrom"))


def _is_metadata_entry(source: str) -> bool:
    """Whether a source is a label or annotation. Those are text of the manifest, unlike the Pod's name or address."""
    return source.startswith("fieldRef") and source.endswith("]")


class _ContainerExplainer:
    """Builds the view of one container. `verdicts` is keyed by the container's name and the variable or path."""

    def __init__(
        self,
        context: ExplainContext,
        workload: Workload,
        container: Container,
        redactor: Redactor,
        verdicts: dict[tuple[str, str], list[Verdict]],
    ) -> None:
        self._context, self._workload, self._container = context, workload, container
        self._redactor, self._verdicts = redactor, verdicts
        self._literals = literal_origins(context, workload, container)
        self._user = container.user
        self._hidden: dict[str, list[VolumeEntry]] = defaultdict(list)
        for file, _ in container.hidden:
            self._hidden[file.path].append(file)

    def view(self) -> ContainerView:
        container, entries = self._container, self._container.all_files
        return ContainerView(
            container,
            [self._variable(variable) for variable in container.variables.values()],
            [self._file(entries[path]) for path in sorted(entries)],
            [self._argument(argument) for argument in container.command],
            [self._argument(argument) for argument in container.args],
            [(file.path, file_source(file), f"volume {by.volume} at {by.target}") for file, by in container.hidden],
            [(fault, locate(self._workload, fault.field)) for fault in dict.fromkeys(container.faults)],
        )

    def _variable(self, variable: Variable) -> ItemView:
        pod = self._container.pod
        return ItemView(
            variable.name,
            self._redactor.show(variable.parts, self._literals[variable]),
            variable_source(variable, pod),
            variable.via,
            variable.keys,
            locate(self._workload, variable.field),
            [variable_source(earlier, pod) for earlier in earlier_variables(variable)],
            worst_verdict(self._verdicts.get((self._container.name, variable.name), ())),
        )

    def _file(self, entry: VolumeEntry) -> FileView:
        if isinstance(entry, File):
            shown = self._redactor.show([entry.source])
        elif isinstance(entry.text, str):
            origin = self._context.origins.of_text(self._workload, entry.text)
            shown = self._redactor.show([entry.text], origin if _is_metadata_entry(entry.source) else PLAIN)
        else:
            shown = DisplayValue(None, secret=entry.source == "serviceAccountToken", known=False)
        item = ItemView(
            entry.path,
            shown,
            file_source(entry),
            entry.via,
            [entry.source] if isinstance(entry, File) else [],
            locate(self._workload, entry.mount),
            [file_source(earlier) for earlier in (*earlier_files(entry), *self._hidden[entry.path])],
            worst_verdict(self._verdicts.get((self._container.name, entry.path), ())),
        )
        return FileView(item, entry, self._user.can_read(entry.mode, entry.owner, entry.group))

    def _argument(self, argument: Argument) -> DisplayValue:
        own = self._context.origins.of_text(self._workload, str(at(self._container.pod, "spec", *argument.field)))
        return self._redactor.show(
            argument.parts, merge_origins([own, *(self._literals[taken] for taken in argument.referenced)])
        )


def literal_origins(context: ExplainContext, workload: Workload, container: Container) -> dict[Variable, ValueOrigin]:
    """Return the origin of the text that the manifest itself puts into each variable, overridden ones included."""
    variables = [each for last in container.variables.values() for each in (last, *earlier_variables(last))]
    origins: dict[Variable, ValueOrigin] = {}
    # The variables are taken in the order in which they are set, so each comes after those that it refers to.
    for variable in sorted(variables, key=lambda each: (each.via != "envFrom", each.field[-1])):
        entry = at(container.pod, "spec", *variable.field)
        texts: Sequence[object] = ()
        if _is_literal(variable, entry):
            texts = [entry.get("value") or ""]
        elif _is_metadata_entry(variable_source(variable, container.pod)):
            texts = variable.parts
        own = [context.origins.of_text(workload, each) for each in texts if isinstance(each, str)]
        origins[variable] = merge_origins([PLAIN, *own, *(origins[taken] for taken in variable.referenced)])
    return origins
