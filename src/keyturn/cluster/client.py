"""The calls that Keyturn makes to the API server, on plain dictionaries. No other package builds a request."""

import builtins
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple, Self, TypeVar

from keyturn.cluster.clock import ServerClock
from keyturn.cluster.connection import Connection
from keyturn.cluster.errors import ApiError, NotFound
from keyturn.cluster.transport import JSON, METADATA, METADATA_LIST, Transport
from keyturn.errors import ServiceError
from keyturn.kube.kinds.registry import resource_of
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref, ref_of
from keyturn.kube.resources import Permission, Resource
from keyturn.timings import Timings

_T = TypeVar("_T")
_PAGE_SIZE = 500
# The server keeps a list's version for about five minutes. A list that outlasts it this often is given up.
_LIST_TRIES = 4
_ACCESS_REVIEW = Resource("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False)


class ListOptions(NamedTuple):
    """Which objects a list returns, and how much of each."""

    labels: str = ""
    fields: str = ""
    metadata_only: bool = False
    # A resourceVersion, to list the objects as they were then. The server keeps about five minutes of its past.
    at_version: int | None = None
    # A page is held in memory whole, so a list of large objects needs smaller ones.
    page_size: int = _PAGE_SIZE


class Client:
    """One identity's access to one cluster. Use it with `async with`, or call `open` and `close`.

    Every method raises ServiceError if the server cannot be reached, and its subclass ApiError if the server refuses.
    A method that takes a `Ref` or a body knows the kinds in `kube`. For any other kind, pass its `resource`.
    """

    def __init__(self, connection: Connection, timings: Timings | None = None) -> None:
        self.connection = connection
        self.timings = timings or Timings()
        self.transport = Transport(connection)

    @property
    def clock(self) -> ServerClock:
        """The API server's clock, as learned from its answers."""
        return self.transport.clock

    async def open(self) -> None:
        """Make the connection pool. No request is sent yet."""
        await self.transport.open()

    async def close(self) -> None:
        """Close every connection."""
        await self.transport.close()

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_failure: object) -> None:
        await self.close()

    def sibling(self) -> "Client":
        """Return an unopened client with the same identity, clock and limits, whose calls never queue behind ours."""
        other = Client(self.connection, self.timings)
        other.transport.clock = self.clock
        other.transport.on_answer, other.transport.may_write = self.transport.on_answer, self.transport.may_write
        return other

    def write_only_while(self, condition: Callable[[], bool]) -> None:
        """Refuse each further write unless `condition` holds at the moment of sending, as well as any earlier one."""
        earlier = self.transport.may_write
        self.transport.may_write = lambda: condition() and earlier()

    def count_answers(self, count: Callable[[str, int], None]) -> None:
        """Call `count` with the HTTP method and status of each request that the server answers."""
        self.transport.on_answer = count

    async def get(self, ref: Ref, resource: Resource | None = None) -> Object | None:
        """Return an object, or None if there is none."""
        # With no name, or a name of dots, the URL would be that of something else.
        if not ref.name.strip("."):
            return None
        try:
            return await self.transport.request(_permission("get", ref, resource))
        except NotFound:
            return None

    async def list(
        self, resource: Resource, namespace: str = "", options: ListOptions | None = None
    ) -> builtins.list[Object]:
        """Return the objects of a kind in one namespace, or in all if `namespace` is empty."""
        return (await self.scan(resource, namespace, options or ListOptions(), lambda body: body))[0]

    async def scan(
        self, resource: Resource, namespace: str, options: ListOptions, keep: Callable[[Object], _T | None]
    ) -> tuple[builtins.list[_T], str]:
        """List a page at a time, and return what `keep` made of each object, with the list's resourceVersion.

        Only one page of whole objects is in memory at once, and an object for which `keep` returns None is dropped.
        If the server forgets the list's version between two pages, the list starts again, so `keep` may see an object
        twice.
        """
        call = resource.permission("list", namespace)
        query = {"limit": str(options.page_size), "labelSelector": options.labels, "fieldSelector": options.fields}
        query = {name: given for name, given in query.items() if given}
        start = (
            {"resourceVersion": str(options.at_version), "resourceVersionMatch": "Exact"} if options.at_version else {}
        )
        accept = METADATA_LIST if options.metadata_only else JSON
        kept: builtins.list[_T] = []
        position, tries = start, 1
        while True:
            try:
                page = await self.transport.request(call, query | position, accept=accept)
            except ApiError as error:
                if error.status != HTTPStatus.GONE or position is start or tries == _LIST_TRIES:
                    raise
                kept, position, tries = [], start, tries + 1
                continue
            if "metadata" not in page:
                raise ServiceError(f"the answer to a list of {call.resource} is not a list; is a proxy in the way?")
            for item in page.pop("items", None) or ():
                # The items of a built-in kind come without these.
                item["apiVersion"], item["kind"] = resource.api_version, resource.kind
                if (result := keep(item)) is not None:
                    kept.append(result)
            if not page["metadata"].get("continue"):
                return kept, str(page["metadata"].get("resourceVersion", ""))
            position = {"continue": page["metadata"]["continue"]}

    async def create(self, body: Object, manager: FieldManager) -> Object:
        """Create an object and return it as stored. Raises Conflict if there is one of that name."""
        call = _permission("create", ref_of(body)._replace(name=""))
        return await self.transport.request(call, {"fieldManager": manager}, body)

    async def update(self, body: Object, manager: FieldManager) -> Object:
        """Replace an object. Raises Conflict if it has changed since the version that `body` names."""
        return await self.transport.request(_permission("update", ref_of(body)), {"fieldManager": manager}, body)

    async def apply(
        self, body: Object, manager: FieldManager, resource: Resource | None = None, *, dry_run: bool = False
    ) -> Object:
        """Do a forced server-side apply. The caller settles ownership first, and pins the version that it saw."""
        # The server's own check for unknown fields parses the body a second time, and would only warn.
        query = {"fieldManager": manager, "force": "true", "fieldValidation": "Ignore"}
        if dry_run:
            query["dryRun"] = "All"
        call = _permission("patch", ref_of(body), resource)
        return await self.transport.request(call, query, body, "application/apply-patch+yaml")

    async def patch(
        self,
        ref: Ref,
        patch: Object,
        manager: FieldManager,
        resource: Resource | None = None,
        *,
        subresource: str = "",
        metadata_only: bool = False,
    ) -> Object:
        """Send a JSON merge patch, and return the object as stored, or with `metadata_only` just its metadata."""
        call = _permission("patch", ref, resource, subresource)
        accept = METADATA if metadata_only else JSON
        return await self.transport.request(
            call, {"fieldManager": manager}, patch, "application/merge-patch+json", accept
        )

    async def delete(self, ref: Ref, uid: str, resource: Resource | None = None) -> None:
        """Delete the object that has this uid. Raises Conflict if another one now has its name."""
        await self.transport.request(_permission("delete", ref, resource), body={"preconditions": {"uid": uid}})

    async def evict(self, pod: Ref, uid: str) -> None:
        """Evict a Pod. Raises BudgetExhausted if a disruption budget does not allow that now."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": uid}},
        }
        await self.transport.request(_permission("create", pod, subresource="eviction"), body=eviction)

    async def request_token(self, account: Ref, audience: str, seconds: int) -> str:
        """Return a new token of a ServiceAccount, which only `audience` accepts."""
        wanted = {"spec": {"audiences": [audience], "expirationSeconds": seconds}}
        answer = await self.transport.request(_permission("create", account, subresource="token"), body=wanted)
        return str(answer["status"]["token"])

    async def allows(self, wanted: Permission) -> bool:
        """Ask the server whether this client has a permission."""
        resource, _, subresource = wanted.resource.partition("/")
        attributes = {**wanted._asdict(), "resource": resource, "subresource": subresource}
        review = {"spec": {"resourceAttributes": attributes}}
        answer = await self.transport.request(_ACCESS_REVIEW.permission("create"), body=review)
        return bool(answer["status"]["allowed"])


def _permission(verb: str, ref: Ref, resource: Resource | None = None, subresource: str = "") -> Permission:
    return (resource or resource_of(ref)).permission(verb, ref.namespace, ref.name, subresource)
