"""The health probes and /metrics. They are served by the working event loop, so a loop that hangs fails them."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import generate_latest

from keyturn.errors import InputError


@asynccontextmanager
async def serving(host: str, port: int, is_ready: Callable[[], bool]) -> AsyncIterator[int]:
    """Serve for as long as the context lasts, and yield the port. The system picks one if `port` is 0."""

    async def live(_request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_request: web.Request) -> web.Response:
        return web.Response(text="ok\n") if is_ready() else web.Response(text="filling its caches\n", status=503)

    async def metrics(_request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": "text/plain; version=0.0.4"})

    application = web.Application()
    application.add_routes([web.get("/healthz", live), web.get("/readyz", ready), web.get("/metrics", metrics)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host or None, port).start()
        except OSError as error:
            cause = os.strerror(error.errno).lower() if error.errno and error.errno > 0 else "no such address"
            raise InputError(f"cannot listen on {host}:{port}: {cause}") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
