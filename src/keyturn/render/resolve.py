"""Replace every placeholder with its value, or fail."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from keyturn.errors import InputError, KeyturnError, Location
from keyturn.kube.data import DATA_FIELDS
from keyturn.kube.fields import REMOVE, changed, field_name, object_name
from keyturn.kube.objects import FieldPath
from keyturn.manifests.document import Document
from keyturn.render import cautions
from keyturn.render.formats.codecs import Base64
from keyturn.render.formats.template import Encoded, Filling, Mark, Reference, Template
from keyturn.render.placeholders.annotations import PREFIX, Scope, scope_of
from keyturn.render.placeholders.lookup import MissingKeyError, Reader, Resolved
from keyturn.render.placeholders.syntax import has_markup
from keyturn.render.provenance import with_origins
from keyturn.render.sites import ScanError, Scanner, Site, field_value, placeholders
from keyturn.render.slots import Slot, slot_of
from keyturn.render.token_fields import as_resolved
from keyturn.stores.store import Store
from keyturn.values import Value

_ERRORS_SHOWN = 10
_CHECKSUMS_SHOWN = 3


class Resolver:
    """One run's placeholders. The store is opened at the first one, and each path is read once.

    `avp` keeps argocd-vault-plugin's meanings: stored types, and base64 in the store for a bare placeholder under data.
    With `for_delivery`, no value may go into a name that a plan prints.
    """

    def __init__(
        self,
        open_store: Callable[[], Store],
        *,
        avp: bool = False,
        for_delivery: bool = False,
        warn: Callable[[str], None],
    ) -> None:
        self._reader = Reader(open_store)
        self._avp = avp
        self._for_delivery = for_delivery
        self._warn = warn
        self._warned: set[str] = set()

    @property
    def seen(self) -> set[Value]:
        """Every value given out so far, before and after its modifiers, for scrubbing foreign text."""
        return self._reader.seen

    def documents(self, documents: list[Document], tokens: Mapping[str, Value] | None = None) -> list[Document]:
        """Resolve placeholders, and in the same pass a chart's `tokens`, so that no inserted value is scanned.

        Also makes the last scan, records provenance and gives warnings. With `tokens`, checksums are the caller's.
        """
        scanners = [Scanner(tokens or (), generic=generic) for generic in (False, True)]
        found = {}
        for index, document in enumerate(documents):
            # What has no source text came from an inventory, and is final data.
            if document.source:
                scope = scope_of(document.body, document.source.data if document.prefix else None)
                if sites := self._scan(document, scope, scanners[scope.path is not None]):
                    found[index] = scope, sites
        if not found:
            return documents
        try:
            self._reader.read((it, scope) for scope, sites in found.values() for s in sites for it in placeholders(s))
        except InputError as error:
            index, (_, sites) = next(iter(found.items()))
            raise (error if error.location else _located(error, documents[index], sites[0].path)) from None

        resolved = list(documents)
        # One for each cause, at the first place that it affects.
        errors: dict[str, KeyturnError] = {}
        for index, (scope, sites) in found.items():
            resolved[index] = self._fill(documents[index], scope, sites, tokens or {}, errors)
            if len(errors) >= _ERRORS_SHOWN:
                break
        if errors:
            first, *rest = list(errors.values())[:_ERRORS_SHOWN]
            raise type(first)("\n".join([first.message, *map(str, rest)]), first.location)
        if tokens is None:
            self._check_hashes(documents, {index: sites for index, (_, sites) in found.items()})
        return resolved

    def values(self, tree: Any, location: Location) -> list[Slot]:
        """Find and resolve the placeholders in a Helm values tree, which is left unchanged."""
        scanner = Scanner()
        try:
            sites = scanner.sites(tree, None)
        except ScanError as error:
            raise InputError(f"{field_name(error.path)}: {error}", location) from None
        filling = Filling(self._look_up(Scope(), {}), partial(self.doubt, str(location)))
        slots = []
        site = None
        try:
            self._reader.read((placeholder, Scope()) for site in sites for placeholder in placeholders(site))
            for site in sites:
                slots.append(slot_of(site, scanner.finder, filling))
        except KeyturnError as error:
            if error.location or not sites:
                raise
            raise type(error)(f"{field_name((site or sites[0]).path)}: {error}", location) from None
        return slots

    def record(self, document: Document, used: Mapping[FieldPath, Iterable[Value]]) -> Document:
        """Record provenance, and warn of values in a child Application. `used` gives the Values in each field."""
        origins = set()
        for path, values in used.items():
            if new := {origin for value in values if isinstance(value, Resolved) for origin in value.origins}:
                origins |= new
                if problem := cautions.exposed_in_application(document.body, path):
                    self._warn_at(document, path, problem)
        # In any other kind, the record is what keeps `explain` from showing the value.
        is_needed = self._avp or document.body["kind"] != "Secret" or any(origin.version for origin in origins)
        if not origins or not is_needed:
            return document
        return replace(document, body=with_origins(document.body, origins))

    def doubt(self, where: str, problem: str) -> None:
        """A value may be meant in two ways. Argo CD shows no warnings, and argocd-vault-plugin took the other way."""
        if self._avp:
            _refuse(problem)
        self._once(f"{where}: {problem}")

    def _scan(self, document: Document, scope: Scope, scanner: Scanner) -> list[Site]:
        if scope.ignore:
            for path, problem in cautions.unresolvable_in_application(document.body):
                self._warn_at(document, path, problem)
            return []
        if scope.remove_missing and document.body["kind"] not in DATA_FIELDS:
            error = InputError("this annotation is only for a Secret or a ConfigMap")
            raise _located(error, document, ("metadata", "annotations", f"{PREFIX}remove-missing"))
        source = document.source
        # Searching the text at once is far quicker than walking it. Only an escape could hide something there.
        is_as_written = source and source.data is document.body and "\\" not in source.text
        if source and is_as_written and not scanner.finder.may_hold(source.text):
            return []
        try:
            sites = scanner.sites(document.body, document.body)
        except ScanError as error:
            raise _located(InputError(error.message), document, error.path) from None
        shown = dict(cautions.shown_in_plans(document.body)) if self._for_delivery else {}
        for site in sites if shown else ():
            is_shown = site.path[:-1] in shown if site.is_key else site.path[0] == "metadata" and site.path in shown
            if is_shown and any(placeholders(site)):
                raise _located(InputError(cautions.IN_PLANS), document, site.path)
        return sites

    def _fill(
        self,
        document: Document,
        scope: Scope,
        sites: list[Site],
        tokens: Mapping[str, Value],
        errors: dict[str, KeyturnError],
    ) -> Document:
        values: dict[FieldPath, Any] = {}
        keys: dict[FieldPath, str] = {}
        used: dict[FieldPath, list[Value]] = {}
        look_up = self._look_up(scope, tokens)
        for site in sites:
            remarks: list[str] = []
            doubt = _refuse if self._avp else remarks.append
            try:
                result = field_value(site, document.body, Filling(look_up, doubt), avp=self._avp)
                (keys if site.is_key else values)[site.path] = result
                used.setdefault(site.path, []).extend(map(look_up, site.references))
            except KeyturnError as error:
                if scope.remove_missing and isinstance(error, MissingKeyError) and _is_removable(site):
                    values[site.path] = REMOVE
                    # The key may come with the next version.
                    origins = tuple(self._reader.origin_of(it, scope) for it in placeholders(site))
                    used[site.path] = [Resolved(b"", origins=origins)]
                elif str(error) not in errors:
                    errors[str(error)] = _located(error, document, site.path)
            for remark in remarks:
                self._warn_at(document, site.path, remark)
        try:
            return self.record(replace(document, body=changed(document.body, values, keys)), used)
        except InputError as error:
            raise InputError(f"{object_name(document.body)}: {error}", document.location) from None

    def _look_up(self, scope: Scope, tokens: Mapping[str, Value]) -> Callable[[Reference], Resolved]:
        known: dict[Reference, Resolved] = {}

        def look_up(reference: Reference) -> Resolved:
            if reference not in known:
                known[reference] = (
                    as_resolved(tokens[reference])
                    if isinstance(reference, str)
                    else self._reader.look_up(reference, scope)
                )
            return known[reference]

        return look_up

    def _check_hashes(self, documents: list[Document], found: Mapping[int, list[Site]]) -> None:
        texts = {text for sites in found.values() for site in sites for text in _whole_placeholders(site.template)}
        for document, path, problem in cautions.hashed_placeholders(documents, texts):
            raise _located(InputError(problem), document, path)
        bodies = (documents[index].body for index in found)
        filled = {(body.get("metadata") or {}).get("name", "") for body in bodies if body["kind"] in DATA_FIELDS}
        stale = (
            (document, *it) for document in documents if filled for it in cautions.stale_checksums(document, filled)
        )
        for document, path, problem in islice(stale, _CHECKSUMS_SHOWN):
            self._warn_at(document, path, problem)
        if next(stale, None):
            self._once("more workloads have such checksums")

    def _warn_at(self, document: Document, path: FieldPath, problem: str) -> None:
        self._once(f"{document.locate(*path)}: {cautions.describe(document, path, problem)}")

    def _once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            self._warn(warning)


def _refuse(problem: str) -> None:
    raise InputError(problem)


def _unwrapped(template: Template) -> Template:
    """The text inside a field that is all base64."""
    match template.only():
        case Encoded(Base64(), Template() as inner):
            return inner
    return template


def _whole_placeholders(template: Template) -> list[str]:
    inner = _unwrapped(template)
    return [inner.text] if isinstance(inner.only(), Mark) else []


def _is_removable(site: Site) -> bool:
    """In a page or an XML file, what looks like a missing key is more likely an element such as <br>."""
    is_doubtful = has_markup(_unwrapped(site.template).text) and any(it.path is None for it in placeholders(site))
    return isinstance(site.path[-1], str) and not is_doubtful


def _located(error: KeyturnError, document: Document, path: FieldPath) -> KeyturnError:
    return type(error)(cautions.describe(document, path, str(error)), document.locate(*path))
