"""Reloader's annotations and flags, which Keyturn honours so that it can take Reloader's place.

Where Reloader's README and its code (1.4) differ, this follows the code.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from keyturn import go
from keyturn.kube.data import DATA_FIELDS
from keyturn.kube.kinds import Workload
from keyturn.kube.managed_fields import FieldManager, managed_fields
from keyturn.kube.metadata import annotations, labels
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.kube.selectors import LabelSelector
from keyturn.kube.well_known import RELOADER_DOMAIN, RELOADER_IGNORE

# Each pattern is tried on every object of the namespace, so a list of thousands would stall the controller.
MAX_PATTERNS = 200
_LITERAL = re.compile(r"[-\w]*", re.ASCII)


def _by_kind(pattern: str) -> dict[str, str]:
    return {kind: pattern.format(kind.lower()) for kind in DATA_FIELDS}


@dataclass(frozen=True, slots=True)
class AnnotationNames:
    """The names of Reloader's annotations, which its `--*-annotation` flags change. Mappings are by object kind."""

    auto: str = f"{RELOADER_DOMAIN}/auto"
    search: str = f"{RELOADER_DOMAIN}/search"
    match: str = f"{RELOADER_DOMAIN}/match"
    ignore: str = RELOADER_IGNORE
    pause_period: str = f"deployment.{RELOADER_DOMAIN}/pause-period"
    reload: Mapping[str, str] = field(default_factory=lambda: _by_kind(f"{{}}.{RELOADER_DOMAIN}/reload"))
    typed_auto: Mapping[str, str] = field(default_factory=lambda: _by_kind(f"{{}}.{RELOADER_DOMAIN}/auto"))
    exclude: Mapping[str, str] = field(default_factory=lambda: _by_kind(f"{{}}s.exclude.{RELOADER_DOMAIN}/reload"))

    def deciding(self, kind: str) -> tuple[str, ...]:
        """Return the annotations by which a workload opts in to changes of objects of this kind."""
        return self.reload[kind], self.auto, self.typed_auto[kind], self.search


class ReloadList(NamedTuple):
    """The entries of a `reload` annotation: the plain names, and the first `MAX_PATTERNS` of the others."""

    names: frozenset[str]
    patterns: tuple[str, ...]
    # Whether there are further patterns, which match nothing.
    is_too_long: bool

    def matches(self, name: str) -> bool:
        """Whether any entry matches an object's name."""
        return name in self.names or any(matches_name(pattern, name) for pattern in self.patterns)


@dataclass(frozen=True, slots=True)
class ReloaderSettings:
    """Reloader's flags, under the same names. The controller takes them too, and the commands use the defaults."""

    auto_reload_all: bool = False
    resource_label_selector: LabelSelector = field(default_factory=LabelSelector)
    # "configmaps" or "secrets".
    resources_to_ignore: frozenset[str] = frozenset()
    # "jobs" or "cronjobs".
    ignored_workload_types: frozenset[str] = frozenset()
    names: AnnotationNames = field(default_factory=AnnotationNames)

    def watches_kind(self, kind: str) -> bool:
        """Whether the flags let changes of Secrets, or of ConfigMaps, be seen."""
        return f"{kind.lower()}s" not in self.resources_to_ignore

    def watches(self, ref: Ref, body: Object) -> bool:
        """Whether the flags let a change of this Secret or ConfigMap be seen."""
        return self.watches_kind(ref.kind) and self.resource_label_selector.selects(labels(body))

    def is_ignored(self, body: Object) -> bool:
        """Whether the object is annotated to restart nobody.

        A rotation sets that annotation while it runs, only to keep Reloader itself away, and that does not count.
        """
        if annotations(body).get(self.names.ignore) != "true":
            return False
        rotations = (entry for entry in managed_fields(body) if entry.name == FieldManager.ROTATE)
        return not any(self.names.ignore in entry.owned("metadata", "annotations") for entry in rotations)

    def is_excluded(self, workload: Workload, ref: Ref) -> bool:
        """Whether the workload has the object on its exclude list."""
        text = workload.annotations.get(self.names.exclude[ref.kind])
        return isinstance(text, str) and ref.name in _entries(text)

    def in_force(self, workload: Workload, kind: str) -> Mapping[str, str]:
        """Return the annotations that count for objects of one kind: the workload's, or else its template's."""
        own = workload.annotations
        return own if any(name in own for name in self.names.deciding(kind)) else annotations(workload.template)

    def reload_list(self, workload: Workload, kind: str) -> ReloadList:
        """Return what the workload's `reload` annotation for one kind of object names."""
        text = self.in_force(workload, kind).get(self.names.reload[kind]) if workload.known_to_reloader else None
        return _reload_list(text if isinstance(text, str) else "")

    def trigger(self, workload: Workload, ref: Ref, body: Object) -> str | None:
        """Return the annotation or flag for which Reloader restarts the workload when the object changes, if any."""
        if not workload.known_to_reloader or f"{workload.ref.kind.lower()}s" in self.ignored_workload_types:
            return None
        if ref.namespace != workload.ref.namespace or self.is_ignored(body) or self.is_excluded(workload, ref):
            return None
        if self.reload_list(workload, ref.kind).matches(ref.name):
            return self.names.reload[ref.kind]
        reason = next(self._triggers_by_reference(self.in_force(workload, ref.kind), ref.kind, body), None)
        return reason if reason and ref in workload.references else None

    def _triggers_by_reference(self, declared: Mapping[str, str], kind: str, body: Object) -> Iterator[str]:
        """Yield the reasons that apply only to an object which the workload's Pods refer to."""
        if declared.get(self.names.search) == "true" and annotations(body).get(self.names.match) == "true":
            yield self.names.search
        autos = (self.names.auto, self.names.typed_auto[kind])
        yield from (name for name in autos if declared.get(name) in go.TRUE)
        if self.auto_reload_all and not any(map(declared.get, autos)):
            yield "--auto-reload-all"


def comma_separated(text: object) -> list[str]:
    """Return the entries of an annotation that holds a list. A value that is not a string has none."""
    return [entry for piece in text.split(",") if (entry := piece.strip())] if isinstance(text, str) else []


# A list is asked about once for each object that it names, and so must not be read again each time.
@lru_cache(maxsize=1024)
def _entries(text: str) -> frozenset[str]:
    return frozenset(comma_separated(text))


@lru_cache(maxsize=1024)
def _reload_list(text: str) -> ReloadList:
    patterns = [entry for entry in dict.fromkeys(comma_separated(text)) if not is_literal(entry)]
    return ReloadList(_entries(text).difference(patterns), tuple(patterns[:MAX_PATTERNS]), len(patterns) > MAX_PATTERNS)


def is_literal(pattern: str) -> bool:
    """Whether an entry of a `reload` annotation can match no name but itself."""
    return _LITERAL.fullmatch(pattern) is not None


def is_valid_pattern(pattern: str) -> bool:
    """Whether Go can compile an entry of a `reload` annotation."""
    return is_literal(pattern) or _compiled(pattern) is not None


def matches_name(pattern: str, name: str) -> bool:
    """Whether an entry of a `reload` annotation matches a name. A pattern that Go cannot compile matches nothing."""
    if is_literal(pattern):
        return pattern == name
    compiled = _compiled(pattern)
    return compiled is not None and compiled.search(name) is not None


@lru_cache(maxsize=4096)
def _compiled(pattern: str) -> Any:
    # Reloader adds no group, so `a|b` means "starts with a, or ends with b".
    return go.regex(f"^{pattern}$")
