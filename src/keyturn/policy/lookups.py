"""How rules read other objects, and the one place that confines a namespaced Policy."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable
from urllib.parse import parse_qsl

from keyturn.errors import KeyturnError
from keyturn.kube.objects import Object
from keyturn.policy.diff import value_at
from keyturn.policy.objects import as_stored, is_cluster_scoped, plural
from keyturn.policy.results import ObjectId, RuleError
from keyturn.policy.selectors import parse_selector, selects

_URL = re.compile(
    r"/(?:api/(?P<core>v1)|apis/(?P<group>[^/]+/[^/]+))(?:/namespaces/(?P<namespace>[^/]+))?"
    r"/(?P<resource>[^/]+)(?:/(?P<name>[^/]+))?/?"
)
_SEGMENT = re.compile(r"\w[-\w.:@]{0,252}", re.ASCII)
_FAILED = "a look-up failed: check that the API server is reachable and allows it"
_FIELD_TERM = re.compile(r"([\w.]+)(!=|==?)(.*)")


class Cluster(Protocol):
    """Blocking reads, which raise KeyturnError when they fail. Every argument is safe in a URL path.

    `resource` is the plural, as `secrets`. An asyncio caller asks `Policies.reads_cluster`, and where that is true
    runs the engine in a thread, with methods that wait for `asyncio.run_coroutine_threadsafe`.
    """

    def get(self, api_version: str, resource: str, namespace: str, name: str) -> Object | None:
        """None if there is no such object. `namespace` is empty for a cluster-scoped one."""

    def list(self, api_version: str, resource: str, namespace: str) -> Sequence[Object]:
        """An empty `namespace` means all of them."""


@runtime_checkable
class IndexedCluster(Protocol):
    """A `Cluster` that can choose among objects without loading their contents."""

    def index(self, address: "ApiAddress", wanted: Callable[[Object], bool]) -> Sequence["ApiAddress"]:
        """The objects of a collection that are `wanted`, which is shown only their metadata."""


class ApiAddress(NamedTuple):
    """One object, or without a name a collection."""

    api_version: str
    resource: str
    namespace: str = ""
    name: str = ""


class InMemoryCluster:
    """A cluster in memory. What it lacks is sought in `fallback`."""

    def __init__(self, bodies: Iterable[Object] = (), fallback: Cluster | None = None) -> None:
        self._held: dict[tuple[str, str], dict[str, dict[str, Object]]] = {}
        self._fallback = fallback
        for body in bodies:
            self.put(body)

    def put(self, body: Object) -> None:
        api_version, kind, namespace, name = ObjectId.of(body)
        collection = self._held.setdefault((api_version, plural(kind)), {})
        collection.setdefault("" if is_cluster_scoped(kind) else namespace, {})[name] = body

    def get(self, api_version: str, resource: str, namespace: str, name: str) -> Object | None:
        found = self._held.get((api_version, resource), {}).get(namespace, {}).get(name)
        return found or (self._fallback.get(api_version, resource, namespace, name) if self._fallback else None)

    def list(self, api_version: str, resource: str, namespace: str) -> Sequence[Object]:
        collection = self._held.get((api_version, resource), {})
        groups = [collection.get(namespace, {})] if namespace else collection.values()
        own = [body for group in groups for body in group.values()]
        others = self._fallback.list(api_version, resource, namespace) if self._fallback else ()
        return [*{ObjectId.of(body)[2:]: body for body in (*others, *own)}.values()]


class ClusterReader:
    """One rule's view of the cluster. Each address is read once into `seen`, which rules of one request share."""

    def __init__(self, cluster: Cluster | None, home: str, seen: dict[ApiAddress, Any]) -> None:
        self._cluster = cluster
        # The namespace of a Policy; empty for a ClusterPolicy.
        self.home = home
        self.seen = seen

    def confine(self, namespace: str, kind: str = "") -> None:
        """Every read and write passes here, after its variables were filled in."""
        if self.home and (namespace != self.home or is_cluster_scoped(kind)):
            raise RuleError(f"a Policy cannot reach outside its namespace, {self.home}; that takes a ClusterPolicy")

    def get(self, address: ApiAddress) -> Object | None:
        if not address.name:
            raise RuleError("the name to look up is empty")
        found: Object | None = self._read(address)
        return found

    def list(self, address: ApiAddress) -> Sequence[Object]:
        found: Sequence[Object] = self._read(address._replace(name=""))
        return found

    def select(self, address: ApiAddress, wanted: Callable[[Object], bool]) -> Sequence[Object]:
        """The objects of a collection that are `wanted`, for their metadata alone."""
        if not isinstance(self._cluster, IndexedCluster):
            return list(filter(wanted, self.list(address)))
        self._check(address := address._replace(name=""))
        try:
            chosen = self._cluster.index(address, wanted)
        except KeyturnError:
            raise RuleError(_FAILED) from None
        return [body for each in chosen if (body := self.get(each)) and wanted(body)]

    def call(self, url: str) -> Object | None:
        """What the API server would answer to a GET."""
        address, query = parse_url(url)
        if address.name:
            return self.get(address)
        labels = parse_selector(query.get("labelSelector", ""))
        terms = [_FIELD_TERM.fullmatch(term) for term in query.get("fieldSelector", "").split(",") if term]
        if not all(terms):
            raise RuleError("the fieldSelector is not valid")
        items = [
            item
            for item in self.list(address)
            if selects(labels, value_at(item, ("metadata", "labels"), None) or {})
            and all((value_at(item, term[1].split("."), "") == term[3]) != (term[2] == "!=") for term in terms if term)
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
                # Its text would name the object, and a name may have been built from a value.
                raise RuleError(_FAILED) from None
        return self.seen[address]


def parse_url(url: str) -> tuple[ApiAddress, dict[str, str]]:
    path, _, query = url.partition("?")
    found = _URL.fullmatch(path)
    if not found:
        raise RuleError("urlPath must name an object or a list, as /api/v1/namespaces/NAMESPACE/secrets/NAME")
    parameters = dict(parse_qsl(query))
    if parameters.keys() - {"labelSelector", "fieldSelector"}:
        raise RuleError("urlPath's query is not supported, but for labelSelector and fieldSelector")
    api_version = found["core"] or found["group"]
    return ApiAddress(api_version, found["resource"], found["namespace"] or "", found["name"] or ""), parameters
