"""The policy engine's look-ups, served from the cluster. The engine blocks, and the client is asynchronous."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

from keyturn.cluster.client import Client
from keyturn.cluster.discovery import Discovery
from keyturn.cluster.errors import ApiError
from keyturn.errors import KeyturnError
from keyturn.kube.objects import Object

_T = TypeVar("_T")

log = logging.getLogger(__name__)


def wait_on(loop: asyncio.AbstractEventLoop, seconds: float, call: Coroutine[Any, Any, _T]) -> _T:
    """Run `call` on another thread's loop. Raises TimeoutError after `seconds`."""
    future = asyncio.run_coroutine_threadsafe(call, loop)
    try:
        # Timed here and not on the loop, which may have stopped: a waiting thread would keep the process alive.
        return future.result(seconds)
    finally:
        future.cancel()


class Lookups:
    """`wait` runs a call on the client's event loop, and returns its result."""

    def __init__(self, client: Client, wait: Callable[[Coroutine[Any, Any, Any]], Any]) -> None:
        self._resources = Discovery(client)
        self._wait = wait

    def get(self, api_version: str, resource: str, namespace: str, name: str) -> Object | None:
        found: Object | None = self._read("get", resource, self._resources.get(api_version, resource, namespace, name))
        return found

    def list(self, api_version: str, resource: str, namespace: str) -> Sequence[Object]:
        found: Sequence[Object] = self._read("list", resource, self._resources.list(api_version, resource, namespace))
        return found

    def _read(self, verb: str, resource: str, call: Coroutine[Any, Any, Any]) -> Any:
        try:
            return self._wait(call)
        except KeyturnError as error:
            # A refusal's text names the object, and a policy may have built that name from a value.
            cause = f"the API server answered {error.status}" if isinstance(error, ApiError) else error
            log.warning("a policy cannot %s %s: %s", verb, resource, cause)
            raise
