"""A local copy of one kind of object, kept in step by list and watch."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from http import HTTPStatus
from typing import NamedTuple, TypeAlias

from keyturn.backoff import Backoff
from keyturn.cluster.client import Client, ListOptions
from keyturn.cluster.errors import ApiError, Denied, NotFound
from keyturn.cluster.transport import METADATA
from keyturn.cluster.watch import watch
from keyturn.errors import ServiceError
from keyturn.kube.objects import Object
from keyturn.kube.resources import Resource
from keyturn.kube.well_known import OBJECT_COPIES

# Given the object before and after. None stands for "not there".
Handler: TypeAlias = Callable[[Object | None, Object | None], None]
Slim: TypeAlias = Callable[[Object], Object]

# Even as metadata, an object can bring 256 KiB of annotations, and a page is held whole.
_PAGE_SIZE = 100
_BACKOFF = Backoff(first=0.1, longest=10, jitter=0.5)
# For a kind that is not there, and may never be.
_ABSENT_BACKOFF = _BACKOFF._replace(longest=30)
# A server that has just started refuses all calls until it has read its roles.
_DENIALS = 4

log = logging.getLogger(__name__)


class Watched(NamedTuple):
    """What to keep a copy of."""

    resource: Resource
    # The server sends nothing but `metadata`. Always so for Secrets, unless `labels` select a few.
    metadata_only: bool = False
    labels: str = ""
    # A kind that is not installed, or may not be listed, counts as empty until that changes.
    optional: bool = False
    # Returns the part worth keeping, which must include the name, namespace, uid and resourceVersion.
    slim: Slim | None = None

    @property
    def kind(self) -> str:
        return self.resource.kind


class Cache:
    """Objects have `kind` and `apiVersion`, and lack managedFields and last-applied-configuration. Never edit them.

    After a break it lists again and tells handlers the differences, so they may miss a version but never a state.
    """

    def __init__(self, client: Client, watched: Watched, namespaces: Collection[str] = ()) -> None:
        """No namespaces means all of them."""
        self.watched = watched
        # True while handlers are told what a list found. Otherwise `new` is the very next version after `old`.
        self.is_listing = False
        self._client = client
        self._objects: dict[str, dict[str, Object]] = {}
        self._handlers: list[Handler] = []
        scopes = namespaces if namespaces and watched.resource.namespaced else [""]
        self._listed = {scope: asyncio.Event() for scope in scopes}

    def get(self, namespace: str, name: str) -> Object | None:
        return self.within(namespace).get(name)

    def within(self, namespace: str) -> Mapping[str, Object]:
        """By name. Objects with no namespace are within ""."""
        return self._objects.get(namespace, {})

    def __iter__(self) -> Iterator[Object]:
        return iter([body for named in self._objects.values() for body in named.values()])

    def subscribe(self, handler: Handler) -> None:
        """It is told at once of what is there already. It runs in the watch loop, so it should only queue work."""
        self._handlers.append(handler)
        for body in self:
            handler(None, body)

    async def synced(self) -> None:
        """Returns once the first list is complete."""
        for listed in self._listed.values():
            await listed.wait()

    async def run(self) -> None:
        """Until cancelled. Raises Denied if it is never let in; after that, it outlasts any failure."""
        await asyncio.gather(*map(self._keep, self._listed))

    async def _keep(self, scope: str) -> None:
        version, failures, said, has_watched = "", 0, "", False
        call = self.watched.resource.permission("watch", scope)
        while True:
            began, backoff = time.monotonic(), _BACKOFF
            try:
                version = version or await self._list(scope)
                query = {**self._selector, "resourceVersion": version}
                async for event, body in watch(self._client, call, query, self._accept(METADATA)):
                    version, has_watched = body["metadata"]["resourceVersion"], True
                    if event != "BOOKMARK":
                        self._take(self._pared(body), is_gone=event == "DELETED")
                has_watched = True
            except ServiceError as error:
                # A server that is behind our version, as after a restore, answers 504.
                if isinstance(error, ApiError) and error.status in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT):
                    version = ""
                elif self.watched.optional and self._is_absent(error, has_watched):
                    version, backoff = "", _ABSENT_BACKOFF
                    self._replace(scope, [])
                elif isinstance(error, Denied | NotFound) and not has_watched and failures + 1 >= _DENIALS:
                    raise
                if str(error) != said and not (self.watched.optional and isinstance(error, NotFound)):
                    log.warning("the watch of %s is broken: %s", self.watched.kind, error)
                said = str(error)
            if time.monotonic() - began > _BACKOFF.longest:
                failures, said = 0, ""
            else:
                failures += 1
                await asyncio.sleep(backoff.pause(failures))

    @staticmethod
    def _is_absent(error: ServiceError, has_watched: bool) -> bool:
        return isinstance(error, NotFound) or (isinstance(error, Denied) and not has_watched)

    async def _list(self, scope: str) -> str:
        options = ListOptions(self.watched.labels, metadata_only=self.watched.metadata_only, page_size=_PAGE_SIZE)
        found, version = await self._client.scan(self.watched.resource, scope, options, self._pared)
        self._replace(scope, found)
        return version

    def _replace(self, scope: str, found: list[Object]) -> None:
        present = set(map(_place, found))
        self.is_listing = True
        try:
            for body in list(self.within(scope).values()) if scope else self:
                if _place(body) not in present:
                    self._take(body, is_gone=True)
            for body in found:
                self._take(body, is_gone=False)
        finally:
            self.is_listing = False
        self._listed[scope].set()

    def _take(self, body: Object, *, is_gone: bool) -> None:
        namespace, name = _place(body)
        named = self._objects.setdefault(namespace, {})
        old = named.get(name)
        if is_gone:
            named.pop(name, None)
            if not named:
                del self._objects[namespace]
            if old:
                self._tell(old, None)
        elif not old or old["metadata"]["resourceVersion"] != body["metadata"]["resourceVersion"]:
            named[name] = body
            self._tell(old, body)

    def _tell(self, old: Object | None, new: Object | None) -> None:
        for handler in self._handlers:
            try:
                handler(old, new)
            except Exception:
                # One odd object must not blind the controller to all others.
                log.exception("a change of a %s was not handled", self.watched.kind)

    def _pared(self, body: Object) -> Object:
        metadata = body["metadata"]
        metadata.pop("managedFields", None)
        for name in OBJECT_COPIES:
            (metadata.get("annotations") or {}).pop(name, None)
        body = {"metadata": metadata} if self.watched.metadata_only else body
        body["kind"], body["apiVersion"] = self.watched.kind, self.watched.resource.api_version
        return self.watched.slim(body) if self.watched.slim else body

    @property
    def _selector(self) -> dict[str, str]:
        return {"labelSelector": self.watched.labels} if self.watched.labels else {}

    def _accept(self, partial: str) -> str:
        return partial if self.watched.metadata_only else "application/json"


def _place(body: Object) -> tuple[str, str]:
    return body["metadata"].get("namespace", ""), body["metadata"]["name"]
