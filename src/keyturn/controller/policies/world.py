"""What a trigger's turn reads, and the watches that give it another turn when any of that changes.

Watches keep metadata only. Reads go to the API server, so that nothing is pruned on the word of a cache.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeAlias, TypeVar

from keyturn.cluster.cache import Cache, Watched
from keyturn.cluster.client import ListOptions
from keyturn.cluster.discovery import Discovery
from keyturn.cluster.lookups import wait_on
from keyturn.cluster.transport import REQUEST_SECONDS
from keyturn.controller.framework.manager import CONFIG_MAPS, NAMESPACES, SECRETS, Manager
from keyturn.errors import ServiceError
from keyturn.kube.objects import Object
from keyturn.kube.resources import Resource
from keyturn.policy import ownership
from keyturn.policy.lookups import Address
from keyturn.policy.results import Identity

Wanted: TypeAlias = Callable[[Object], bool]
_T = TypeVar("_T")


class World:
    def __init__(self, manager: Manager, wake: Callable[[Identity], None]) -> None:
        self.manager, self.client = manager, manager.client
        self.resources = Discovery(manager.client)
        self._wake = wake
        self._caches: set[Cache] = set()
        # For each object or collection, the triggers that read it and the part of it that they chose.
        self._readers: dict[Address, dict[Identity, list[Wanted | None]]] = defaultdict(dict)
        self._reads: dict[Identity, set[Address]] = defaultdict(set)
        # By trigger, what bears its marker and of which rule. The marker is checked again before anything is pruned.
        self._made: dict[Identity, dict[Identity, str]] = defaultdict(dict)

    def watch(self, resource: Resource, namespace: str = "") -> Cache:
        """Of the controller's namespaces, or of `namespace` if that is not among them."""
        territory = self.manager.territory
        is_outside = namespace and territory.namespaces and namespace not in territory.namespaces
        watched = Watched(resource, metadata_only=True)
        is_shared = watched in (SECRETS, CONFIG_MAPS) or (watched == NAMESPACES and territory.selector.terms)
        watched = watched._replace(optional=bool(is_outside or not is_shared))
        cache = self.manager.cache(watched, frozenset([namespace]) if is_outside else None)
        if cache not in self._caches:
            self._caches.add(cache)
            cache.subscribe(lambda old, new: self._changed(resource, old, new))
        return cache

    def covers(self, identity: Identity) -> bool:
        """What has no namespace is the business of a controller that is not confined to some."""
        namespace = identity.name if identity[:2] == ("v1", "Namespace") else identity.namespace
        return self.manager.covers(namespace) if namespace else not self.manager.territory.namespaces

    def made_for(self, trigger: Identity) -> dict[Identity, str]:
        return dict(self._made.get(trigger, {}))

    def triggers_with_copies(self) -> list[Identity]:
        return list(self._made)

    def forget(self, trigger: Identity) -> None:
        for address in self._reads.pop(trigger, ()):
            del self._readers[address][trigger]
            if not self._readers[address]:
                del self._readers[address]

    async def resource(self, api_version: str, kind: str) -> Resource:
        return await self.resources.require(api_version, kind)

    async def get(self, reader: Identity, address: Address) -> Object | None:
        """`address.resource` may be a kind."""
        await self._depend(reader, address, None)
        return await self.resources.get(*address)

    async def items(self, reader: Identity, address: Address) -> Sequence[Object]:
        await self._depend(reader, address, None)
        return await self.resources.list(*address[:3])

    async def index(self, reader: Identity, address: Address, wanted: Wanted) -> Sequence[Address]:
        resource = await self._depend(reader, address, wanted)
        is_everywhere = resource.namespaced and not address.namespace
        chosen = []
        for namespace in (is_everywhere and self.manager.territory.namespaces) or [address.namespace]:
            found, _ = await self.client.scan(
                resource,
                namespace,
                ListOptions(metadata_only=True),
                lambda item: Identity.of(item) if wanted(item) else None,
            )
            chosen += found
        return [address._replace(namespace=each.namespace, name=each.name) for each in chosen]

    async def _depend(self, reader: Identity, address: Address, wanted: Wanted | None) -> Resource:
        """The watch runs before the read is made, so that no change falls between the two."""
        resource = await self.resource(*address[:2])
        await self.watch(resource, address.namespace).synced()
        address = address._replace(resource=resource.plural)
        self._readers[address].setdefault(reader, []).append(wanted)
        self._reads[reader].add(address)
        return resource

    def _changed(self, resource: Resource, old: Object | None, new: Object | None) -> None:
        identity = Identity.of(new or old or {})
        for body in filter(None, (old, new)):
            for trigger, rule in ownership.lineage(body)[-1:]:
                if body is new:
                    self._made[trigger][identity] = rule
                else:
                    self._made[trigger].pop(identity, None)
                    if not self._made[trigger]:
                        del self._made[trigger]
                self._wake(trigger)
        for place in {identity[2:], (identity.namespace, ""), ("", "")}:
            for reader, parts in self._readers.get(Address(resource.api_version, resource.plural, *place), {}).items():
                if any(wanted is None or wanted(body) for wanted in parts for body in (old, new) if body):
                    self._wake(reader)


class Lookups:
    """The engine's view of the world during one trigger's turn. It blocks, so the engine runs in a thread."""

    def __init__(self, world: World, trigger: Identity) -> None:
        self._world, self._trigger = world, trigger
        self._loop = asyncio.get_running_loop()
        self.has_failed = False
        # A rule with random text runs several times, and what differs between the runs is taken for random.
        self._objects: dict[Address, Object | None] = {}
        self._lists: dict[Address, Sequence[Object]] = {}

    def get(self, api_version: str, resource: str, namespace: str, name: str) -> Object | None:
        if (address := Address(api_version, resource, namespace, name)) not in self._objects:
            self._objects[address] = self._wait(self._world.get(self._trigger, address))
        return self._objects[address]

    def list(self, api_version: str, resource: str, namespace: str) -> Sequence[Object]:
        if (address := Address(api_version, resource, namespace)) not in self._lists:
            self._lists[address] = self._wait(self._world.items(self._trigger, address))
        return self._lists[address]

    def index(self, address: Address, wanted: Wanted) -> Sequence[Address]:
        return self._wait(self._world.index(self._trigger, address, wanted))

    def _wait(self, call: Coroutine[Any, Any, _T]) -> _T:
        try:
            return wait_on(self._loop, REQUEST_SECONDS, call)
        except (ServiceError, TimeoutError):
            self.has_failed = True
            raise ServiceError("a look-up failed") from None
