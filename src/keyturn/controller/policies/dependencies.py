"""Tracking what each trigger's rules read and generated, so that a change of any of it queues the trigger again.

Watches keep only metadata. Reads go to the API server, so that nothing is pruned on the word of a cache.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeAlias, TypeVar

from keyturn.cluster.cache import Cache, Watched
from keyturn.cluster.client import ListOptions
from keyturn.cluster.discovery import Discovery
from keyturn.cluster.lookups import wait_on
from keyturn.controller.framework import CONFIG_MAPS, NAMESPACES, SECRETS, Manager
from keyturn.errors import ServiceError
from keyturn.kube.objects import Object
from keyturn.kube.resources import Resource
from keyturn.policy import ownership
from keyturn.policy.lookups import ApiAddress
from keyturn.policy.results import ObjectId

# Chooses objects of a collection by their metadata.
Wanted: TypeAlias = Callable[[Object], bool]
_T = TypeVar("_T")


class DependencyTracker:
    """Reads objects on behalf of triggers, and calls `enqueue` for a trigger when one of its objects changes."""

    def __init__(self, manager: Manager, enqueue: Callable[[ObjectId], None]) -> None:
        self.manager, self.client = manager, manager.client
        self.resources = Discovery(manager.client)
        self._enqueue = enqueue
        self._caches: set[Cache] = set()
        # For each object or collection, the triggers that read it and the part of it that they chose.
        self._readers: dict[ApiAddress, dict[ObjectId, list[Wanted | None]]] = defaultdict(dict)
        self._reads: dict[ObjectId, set[ApiAddress]] = defaultdict(set)
        # For each trigger, the objects whose lineage names it, and their rules. Pruning checks the lineage again.
        self._generated: dict[ObjectId, dict[ObjectId, str]] = defaultdict(dict)

    def watch(self, resource: Resource, namespace: str = "") -> Cache:
        """Watch a kind in the controller's namespaces, or in `namespace` if that is not among them."""
        allowed = self.manager.namespace_filter
        is_outside = namespace and allowed.namespaces and namespace not in allowed.namespaces
        watched = Watched(resource, metadata_only=True)
        is_shared = watched in (SECRETS, CONFIG_MAPS) or (watched == NAMESPACES and allowed.selector.terms)
        watched = watched._replace(optional=bool(is_outside or not is_shared))
        cache = self.manager.cache(watched, frozenset([namespace]) if is_outside else None)
        if cache not in self._caches:
            self._caches.add(cache)
            cache.subscribe(lambda old, new: self._changed(resource, old, new))
        return cache

    def covers(self, identity: ObjectId) -> bool:
        """Whether this controller may act on the object. One that is confined to some namespaces covers only those."""
        namespace = identity.name if identity[:2] == ("v1", "Namespace") else identity.namespace
        return self.manager.covers(namespace) if namespace else not self.manager.namespace_filter.namespaces

    def generated_for(self, trigger: ObjectId) -> dict[ObjectId, str]:
        """Return the objects whose lineage names this trigger, each with the full name of its rule."""
        return dict(self._generated.get(trigger, {}))

    def triggers_with_generated(self) -> list[ObjectId]:
        """Return the triggers that some object was generated for, whether or not they still exist."""
        return list(self._generated)

    def forget(self, trigger: ObjectId) -> None:
        """Drop the record of what a trigger has read, before it is reconciled anew."""
        for address in self._reads.pop(trigger, ()):
            del self._readers[address][trigger]
            if not self._readers[address]:
                del self._readers[address]

    async def resource(self, api_version: str, kind: str) -> Resource:
        """Look a kind up on the API server. Raises KeyturnError if the server has no such kind."""
        return await self.resources.require(api_version, kind)

    async def get(self, reader: ObjectId, address: ApiAddress) -> Object | None:
        """Read one object for the trigger `reader`. `address.resource` may be a kind or a plural."""
        await self._add_dependency(reader, address, None)
        return await self.resources.get(*address)

    async def items(self, reader: ObjectId, address: ApiAddress) -> Sequence[Object]:
        """Read a collection for the trigger `reader`."""
        await self._add_dependency(reader, address, None)
        return await self.resources.list(*address[:3])

    async def index(self, reader: ObjectId, address: ApiAddress, wanted: Wanted) -> Sequence[ApiAddress]:
        """Return the addresses of the `wanted` objects of a collection. The trigger depends on those alone."""
        resource = await self._add_dependency(reader, address, wanted)
        is_everywhere = resource.namespaced and not address.namespace
        chosen = []
        for namespace in (is_everywhere and self.manager.namespace_filter.namespaces) or [address.namespace]:
            found, _ = await self.client.scan(
                resource,
                namespace,
                ListOptions(metadata_only=True),
                lambda item: ObjectId.of(item) if wanted(item) else None,
            )
            chosen += found
        return [address._replace(namespace=each.namespace, name=each.name) for each in chosen]

    async def _add_dependency(self, reader: ObjectId, address: ApiAddress, wanted: Wanted | None) -> Resource:
        """Record a read. The watch is running before the read is made, so that no change falls between the two."""
        resource = await self.resource(*address[:2])
        await self.watch(resource, address.namespace).synced()
        address = address._replace(resource=resource.plural)
        self._readers[address].setdefault(reader, []).append(wanted)
        self._reads[reader].add(address)
        return resource

    def _changed(self, resource: Resource, old: Object | None, new: Object | None) -> None:
        identity = ObjectId.of(new or old or {})
        for body in filter(None, (old, new)):
            for trigger, rule in ownership.lineage(body)[-1:]:
                if body is new:
                    self._generated[trigger][identity] = rule
                else:
                    self._generated[trigger].pop(identity, None)
                    if not self._generated[trigger]:
                        del self._generated[trigger]
                self._enqueue(trigger)
        for place in {identity[2:], (identity.namespace, ""), ("", "")}:
            for reader, parts in self._readers.get(
                ApiAddress(resource.api_version, resource.plural, *place), {}
            ).items():
                if any(wanted is None or wanted(body) for wanted in parts for body in (old, new) if body):
                    self._enqueue(reader)


class TrackedLookups:
    """The engine's `Cluster` during one reconciliation. Its methods block, so the engine must run in a thread."""

    def __init__(self, tracker: DependencyTracker, trigger: ObjectId) -> None:
        self._tracker, self._trigger = tracker, trigger
        self._loop = asyncio.get_running_loop()
        self.has_failed = False
        # A rule with random text runs several times, and what differs between the runs is taken for random.
        self._objects: dict[ApiAddress, Object | None] = {}
        self._lists: dict[ApiAddress, Sequence[Object]] = {}

    def get(self, api_version: str, resource: str, namespace: str, name: str) -> Object | None:
        """Return one object, or None. The same call gives the same answer for the whole reconciliation."""
        if (address := ApiAddress(api_version, resource, namespace, name)) not in self._objects:
            self._objects[address] = self._wait(self._tracker.get(self._trigger, address))
        return self._objects[address]

    def list(self, api_version: str, resource: str, namespace: str) -> Sequence[Object]:
        """Return a collection. The same call gives the same answer for the whole reconciliation."""
        if (address := ApiAddress(api_version, resource, namespace)) not in self._lists:
            self._lists[address] = self._wait(self._tracker.items(self._trigger, address))
        return self._lists[address]

    def index(self, address: ApiAddress, wanted: Wanted) -> Sequence[ApiAddress]:
        """Return the addresses of the objects in a collection that are `wanted`."""
        return self._wait(self._tracker.index(self._trigger, address, wanted))

    def _wait(self, call: Coroutine[Any, Any, _T]) -> _T:
        try:
            return wait_on(self._loop, self._tracker.client.CALL_SECONDS, call)
        except (ServiceError, TimeoutError):
            self.has_failed = True
            raise ServiceError("a look-up failed") from None
