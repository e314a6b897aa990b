"""How rules read other objects.

The engine's caller supplies a `Cluster`. Rules reach it only through a `ClusterReader`, which is the one place that
keeps a namespaced Policy inside its namespace.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, runtime_checkable
from urllib.parse import parse_qsl

from keyturn.errors import InputError, KeyturnError
from keyturn.kube.metadata import labels
from keyturn.kube.objects import Object
from keyturn.kube.selectors import LabelSelector
from keyturn.policy.diff import value_at
from keyturn.policy.jmespath import allow_time_for
from keyturn.policy.objects import as_stored, is_cluster_scoped, plural
from keyturn.policy.results import ObjectId, RuleError

_URL = re.compile(
    r"/(?:api/(?P<core>v1)|apis/(?P<group>[^/]+/[^/]+))(?:/namespaces/(?P<namespace>[^/]+))?"
    r"/(?P<resource>[^/]+)(?:/(?P<name>[^/]+))?/?"
)
_SEGMENT = re.compile(r"\w[-\w.:@]{0,252}", re.ASCII)
_MAX_URL_LENGTH = 8192
_FAILED = "a look-up failed: check that the API server is reachable and allows it"
_FIELD_TERM = re.compile(r"([\w.]+)(!=|==?)(.*)")


class Cluster(Protocol):
    """The objects that rules can look up. The methods block, and raise KeyturnError when they fail.

    Every argument is safe in a URL path, and `resource` is the plural, such as `secrets`. An asyncio caller runs the
    engine in a thread wherever `Policies.reads_cluster` is true.
    """

    def get(self, api_version: str, resource: str, namespace: str, name: str) -> Object | None:
        """Return one object, or None if it does not exist. `namespace` is empty for a cluster-scoped one."""

    def list(self, api_version: str, resource: str, namespace: str) -> Sequence[Object]:
        """Return the objects of a kind in one namespace, or in all of them if `namespace` is empty."""


@runtime_checkable
class IndexedCluster(Protocol):
    """A `Cluster` that can choose among objects without loading their contents."""

    def index(self, address: "ApiAddress", wanted: Callable[[Object], bool]) -> Sequence["ApiAddress"]:
        """Return the addresses of the objects in a collection that are `wanted`, which sees only their metadata."""


class ApiAddress(NamedTuple):
    """Names one object in the API. Without a name, it names a collection."""

    api_version: str
    resource: str
    namespace: str = ""
    name: str = ""


class InMemoryCluster:
    """A `Cluster` that holds its objects in memory, and seeks any others in `fallback`."""

    def __init__(self, bodies: Iterable[Object] = (), fallback: Cluster | None = None) -> None:
        self._collections: dict[tuple[str, str], dict[str, dict[str, Object]]] = {}
        self._fallback = fallback
        for body in bodies:
            self.put(body)

    def put(self, body: Object) -> None:
        """Add an object, or replace the one of the same name."""
        api_version, kind, namespace, name = ObjectId.of(body)
        collection = self._collections.setdefault((api_version, plural(kind)), {})
        collection.setdefault("" if is_cluster_scoped(kind) else namespace, {})[name] = body

    def get(self, api_version: str, resource: str, namespace: str, name: str) -> Object | None:
        """Return the object from memory, or else from the fallback."""
        found = self._collections.get((api_version, resource), {}).get(namespace, {}).get(name)
        return found or (self._fallback.get(api_version, resource, namespace, name) if self._fallback else None)

    def list(self, api_version: str, resource: str, namespace: str) -> Sequence[Object]:
        """Return the objects of both. One in memory takes the place of the fallback's object of that name."""
        collection = self._collections.get((api_version, resource), {})
        groups = [collection.get(namespace, {})] if namespace else collection.values()
        own = [body for group in groups for body in group.values()]
        others = self._fallback.list(api_version, resource, namespace) if self._fallback else ()
        return [*{ObjectId.of(body)[2:]: body for body in (*others, *own)}.values()]


class ClusterReader:
    """One rule's access to the cluster. Every method raises RuleError if the read fails or is not allowed.

    Each address is read once into `seen`, which the rules of one request share.
    """

    def __init__(self, cluster: Cluster | None, home: str, seen: dict[ApiAddress, Any]) -> None:
        self._cluster = cluster
        # The namespace of a Policy; empty for a ClusterPolicy.
        self.home = home
        self.seen = seen

    def confine(self, namespace: str, kind: str = "") -> None:
        """Raise RuleError if a Policy would reach outside its namespace. Every read and write must pass here."""
        if self.home and (namespace != self.home or is_cluster_scoped(kind)):
            raise RuleError(f"a Policy cannot reach outside its namespace, {self.home}; that takes a ClusterPolicy")

    def get(self, address: ApiAddress) -> Object | None:
        """Return one object as it is stored, or None if it does not exist."""
        if not address.name:
            raise RuleError("the name to look up is empty")
        found: Object | None = self._read(address)
        return found

    def list(self, address: ApiAddress) -> Sequence[Object]:
        """Return every object of a collection."""
        found: Sequence[Object] = self._read(address._replace(name=""))
        return found

    def select(self, address: ApiAddress, wanted: Callable[[Object], bool]) -> Sequence[Object]:
        """Return the objects of a collection that are `wanted`, which may look only at their metadata."""
        if not isinstance(self._cluster, IndexedCluster):
            return list(filter(wanted, self.list(address)))
        self._check(address := address._replace(name=""))
        try:
            chosen = self._cluster.index(address, wanted)
        except KeyturnError:
            raise RuleError(_FAILED) from None
        return [body for each in chosen if (body := self.get(each)) and wanted(body)]

    def call(self, url: str) -> Object | None:
        """Return what the API server would answer to a GET of an apiCall's `urlPath`, or None for a missing object."""
        address, query = parse_url(url)
        if address.name:
            return self.get(address)
        selector = _parse_label_selector(query.get("labelSelector", ""))
        terms = [_FIELD_TERM.fullmatch(term) for term in query.get("fieldSelector", "").split(",") if term]
        if not all(terms):
            raise RuleError("the fieldSelector is not valid")
        items = [
            item
            for item in self.list(address)
            if selector.selects(labels(item)) and all(_meets_field_term(item, *term.groups()) for term in terms if term)
        ]
        return {"metadata": {}, "items": items}

    def _check(self, address: ApiAddress) -> None:
        self.confine(address.namespace)
        segments = (*address.api_version.split("/", 1), address.resource, *filter(None, address[2:]))
        if not all(map(_SEGMENT.fullmatch, segments)):
            raise RuleError("a name or namespace to look up is not valid")

    def _read(self, address: ApiAddress) -> Any:
        self._check(address)
        if address not in self.seen:
            if self._cluster is None:
                raise RuleError("the rule reads from the cluster, and none is at hand")
            try:
                if address.name:
                    found = self._cluster.get(*address)
                    self.seen[address] = found and as_stored(found)
                else:
                    self.seen[address] = [as_stored(item) for item in self._cluster.list(*address[:3])]
            except KeyturnError:
                # The error would name the object, and that name may have been built from a value.
                raise RuleError(_FAILED) from None
        allow_time_for(self.seen[address])
        return self.seen[address]


def parse_url(url: str) -> tuple[ApiAddress, dict[str, str]]:
    """Return the address and the query of an apiCall's `urlPath`. Raises RuleError for any other kind of URL."""
    if len(url) > _MAX_URL_LENGTH:
        raise RuleError(f"urlPath is longer than the limit of {_MAX_URL_LENGTH:,} characters")
    path, _, query = url.partition("?")
    found = _URL.fullmatch(path)
    if not found:
        raise RuleError("urlPath must name an object or a list, as /api/v1/namespaces/NAMESPACE/secrets/NAME")
    parameters = dict(parse_qsl(query))
    if parameters.keys() - {"labelSelector", "fieldSelector"}:
        raise RuleError("urlPath's query is not supported, but for labelSelector and fieldSelector")
    api_version = found["core"] or found["group"]
    return ApiAddress(api_version, found["resource"], found["namespace"] or "", found["name"] or ""), parameters


def _parse_label_selector(text: str) -> LabelSelector:
    # `LabelSelector` also takes Reloader's `k:v` and `k=*`, which the API server refuses.
    if ":" not in text and "*" not in text:
        with suppress(InputError):
            return LabelSelector.parse(text)
    # The text is not quoted, as a variable may have put a value in it.
    raise RuleError("the labelSelector is not valid")


def _meets_field_term(body: Object, path: str, operator: str, wanted: str) -> bool:
    is_equal = bool(value_at(body, path.split("."), "") == wanted)
    return not is_equal if operator == "!=" else is_equal
