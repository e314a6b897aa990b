"""One rotation of a Secret at a time."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from keyturn.cluster.client import Client
from keyturn.cluster.lease import LeaseLock
from keyturn.delivery import Progress
from keyturn.kube.refs import Ref
from keyturn.rotation.journal import journal_ref
from keyturn.rotation.request import Stopped
from keyturn.tasks import race

SECONDS = 15


async def exclusively(
    client: Client, secret: Ref, progress: Progress, work: Callable[[Client], Awaitable[None]]
) -> None:
    """`work` gets a client that writes only while the lock is held, and is cancelled if it is lost."""
    async with AsyncExitStack() as stack:
        renewing, guarded = [await stack.enter_async_context(client.sibling()) for _ in range(2)]
        lease = LeaseLock(renewing, secret.namespace, journal_ref(secret).name, SECONDS)
        guarded.write_only_while(lease.is_held)
        try:
            await asyncio.wait_for(race(lease.acquire(), _announce(lease, progress)), SECONDS + 8)
        except TimeoutError:
            raise lease.failure or Stopped(f"another rotation of {secret.qualified} is running") from None
        stack.push_async_callback(lease.release)
        if not await race(work(guarded), lease.keep()):
            raise Stopped(f"this run lost its lock on {secret.qualified}, and stopped")


async def _announce(lease: LeaseLock, progress: Progress) -> None:
    """Says once why the run waits, when that is known. It never returns."""
    await asyncio.sleep(2)
    while lease.failure:
        await asyncio.sleep(1)
    progress(None, f"another run has the lock; if that was killed, the lock is free within {SECONDS} s")
    await asyncio.Event().wait()
