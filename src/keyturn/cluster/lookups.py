"""The policy engine's look-ups, served from the cluster.

The engine blocks and the client is asynchronous, so each look-up is handed to the client's event loop. Both ways of
doing so here keep the look-up's address out of logs and errors, as `redaction` explains.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

from keyturn.cluster.client import Client
from keyturn.cluster.discovery import Discovery
from keyturn.cluster.errors import ApiError
from keyturn.cluster.redaction import hiding_addresses
from keyturn.errors import KeyturnError
from keyturn.kube.objects import Object

_T = TypeVar("_T")

log = logging.getLogger(__name__)


def wait_on(loop: asyncio.AbstractEventLoop, seconds: float, call: Coroutine[Any, Any, _T]) -> _T:
    """Run a look-up on another thread's loop, and return its result. Raises TimeoutError after `seconds`."""
    with hiding_addresses():
        future = asyncio.run_coroutine_threadsafe(call, loop)
    try:
        # Timed here and not on the loop, which may have stopped: a waiting thread would keep the process alive.
        return future.result(seconds)
    finally:
        future.cancel()


class Lookups:
    """Blocking reads of any kind of object, as the policy engine's `Cluster` protocol asks for them."""

    def __init__(self, client: Client, wait: Callable[[Coroutine[Any, Any, Any]], Any]) -> None:
        """`wait` runs a coroutine as a new task on the client's event loop, and returns its result."""
        self._discovery = Discovery(client)
        self._wait = wait

    def get(self, api_version: str, resource: str, namespace: str, name: str) -> Object | None:
        """Return one object, or None if there is no such object or no such kind."""
        return self._read("get", api_version, resource, self._discovery.get(api_version, resource, namespace, name))

    def list(self, api_version: str, resource: str, namespace: str) -> Sequence[Object]:
        """Return the objects in one namespace, or in all. Raises NotFound for a kind that the server lacks."""
        return self._read("list", api_version, resource, self._discovery.list(api_version, resource, namespace))

    def _read(self, verb: str, api_version: str, resource: str, call: Coroutine[Any, Any, _T]) -> _T:
        try:
            with hiding_addresses():
                result: _T = self._wait(call)
        except KeyturnError as error:
            # The engine reports only that a look-up failed, so the cause is logged here.
            cause = f"the API server answered {error.status}" if isinstance(error, ApiError) else error
            kind = resource if self._discovery.knows(api_version, resource) else "what it looks up"
            log.warning("a policy cannot %s %s: %s", verb, kind, cause)
            raise
        return result
