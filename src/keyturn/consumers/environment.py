"""A container's environment, built in the kubelet's order: envFrom first to last, then env first to last."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from keyturn.consumers.catalog import Catalog, Fault, FaultKind, Unlisted, missing_key, missing_object
from keyturn.kube.data import is_key
from keyturn.kube.objects import FieldPath, Object
from keyturn.kube.pods import ENV_FROM_KINDS, KEY_REF_KINDS
from keyturn.kube.refs import KeyRef, Ref, core_ref

# Linux refuses a NAME=value that, with its terminator, is longer than 32 pages.
MAX_VARIABLE_BYTES = 131_072
# Variables that each double the last would otherwise grow without bound.
_MAX_PARTS = 1_000
_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_METADATA_ENTRY = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")
# What the kubelet makes of each Service in the namespace, and of `kubernetes` even with enableServiceLinks off.
_SERVICE_VARIABLE = re.compile(
    r"[A-Z0-9_]+_(?:SERVICE_HOST|SERVICE_PORT_[A-Z0-9_]+|PORT(?:_\d+_(?:TCP|UDP|SCTP)(?:_PROTO|_PORT|_ADDR)?)?)"
)


class Unknown(NamedTuple):
    """Text that only the node knows, such as the Pod's address or a service's variable."""

    source: str


class Unresolved(NamedTuple):
    """A `$(NAME)` that no variable can fill, so it stays as written."""

    name: str
    # Where it is written, which is not in the variables that merely take it in.
    field: FieldPath


Part: TypeAlias = str | KeyRef | Unknown | Unresolved


def keys_in(parts: tuple[Part, ...]) -> list[KeyRef]:
    return list(dict.fromkeys(part for part in parts if isinstance(part, KeyRef)))


@dataclass(frozen=True, slots=True)
class Argument:
    """One item of `command` or `args`, expanded."""

    parts: tuple[Part, ...] = field(repr=False)
    field: FieldPath
    referenced: "tuple[Variable, ...]" = ()

    @property
    def keys(self) -> list[KeyRef]:
        return keys_in(self.parts)


# Compared by identity: through `takes`, a comparison of contents could take exponential time.
class Variable(Struct, frozen=True, eq=False):
    name: str
    # Literal parts may be values that a manifest spells out.
    parts: tuple[Part, ...]
    # "env", "envFrom", or "$(VAR)" for a literal that takes in other variables.
    via: str
    field: FieldPath
    optional: bool = False
    overrode: "Variable | None" = None
    # The variables that its own text names, as they stood then.
    referenced: "tuple[Variable, ...]" = ()

    def __repr__(self) -> str:
        return f"<variable {self.name}>"

    @property
    def keys(self) -> list[KeyRef]:
        return keys_in(self.parts)


def content(part: Part, catalog: Catalog) -> bytes | None:
    """The bytes of one part, if they are known."""
    if isinstance(part, str):
        return part.encode(errors="surrogatepass")
    if isinstance(part, Unresolved):
        return f"$({part.name})".encode(errors="surrogatepass")
    if isinstance(part, KeyRef) and (contents := catalog.get(part.object)) and part.key in contents.data:
        return None if part.key in contents.unknown else contents.data[part.key].reveal()
    return None


def pod_field(pod: Object, namespace: str, path: str) -> str | Unknown:
    """What the downward API gives for a field."""
    metadata = pod.get("metadata") or {}
    if entry := _METADATA_ENTRY.fullmatch(path):
        # A template's Pods get further labels and annotations from their controller.
        found = (metadata.get(entry[1]) or {}).get(entry[2], "" if "uid" in metadata else None)
    elif path == "metadata.namespace":
        found = namespace
    elif path == "metadata.name" and pod.get("kind") != "Pod":
        found = None
    else:
        section, _, name = path.partition(".")
        holder = pod.get(section)
        found = holder.get(name) if isinstance(holder, dict) else None
    return found if isinstance(found, str) else Unknown(path)


class Environment:
    """`variables` is what the process starts with, less the image's own and the services' variables."""

    def __init__(self, container: Object, path: FieldPath, pod: Object, namespace: str, catalog: Catalog) -> None:
        self.variables: dict[str, Variable] = {}
        self.faults: list[Fault] = []
        self.unlisted: list[Unlisted] = []
        self._pod = pod
        self._namespace = namespace
        self._catalog = catalog
        for index, source in enumerate(container.get("envFrom") or ()):
            self._add_source(source, (*path, "envFrom", index))
        for index, entry in enumerate(container.get("env") or ()):
            self._add_entry(entry, (*path, "env", index))
        for variable in self.variables.values():
            self.faults.extend(self._unusable(variable))

    def expand(self, text: str, path: FieldPath) -> tuple[Part, ...]:
        """One pass of the kubelet's `$(VAR)` expansion, with the variables set so far."""
        if "$" not in text:
            return (text,) if text else ()
        parts: list[Part] = []
        position = 0
        for match in _REFERENCE.finditer(text):
            parts.append(text[position : match.start()])
            position = match.end()
            if match[1] is None:
                parts.append("$")
            elif match[1] in self.variables:
                parts.extend(self.variables[match[1]].parts)
            else:
                parts.append(Unknown(match[0]) if self._may_be_set(match[1]) else Unresolved(match[1], path))
        parts.append(text[position:])
        if len(parts) > _MAX_PARTS:
            return (Unknown("a long expansion"), *keys_in(tuple(parts)))
        return tuple(part for part in parts if part != "")

    def named_in(self, text: str) -> tuple[Variable, ...]:
        names = dict.fromkeys(_REFERENCE.findall(text))
        return tuple(self.variables[name] for name in names if name and name in self.variables)

    def _may_be_set(self, name: str) -> bool:
        links = (self._pod.get("spec") or {}).get("enableServiceLinks") is not False
        if _SERVICE_VARIABLE.fullmatch(name) and (links or name.startswith("KUBERNETES_")):
            return True
        return any(name.startswith(source.place) and is_key(name[len(source.place) :]) for source in self.unlisted)

    def _set(self, name: str, parts: tuple[Part, ...], via: str, path: FieldPath, optional: bool = False) -> None:
        self.variables[name] = Variable(name, parts, via, path, optional, self.variables.get(name))

    def _add_source(self, source: Object, path: FieldPath) -> None:
        for name, kind in ENV_FROM_KINDS.items():
            if not (selector := source.get(name)):
                continue
            ref = core_ref(kind, self._namespace, selector.get("name", ""))
            optional = bool(selector.get("optional"))
            contents, prefix = self._catalog.get(ref), source.get("prefix") or ""
            if contents.open if contents else ref not in self._catalog:
                self.unlisted.append(Unlisted(ref, "envFrom", prefix, path, optional))
            if contents:
                for key in filter(contents.gives_env, contents.data):
                    self._set(prefix + key, (KeyRef(ref, key),), "envFrom", path, optional)
            elif ref in self._catalog and not optional:
                self.faults.append(missing_object(ref, path))

    def _add_entry(self, entry: Object, path: FieldPath) -> None:
        name = entry.get("name", "")
        origin = entry.get("valueFrom")
        if entry.get("value") or not origin:
            text = entry.get("value") or ""
            parts, referenced = self.expand(text, path), self.named_in(text) if "$" in text else ()
            expands = bool(referenced) and any(isinstance(part, KeyRef) for part in parts)
            via = "$(VAR)" if expands else "env"
            self.variables[name] = Variable(name, parts, via, path, expands, self.variables.get(name), referenced)
            return
        for selector_name, kind in KEY_REF_KINDS.items():
            if selector := origin.get(selector_name):
                self._add_key(name, core_ref(kind, self._namespace, selector.get("name", "")), selector, path)
                return
        if selector := origin.get("fieldRef"):
            self._set(name, (pod_field(self._pod, self._namespace, selector.get("fieldPath", "")),), "env", path)
        else:
            self._set(name, (Unknown(next(iter(origin))),), "env", path)

    def _add_key(self, name: str, ref: Ref, selector: Object, path: FieldPath) -> None:
        key, optional = selector.get("key", ""), bool(selector.get("optional"))
        contents = self._catalog.get(ref)
        if ref not in self._catalog or (contents and contents.gives_env(key)):
            self._set(name, (KeyRef(ref, key),), "env", path, optional)
        elif not optional:
            self.faults.append(missing_key(ref, key, path) if contents else missing_object(ref, path))

    def _unusable(self, variable: Variable) -> Iterator[Fault]:
        size = len(variable.name) + 2
        is_plain = True
        for part in variable.parts:
            piece = content(part, self._catalog) or b""
            size += len(piece)
            is_plain = is_plain and piece.isascii() and b"\0" not in piece
        if is_plain and size <= MAX_VARIABLE_BYTES:
            return
        for key in variable.keys:
            value = content(key, self._catalog) or b""
            if b"\0" in value:
                cause = "holds a NUL byte"
            elif value.decode(errors="ignore").encode() != value:
                cause = "is not valid UTF-8"
            elif size > MAX_VARIABLE_BYTES:
                cause = "makes it longer than 128 KiB"
            else:
                continue
            message = f"it sets variable {variable.name} from key {key.key} of {key.object}, which {cause}"
            yield Fault(FaultKind.UNUSABLE_ENV_VALUE, key.object, key.key, variable.field, message)
