"""Which values came from a store, and from where in it. Such a value is secret wherever it has landed."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple, Protocol

from keyturn.consumers import AVP_PATH, DescribedInput, is_unresolved
from keyturn.errors import InputError
from keyturn.kube.data import DATA_FIELDS
from keyturn.kube.fields import leaves
from keyturn.kube.kinds import Workload
from keyturn.kube.live_object import LiveObject
from keyturn.kube.objects import FieldPath, Object, mapping
from keyturn.kube.refs import KeyRef, Ref
from keyturn.render import provenance
from keyturn.render.placeholders.syntax import Placeholder, find_placeholders, parse_placeholder
from keyturn.values import Search, Value

_PLACEHOLDER_START = Search([Value(b"<path:")])
# What follows that start. A form's encoding leaves + for the spaces before a modifier.
_PATH_AND_KEY = re.compile(r"([^<>#|]++#[^<>|]+?)[ +]*+[|>]")


class StoreKey(NamedTuple):
    """One key at one path of a store."""

    path: str
    key: str

    def __str__(self) -> str:
        return f"{self.path}#{self.key}"


class ValueOrigin(NamedTuple):
    """Whether a value came from a store, and from which of its keys if that is known."""

    from_store: bool
    keys: tuple[StoreKey, ...] = ()
    # Whether the text still has its placeholders, and so is not the value.
    unresolved: bool = False


PLAIN = ValueOrigin(from_store=False)


def merge_origins(origins: Sequence[ValueOrigin]) -> ValueOrigin:
    """Return the origin of a text that is made of parts with these origins."""
    keys = tuple(dict.fromkeys(key for origin in origins for key in origin.keys))
    return ValueOrigin(any(origin.from_store for origin in origins), keys, any(origin.unresolved for origin in origins))


class Origins(Protocol):
    """Tells where values came from. An input and a cluster hold different evidence of that."""

    def of_key(self, key: KeyRef) -> ValueOrigin:
        """Return the origin of a key of a Secret or ConfigMap."""

    def of_text(self, workload: Workload, text: str) -> ValueOrigin:
        """Return the origin of a string in the workload's manifest."""

    def paths(self, ref: Ref) -> list[str]:
        """Return the store paths that an object records having been rendered from. The record names no keys."""


class InputOrigins(Origins):
    """Finds origins by comparing an input with the same input before its placeholders were resolved.

    Only what is the same in both is plain, which also catches whatever a chart computed from a secret.
    """

    def __init__(self, resolved: DescribedInput, written: DescribedInput) -> None:
        self._resolved, self._written = resolved, written
        self._workloads = {workload.ref: workload.body for workload in written.workloads}
        self._texts: dict[Ref, dict[str, ValueOrigin]] = {}

    def of_key(self, key: KeyRef) -> ValueOrigin:
        now, before = (each.catalog.get(key.object) for each in (self._resolved, self._written))
        if not now or key.key not in now.data:
            return PLAIN
        if not before or key.key not in before.data:
            return ValueOrigin(from_store=True)
        written, body = before.data[key.key], self._body(key.object)
        keys = _store_keys(written.reveal().decode(errors="replace"), body)
        is_unchanged = written == now.data[key.key]
        if keys or key.key in before.unknown:
            return ValueOrigin(True, keys, unresolved=is_unchanged)
        return ValueOrigin(from_store=not is_unchanged or _is_rendered(body))

    def paths(self, ref: Ref) -> list[str]:
        return _recorded_paths([self._body(ref)])

    def _body(self, ref: Ref) -> Object:
        document = self._written.documents.get(ref)
        return document.body if document else self._workloads.get(ref, {})

    def of_text(self, workload: Workload, text: str) -> ValueOrigin:
        if workload.ref not in self._texts:
            self._texts[workload.ref] = self._compare(workload.body, self._workloads.get(workload.ref, {}))
        return self._texts[workload.ref].get(text, PLAIN)

    def _compare(self, body: Object, written: Object) -> dict[str, ValueOrigin]:
        """Return the origin of each string of a workload that is not plain, by the string."""
        before, found = dict(_strings(written)), {}
        is_rendered = _is_rendered(written)
        for path, text in _strings(body):
            was = before.get(path)
            keys = _store_keys(was, written) if was else ()
            if keys or (was and is_unresolved(was, written)):
                found[text] = ValueOrigin(True, keys, unresolved=was == text)
            elif text and (was != text or is_rendered):
                found.setdefault(text, ValueOrigin(from_store=True))
        return found


class RecordedOrigins(Origins):
    """Finds origins in a cluster, from the annotation that rendering leaves on an object.

    `owner_chain` has a workload and its owners. It is None if they may not be read, and then no literal is plain.
    """

    def __init__(self, objects: Mapping[Ref, LiveObject | None], owner_chain: Sequence[Object] | None) -> None:
        self._objects, self._owner_chain = objects, owner_chain

    def of_key(self, key: KeyRef) -> ValueOrigin:
        if not (stored := self._objects.get(key.object)):
            return PLAIN
        return ValueOrigin(from_store=_took_from_store(stored.body))

    def of_text(self, workload: Workload, text: str) -> ValueOrigin:
        return ValueOrigin(
            from_store=bool(text) and (self._owner_chain is None or any(map(_took_from_store, self._owner_chain)))
        )

    def paths(self, ref: Ref) -> list[str]:
        if ref.kind not in DATA_FIELDS:
            return _recorded_paths(self._owner_chain or ())
        stored = self._objects.get(ref)
        return _recorded_paths([stored.body] if stored else [])


def _is_rendered(body: Object) -> bool:
    """Whether the object took values from a store. The record does not say which fields did, so any may have."""
    return provenance.ANNOTATION in _annotations(body)


def _took_from_store(body: Object) -> bool:
    return _is_rendered(body) or AVP_PATH in _annotations(body)


def _recorded_paths(bodies: Iterable[Object]) -> list[str]:
    paths = []
    for body in filter(_is_rendered, bodies):
        # A damaged record costs the map a box. The values stay withheld.
        with suppress(InputError):
            paths += [origin.path for origin in provenance.read_origins(body)]
    return list(dict.fromkeys(paths))


def _annotations(body: Object) -> Object:
    return mapping(body, "metadata", "annotations")


def _store_keys(text: str, body: Object) -> tuple[StoreKey, ...]:
    """Return the keys that the placeholders in a string of this object ask for, under whatever encodings."""
    default_path = _annotations(body).get(AVP_PATH)
    visible = (text[start:end] for start, end in find_placeholders(text, generic=default_path is not None))
    keys = []
    # A placeholder that cannot be read is for `check` and `render` to report. Its value stays unknown here.
    with suppress(InputError):
        for written in chain(visible, _encoded_placeholders(text)):
            if isinstance(found := parse_placeholder(written), Placeholder):
                keys.append(StoreKey(found.path or str(default_path), found.key))
    return tuple(dict.fromkeys(keys))


def _encoded_placeholders(text: str) -> Iterator[str]:
    """Yield the placeholders that are escaped or in base64, as a chart leaves them, decoded and without modifiers."""
    for match in sorted(_PLACEHOLDER_START.find(text), key=lambda match: match.span):
        if match.encodings and (rest := _PATH_AND_KEY.match(match.surroundings()[1].decode(errors="replace"))):
            yield f"<path:{rest[1]}>"


def _strings(body: Object) -> Iterator[tuple[FieldPath, str]]:
    return ((path, str(leaf)) for path, leaf in leaves(body) if leaf not in (None, {}, []))
