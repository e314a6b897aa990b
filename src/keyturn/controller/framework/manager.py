"""What features plug into: shared caches, reconcilers and Events, for one term as the leader.

A feature is a function that takes the Manager. It is called anew for each term, so it keeps nothing in between:

    def install(manager: Manager) -> None:
        things = manager.cache(Watched(Resource("example.com/v1", "Thing", "things", True), optional=True))

        async def reconcile(ref: Ref) -> float | None: ...

        queue = manager.reconciler("things", reconcile)
        manager.on_change(things, lambda ref, old, new: queue.add(ref))
"""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from keyturn.cluster.cache import Cache, Watched
from keyturn.cluster.client import Client
from keyturn.controller.framework.events import Events
from keyturn.controller.framework.queue import Key, Queue, Reconcile
from keyturn.kube.metadata import labels
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref, ref_of
from keyturn.kube.resources import CONFIG_MAP, NAMESPACE, SECRET
from keyturn.kube.selectors import LabelSelector

SECRETS = Watched(SECRET, metadata_only=True)
CONFIG_MAPS = Watched(CONFIG_MAP, metadata_only=True)
NAMESPACES = Watched(NAMESPACE, metadata_only=True)

Feature: TypeAlias = Callable[["Manager"], None]


@dataclass(frozen=True, slots=True)
class NamespaceFilter:
    """The namespaces in which the controller may act."""

    # Empty for all. Otherwise each is watched by itself, which needs no right across the cluster.
    namespaces: frozenset[str] = frozenset()
    ignored: frozenset[str] = frozenset()
    selector: LabelSelector = field(default_factory=LabelSelector)


class Manager:
    def __init__(self, client: Client, territory: NamespaceFilter) -> None:
        self.client = client
        self.territory = territory
        self.events = Events(client)
        # Set once the caches are filled and the reconcilers run.
        self.started = asyncio.Event()
        self._caches: dict[tuple[Watched, frozenset[str]], Cache] = {}
        self._jobs: list[Callable[[], Coroutine[Any, Any, None]]] = [self.events.run]
        self._tasks = asyncio.TaskGroup()
        self._is_running = False
        self._namespaces = self.cache(NAMESPACES) if territory.selector.terms else None

    def cache(self, watched: Watched, namespaces: frozenset[str] | None = None) -> Cache:
        """Shared by all who ask for the same, and of the territory's namespaces unless others are named.

        Reconcilers start once it is filled. One that is first asked for later starts at once: await its `synced`.
        """
        key = watched, self.territory.namespaces if namespaces is None else namespaces
        if key not in self._caches:
            self._caches[key] = Cache(self.client, *key)
            if self._is_running:
                self.spawn(self._caches[key].run())
        return self._caches[key]

    def covers(self, namespace: str) -> bool:
        """Whether the controller may act there now. A cache can hold objects of other namespaces too."""
        territory = self.territory
        if namespace in territory.ignored or (territory.namespaces and namespace not in territory.namespaces):
            return False
        if self._namespaces is None:
            return True
        found = self._namespaces.get("", namespace)
        return found is not None and territory.selector.selects(labels(found))

    def on_change(self, cache: Cache, handler: Callable[[Ref, Object | None, Object | None], None]) -> None:
        """Call `handler(ref, old, new)` for each change, and with `old is new` when the namespace's labels change.

        Objects outside the territory are told too, so that one that leaves it can be let go: ask `covers`.
        """
        cache.subscribe(lambda old, new: handler(ref_of(new or old or {}), old, new))

        def relabelled(old: Object | None, new: Object | None) -> None:
            if new and (not old or old["metadata"].get("labels") != new["metadata"].get("labels")):
                for body in list(cache.within(new["metadata"]["name"]).values()):
                    handler(ref_of(body), body, body)

        if self._namespaces:
            self._namespaces.subscribe(relabelled)

    def reconciler(self, name: str, reconcile: Reconcile[Key], workers: int = 4) -> Queue[Key]:
        """`reconcile(key)` runs for each key that is added. If it raises, it is tried again after 0.1 s to 30 s."""
        queue = Queue(name, reconcile, workers)
        self.background(queue.run)
        return queue

    def background(self, job: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run `job()` from when the caches are filled until the term ends. Call it while installing."""
        self._jobs.append(job)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that is cancelled when the term ends. An exception that leaves it ends the process."""
        return self._tasks.create_task(work)

    async def run(self) -> None:
        try:
            async with self._tasks:
                self._is_running = True
                for cache in self._caches.values():
                    self.spawn(cache.run())
                for cache in list(self._caches.values()):
                    await cache.synced()
                for job in self._jobs:
                    self.spawn(job())
                self.started.set()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
