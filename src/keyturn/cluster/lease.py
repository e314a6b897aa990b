"""Leader election on a Lease, by client-go's rules.

The holder renews the Lease every few seconds. Another process may take it over once it has seen the Lease unchanged
for its whole duration. Each process measures that on its own monotonic clock, so their clocks need not agree.
"""

import asyncio
import logging
import math
import secrets
import socket
import time
from contextlib import suppress
from datetime import UTC, datetime

from keyturn.cluster.client import Client
from keyturn.cluster.errors import Conflict, Denied, NotFound
from keyturn.errors import ServiceError
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.objects import Object
from keyturn.kube.resources import LEASE

# A server that has just started refuses all calls until it has read its roles, so the first denials are not final.
_DENIALS = 3
# Giving the lease up must end well within a Pod's grace period.
_RELEASE_SECONDS = 10

log = logging.getLogger(__name__)


class LeaseLock:
    """One process's claim to a Lease: `acquire` it, run `keep` beside the work, and `release` it afterwards.

    Give it a client of its own, so that renewing never waits behind other calls.
    """

    def __init__(self, client: Client, namespace: str, name: str, seconds: float) -> None:
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._client = client
        self._namespace = namespace
        self._name = name
        self._seconds = math.ceil(seconds)
        # client-go tries every 2 s for a lease of 15 s. A shorter lease keeps that ratio.
        self._pause = min(2, self._seconds / 7.5)
        self._held_until = 0.0
        # Why `acquire` is still waiting, or None if it is waiting for another holder.
        self.failure: ServiceError | None = ServiceError("the API server gave no answer in time")
        # The version of the Lease that was read last, and when that version was first read.
        self._seen_version, self._seen_at = "", 0.0

    def is_held(self) -> bool:
        """Whether this process may act. That ends a third of the lease's duration before another can take over."""
        return time.monotonic() < self._held_until

    async def acquire(self) -> None:
        """Wait until this process holds the lease. Raises Denied or NotFound if it is never allowed to take it."""
        denials = 0
        while True:
            try:
                if await self._claim(await self._read()) and self.is_held():
                    return
                denials, self.failure = 0, None
            except ServiceError as error:
                self.failure = error
                denials += isinstance(error, Denied | NotFound)
                was_ever_held = self._held_until > 0
                if denials >= _DENIALS and not was_ever_held:
                    raise
                log.warning("the lease cannot be taken: %s", error)
            await asyncio.sleep(self._pause)

    async def keep(self) -> None:
        """Renew the lease again and again, and return when it is lost."""
        with suppress(TimeoutError):
            while self.is_held():
                async with asyncio.timeout(self._held_until - time.monotonic()):
                    await asyncio.sleep(self._pause)
                    try:
                        lease = await self._read()
                        if lease and _holder(lease) != self.identity:
                            self._held_until = time.monotonic()
                        else:
                            await self._claim(lease)
                    except ServiceError as error:
                        log.warning("the lease was not renewed: %s", error)

    async def regain(self) -> bool:
        """After `keep` has returned, wait for the API server, and take the lease again if nobody else has had it.

        Returns False if another process has, since it may then have changed anything.
        """
        while True:
            with suppress(ServiceError, TimeoutError):
                async with asyncio.timeout(self._seconds / 2):
                    lease = await self._read()
                    if _holder(lease or {}) != self.identity:
                        return False
                    if await self._claim(lease) and self.is_held():
                        return True
            await asyncio.sleep(self._pause)

    async def release(self) -> None:
        """Give the lease up, so that the next leader need not wait for it to expire. All work must have stopped."""
        if not self.is_held():
            return
        self._held_until = time.monotonic()
        with suppress(ServiceError, TimeoutError):
            async with asyncio.timeout(_RELEASE_SECONDS):
                while (lease := await self._read()) and _holder(lease) == self.identity:
                    # A renewal that was cut off may yet land between the read and this write.
                    with suppress(Conflict):
                        await self._update(lease, {"holderIdentity": ""})
                        return

    async def _read(self) -> Object | None:
        lease = await self._client.get(LEASE.ref(self._namespace, self._name))
        if lease and lease["metadata"]["resourceVersion"] != self._seen_version:
            self._seen_version, self._seen_at = lease["metadata"]["resourceVersion"], time.monotonic()
        return lease

    async def _claim(self, lease: Object | None) -> bool:
        """Take or renew the Lease as it was just read, unless another process holds it. Returns whether that worked."""
        # The duration counts from before the write, which is no later than any other process can have seen it.
        began = time.monotonic()
        before, holder = (lease or {}).get("spec") or {}, _holder(lease or {})
        if lease:
            has_other_holder = holder not in ("", self.identity)
        else:
            # The holder of a Lease that someone has deleted may not know yet, and may still be acting.
            has_other_holder = bool(self._seen_version) and not self.is_held()
        has_expired = began >= self._seen_at + before.get("leaseDurationSeconds", self._seconds)
        if has_other_holder and not has_expired:
            return False
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec: Object = {"holderIdentity": self.identity, "leaseDurationSeconds": self._seconds, "renewTime": now}
        if holder != self.identity:
            spec |= {"acquireTime": now, "leaseTransitions": before.get("leaseTransitions", -1) + 1}
        try:
            if lease:
                await self._update(lease, spec)
            else:
                metadata = {"name": self._name, "namespace": self._namespace}
                body = {"apiVersion": LEASE.api_version, "kind": LEASE.kind, "metadata": metadata, "spec": spec}
                await self._client.create(body, FieldManager.CONTROLLER)
        except Conflict:
            return False
        self._held_until = began + self._seconds * 2 / 3
        return True

    async def _update(self, lease: Object, spec: Object) -> None:
        await self._client.update({**lease, "spec": (lease.get("spec") or {}) | spec}, FieldManager.CONTROLLER)


def _holder(lease: Object) -> str:
    return (lease.get("spec") or {}).get("holderIdentity") or ""
