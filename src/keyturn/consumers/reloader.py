"""Which changes Reloader restarts a workload for. Where its README and its code (1.4) differ, this follows the code."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from keyturn import go
from keyturn.kube.kinds.workload import Workload
from keyturn.kube.metadata import annotations, labels
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.kube.selectors import LabelSelector
from keyturn.kube.well_known import RELOADER_DOMAIN

_PLAIN = re.compile(r"[-\w]*", re.ASCII)


@dataclass(frozen=True, slots=True)
class AnnotationNames:
    """The annotations, which Reloader's `--*-annotation` flags rename. Mappings are by the object's kind."""

    auto: str = f"{RELOADER_DOMAIN}/auto"
    search: str = f"{RELOADER_DOMAIN}/search"
    match: str = f"{RELOADER_DOMAIN}/match"
    ignore: str = f"{RELOADER_DOMAIN}/ignore"
    reload: Mapping[str, str] = field(default_factory=lambda: _by_kind(f"{{}}.{RELOADER_DOMAIN}/reload"))
    typed_auto: Mapping[str, str] = field(default_factory=lambda: _by_kind(f"{{}}.{RELOADER_DOMAIN}/auto"))
    exclude: Mapping[str, str] = field(default_factory=lambda: _by_kind(f"{{}}s.exclude.{RELOADER_DOMAIN}/reload"))

    def deciding(self, kind: str) -> tuple[str, ...]:
        return self.reload[kind], self.auto, self.typed_auto[kind], self.search


def _by_kind(pattern: str) -> dict[str, str]:
    return {kind: pattern.format(kind.lower()) for kind in ("Secret", "ConfigMap")}


@dataclass(frozen=True, slots=True)
class Reloader:
    """The fields are Reloader's flags of the same names."""

    auto_reload_all: bool = False
    namespaces: frozenset[str] = frozenset()
    namespaces_to_ignore: frozenset[str] = frozenset()
    namespace_selector: LabelSelector = field(default_factory=LabelSelector)
    resource_label_selector: LabelSelector = field(default_factory=LabelSelector)
    # Of "configmaps" and "secrets".
    resources_to_ignore: frozenset[str] = frozenset()
    # Of "jobs" and "cronjobs".
    ignored_workload_types: frozenset[str] = frozenset()
    names: AnnotationNames = field(default_factory=AnnotationNames)

    def watches(self, ref: Ref, body: Object, namespace_labels: Mapping[str, str]) -> bool:
        """Whether the scope flags let a change of this Secret or ConfigMap be seen at all."""
        return (
            (not self.namespaces or ref.namespace in self.namespaces)
            and ref.namespace not in self.namespaces_to_ignore
            and f"{ref.kind.lower()}s" not in {name.lower() for name in self.resources_to_ignore}
            and self.namespace_selector.selects(namespace_labels)
            and self.resource_label_selector.selects(labels(body))
        )

    def in_force(self, workload: Workload, kind: str) -> Mapping[str, str]:
        """The workload's annotations or else its Pod template's, never both. The choice is made for each kind."""
        own = annotations(workload.body)
        return own if any(name in own for name in self.names.deciding(kind)) else annotations(workload.template)

    def trigger(self, workload: Workload, ref: Ref, body: Object) -> str | None:
        """The annotation or flag by which a change of a watched object restarts the workload, if any does."""
        names, kind, marks = self.names, workload.ref.kind, annotations(body)
        if not workload.known_to_reloader or f"{kind.lower()}s" in self.ignored_workload_types:
            return None
        if ref.namespace != workload.ref.namespace or marks.get(names.ignore) == "true":
            return None
        if ref.name in entries(annotations(workload.body).get(names.exclude[ref.kind])):
            return None
        chosen = self.in_force(workload, ref.kind)
        if any(matches(pattern, ref.name) for pattern in entries(chosen.get(names.reload[ref.kind]))):
            return names.reload[ref.kind]
        reason = next(self._by_reference(chosen, ref.kind, marks), None)
        return reason if reason and ref in workload.references else None

    def _by_reference(self, chosen: Mapping[str, str], kind: str, marks: Mapping[str, str]) -> Iterator[str]:
        if chosen.get(self.names.search) == "true" and marks.get(self.names.match) == "true":
            yield self.names.search
        autos = (self.names.auto, self.names.typed_auto[kind])
        yield from (name for name in autos if chosen.get(name) in go.TRUE)
        if self.auto_reload_all and not any(map(chosen.get, autos)):
            yield "--auto-reload-all"


def entries(text: str | None) -> list[str]:
    return [entry for piece in (text or "").split(",") if (entry := piece.strip())]


def is_literal(pattern: str) -> bool:
    return _PLAIN.fullmatch(pattern) is not None


def is_pattern(pattern: str) -> bool:
    return is_literal(pattern) or _compiled(pattern) is not None


def matches(pattern: str, name: str) -> bool:
    """A pattern that Go cannot compile matches nothing."""
    if is_literal(pattern):
        return pattern == name
    compiled = _compiled(pattern)
    return compiled is not None and compiled.search(name) is not None


@lru_cache(maxsize=4096)
def _compiled(pattern: str) -> Any:
    # Reloader adds no group, so `a|b` means "starts with a, or ends with b".
    return go.regex(f"^{pattern}$")
