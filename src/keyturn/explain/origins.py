"""Which values came from a store, and from where in it. Such a value is secret wherever it has landed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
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


class StoreKey(NamedTuple):
    path: str
    key: str

    def __str__(self) -> str:
        return f"{self.path}#{self.key}"


class ValueOrigin(NamedTuple):
    from_store: bool
    keys: tuple[StoreKey, ...] = ()
    # The text still has its placeholders, so it is not the value.
    unresolved: bool = False


PLAIN = ValueOrigin(from_store=False)


def merge_origins(origins: Sequence[ValueOrigin]) -> ValueOrigin:
    keys = tuple(dict.fromkeys(key for origin in origins for key in origin.keys))
    return ValueOrigin(any(origin.from_store for origin in origins), keys, any(origin.unresolved for origin in origins))


class Origins(Protocol):
    def of_key(self, key: KeyRef) -> ValueOrigin: ...

    def of_text(self, workload: Workload, text: str) -> ValueOrigin:
        """Of a string in the workload's manifest."""

    def paths(self, ref: Ref) -> list[str]:
        """The store paths that an object records having been rendered from. It does not say which key took which."""


class InputOrigins:
    """Compares an input with itself before its placeholders were resolved.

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
        text, body = before.data[key.key], self._body(key.object)
        if key.key not in before.unknown:
            return ValueOrigin(from_store=text != now.data[key.key] or _is_rendered(body))
        return ValueOrigin(True, _store_keys(text.reveal().decode(errors="replace"), body))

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
        before, found = dict(_strings(written)), {}
        is_rendered = _is_rendered(written)
        for path, text in _strings(body):
            was = before.get(path)
            if was is not None and is_unresolved(was, written):
                found[text] = ValueOrigin(True, _store_keys(was, written), unresolved=was == text)
            elif text and (was != text or is_rendered):
                found.setdefault(text, ValueOrigin(from_store=True))
        return found


class RecordedOrigins:
    """Goes by the annotation that rendering leaves. `lineage` is a workload and its owners, or None if unreadable."""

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
    """The record does not say which fields took a value, so any may have."""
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
    general = _annotations(body).get(AVP_PATH)
    keys = []
    # A placeholder that cannot be read is for `check` and `render` to report. Its value stays unknown here.
    with suppress(InputError):
        for start, end in find_placeholders(text, generic=general is not None):
            if isinstance(found := parse_placeholder(text[start:end]), Placeholder):
                keys.append(StoreKey(found.path or str(general), found.key))
    return tuple(dict.fromkeys(keys))


def _strings(body: Object) -> Iterator[tuple[FieldPath, str]]:
    return ((path, str(leaf)) for path, leaf in leaves(body) if leaf not in (None, {}, []))
