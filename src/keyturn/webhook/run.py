"""The webhook's process: it loads its files, listens, reloads what changes, and drains when it is told to stop."""

import asyncio
import gc
import logging
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from keyturn.cluster.client import Client
from keyturn.cluster.connection import Connection
from keyturn.cluster.lookups import Lookups, wait_on
from keyturn.errors import InputError
from keyturn.mounted import Reloadable
from keyturn.policy.load import policy_files, read_policies
from keyturn.policy.rules import Policies
from keyturn.webhook.metrics import WebhookMetrics
from keyturn.webhook.server import REQUEST_SECONDS, Listener, WebhookServer
from keyturn.webhook.tls import TlsFiles, reloading_context

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WebhookSettings:
    """The flags of `keyturn webhook`."""

    policies: Sequence[Path]
    # The namespace of a Policy that names none.
    namespace: str
    tls: TlsFiles
    host: str | None
    port: int
    status_port: int | None
    shutdown_delay: float
    # Called when a policy first needs the cluster.
    connect: Callable[[], Connection]


async def serve(settings: WebhookSettings) -> None:
    """Serve until SIGTERM or SIGINT. Raises KeyturnError if the server cannot start."""
    loop = asyncio.get_running_loop()
    signals: asyncio.Queue[signal.Signals] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, signals.put_nowait, number)
    async with AsyncExitStack() as stack:
        loader = _Loader(settings, loop)
        stack.push_async_callback(loader.close)
        policies = await asyncio.to_thread(Reloadable, "policies", loader.files, loader.load)
        certificate = Reloadable("certificate", settings.tls.paths, settings.tls.load)
        for reloadable in (policies, certificate):
            stack.callback(asyncio.create_task(reloadable.follow()).cancel)
        server = WebhookServer(policies, loader.cluster, WebhookMetrics((policies, certificate)))
        ports = {}
        if settings.status_port is not None:
            status = Listener(settings.host, settings.status_port, None)
            ports["status_port"] = await stack.enter_async_context(server.listening(status))
        secure = Listener(settings.host, settings.port, reloading_context(lambda: certificate.current))
        ports["port"] = await stack.enter_async_context(server.listening(secure))
        # What is alive by now stays, and a collection that walked it would hold up a request.
        gc.freeze()
        log.info("listening", extra={"fields": ports | {"policies": len(policies.current)}})
        received = await signals.get()
        server.is_draining = True
        log.info("draining")
        if received is signal.SIGTERM:
            # The API server learns that this Pod is going only after the Pod does. A second signal ends the wait.
            with suppress(TimeoutError):
                await asyncio.wait_for(signals.get(), settings.shutdown_delay)
    log.info("stopped")


class _Loader:
    """Loads policies, in a thread, and connects to the cluster once one of them looks something up."""

    def __init__(self, settings: WebhookSettings, loop: asyncio.AbstractEventLoop) -> None:
        self._settings, self._loop = settings, loop
        self._client: Client | None = None
        self._lookups: Lookups | None = None

    def files(self) -> Iterator[Path]:
        return policy_files(self._settings.policies)

    def cluster(self) -> Lookups | None:
        return self._lookups

    def load(self) -> Policies:
        policies = read_policies(self._settings.policies, self._settings.namespace)
        for rule in policies.rules:
            if rule.stage not in ("mutate", "validate"):
                log.warning("rule %s writes other objects, so the webhook does not run it", rule.full_name)
            elif rule.reads_cluster and not self._lookups:
                try:
                    self._connect()
                except InputError as error:
                    raise InputError(f"rule {rule.name} reads from the cluster, but {error}", rule.location) from None
        return policies

    def _connect(self) -> None:
        client = Client(self._settings.connect())
        wait = partial(wait_on, self._loop, REQUEST_SECONDS)
        wait(client.open())
        self._client, self._lookups = client, Lookups(client, wait)

    async def close(self) -> None:
        if self._client:
            await self._client.close()
