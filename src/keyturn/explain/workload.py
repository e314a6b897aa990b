"""What each container of a workload or Pod gets when it starts, and where each part of that comes from."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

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
from keyturn.kube.kinds import Workload
from keyturn.kube.objects import Object, at, text
from keyturn.kube.refs import KeyRef, Ref
from keyturn.verdicts import Verdict, worst_verdict


@dataclass(slots=True)
class ItemView:
    """A variable or a file."""

    name: str
    shown: DisplayValue
    source: str
    via: str
    keys: list[KeyRef]
    location: Location | None
    # The sources that it took the place of, the latest first.
    overrode: list[str]
    # Whether the containers that are running have this value.
    verdict: Verdict | None


@dataclass(slots=True)
class FileView:
    item: ItemView
    entry: VolumeEntry
    # None if that depends on the image's user.
    readable: bool | None


@dataclass(slots=True)
class ContainerView:
    container: Container
    env: list[ItemView]
    files: list[FileView]
    command: list[DisplayValue]
    args: list[DisplayValue]
    # Each hidden file's path, its source, and the mount that hides it.
    hidden: list[tuple[str, str, str]]
    faults: list[tuple[Fault, Location | None]]


@dataclass(slots=True)
class WorkloadView:
    ref: Ref
    containers: list[ContainerView]
    unmodelled: list[UnmodelledRead] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def explain_workload(context: ExplainContext, workload: Workload, *, reveal: bool) -> WorkloadView:
    redactor = Redactor(context, reveal=reveal)
    pod, namespace = workload.template, workload.ref.namespace
    verdicts = defaultdict(list)
    for status in context.statuses:
        verdicts[status.container.name, status.read.place].append(status.verdict)
    views = [
        _Explainer(context, workload, container, redactor, verdicts).view()
        for container in containers(pod, namespace, context.catalog)
    ]
    unknown = sorted(workload.references - context.catalog.keys())
    notes = [f"{ref} is not in the input, so its keys are unknown" for ref in unknown if not context.is_live]
    if paths := context.origins.paths(workload.ref):
        notes.append(f"it was rendered from {', '.join(paths)}, so each of its literals counts as a secret")
    return WorkloadView(workload.ref, views, list(unmodelled_reads(pod, namespace)), [*notes, *context.notes])


def variable_source(variable: Variable, pod: Object) -> str:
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
    return _key_source(entry.source) if isinstance(entry, File) else entry.source


def earlier_variables(variable: Variable) -> Iterator[Variable]:
    while variable.overrode:
        yield (variable := variable.overrode)


def earlier_files(entry: VolumeEntry) -> Iterator[VolumeEntry]:
    while entry.overrode:
        yield (entry := entry.overrode)


def _key_source(key: KeyRef) -> str:
    return f"{key.object} key {key.key}"


def _is_literal(variable: Variable, entry: Object) -> bool:
    return variable.via != "envFrom" and bool(entry.get("value") or not entry.get("valueFrom"))


def _is_metadata_entry(source: str) -> bool:
    """A label or annotation is text of the manifest's own, unlike the Pod's name or address."""
    return source.startswith("fieldRef") and source.endswith("]")


class _Explainer:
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
        covered = [hidden.file for hidden in self._container.hidden if hidden.file.path == entry.path]
        item = ItemView(
            entry.path,
            shown,
            file_source(entry),
            entry.via,
            [entry.source] if isinstance(entry, File) else [],
            locate(self._workload, entry.mount),
            [file_source(earlier) for earlier in (*earlier_files(entry), *covered)],
            worst_verdict(self._verdicts.get((self._container.name, entry.path), ())),
        )
        return FileView(item, entry, self._container.user.can_read(entry.mode, entry.owner, entry.group))

    def _argument(self, argument: Argument) -> DisplayValue:
        own = self._context.origins.of_text(self._workload, str(at(self._container.pod, "spec", *argument.field)))
        return self._redactor.show(
            argument.parts, merge_origins([own, *(self._literals[taken] for taken in argument.referenced)])
        )


def literal_origins(context: ExplainContext, workload: Workload, container: Container) -> dict[Variable, ValueOrigin]:
    """For each variable, overridden ones too, the origin of the text that the workload itself puts into it."""
    variables = [each for last in container.variables.values() for each in (last, *earlier_variables(last))]
    origins: dict[Variable, ValueOrigin] = {}
    # In the order in which they are set, so that those which one takes in come before it.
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
