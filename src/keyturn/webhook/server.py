"""The webhook's HTTP side: its routes, its limits on size and time, and a shutdown that drops no request."""

import asyncio
import logging
import os
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from keyturn.errors import InputError
from keyturn.mounted import Reloadable
from keyturn.policy.lookups import Cluster
from keyturn.policy.rules import Policies
from keyturn.webhook.metrics import WebhookMetrics
from keyturn.webhook.reviews import AdmissionResponse, Endpoint, answer, read_review

# An update brings two objects, and the API server takes none over 3 MiB.
MAX_BODY_MIB = 8
# The longest that the API server can be set to wait for a webhook.
REQUEST_SECONDS = 30
# A smaller review is over sooner than a thread could take it up.
_INLINE_BYTES = 256 << 10
_THREADS = 16
_STAGES: dict[str, Endpoint] = {"/mutate": "mutate", "/validate": "validate"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listener:
    """An address to listen on."""

    # None for every address.
    host: str | None
    port: int
    # A listener without TLS serves only health and metrics, since a review holds values.
    tls: ssl.SSLContext | None


class WebhookServer:
    """Answers reviews with the policies that are loaded at the time, and serves health and metrics."""

    def __init__(
        self, policies: Reloadable[Policies], cluster: Callable[[], Cluster | None], metrics: WebhookMetrics
    ) -> None:
        self._policies, self._cluster, self._metrics = policies, cluster, metrics
        # The loop's own pool would not do, as its threads resolve names for the look-ups that these threads wait for.
        self._threads = ThreadPoolExecutor(_THREADS)
        self._in_flight = 0
        # Once set, readiness fails and each connection is closed after its answer.
        self.is_draining = False

    @asynccontextmanager
    async def listening(self, listener: Listener) -> AsyncIterator[int]:
        """Listen while the context lasts, and give the port. Leaving it waits for the requests in flight."""
        handler: Callable[[web.BaseRequest], Awaitable[web.Response]] = self._route if listener.tls else self._status
        runner = web.ServerRunner(web.Server(handler, access_log=None, auto_decompress=False), shutdown_timeout=1)
        await runner.setup()
        site = web.TCPSite(runner, listener.host, listener.port, ssl_context=listener.tls, backlog=1024)
        try:
            try:
                await site.start()
            except OSError as error:
                cause = (
                    os.strerror(error.errno).lower() if error.errno and error.errno > 0 else "the address is not valid"
                )
                raise InputError(f"cannot listen on port {listener.port}: {cause}") from None
            yield runner.addresses[0][1]
            await site.stop()
            # aiohttp's own shutdown stops reading, which would strand a request whose body is still arriving.
            with suppress(TimeoutError):
                async with asyncio.timeout(REQUEST_SECONDS):
                    while self._in_flight:
                        await asyncio.sleep(0.02)
        finally:
            await runner.cleanup()

    async def _route(self, request: web.BaseRequest) -> web.Response:
        stage = _STAGES.get(request.path)
        if stage is None:
            return await self._status(request)
        started = time.perf_counter()
        self._in_flight += 1
        try:
            answered = await self._review(stage, request)
        except _Refusal as refusal:
            self._metrics.observe(stage, "error", time.perf_counter() - started)
            response = web.Response(status=refusal.status, text=f"{refusal}\n")
            response.force_close()
        else:
            self._metrics.observe(stage, answered.outcome, time.perf_counter() - started, answered.results)
            response = web.Response(body=answered.body, content_type="application/json")
        finally:
            self._in_flight -= 1
        if self.is_draining:
            response.force_close()
        return response

    async def _review(self, stage: Endpoint, request: web.BaseRequest) -> AdmissionResponse:
        """Answer one review. A failure is an HTTP error and no verdict, so the registration's failurePolicy decides."""
        if request.method != "POST":
            raise _Refusal(HTTPStatus.METHOD_NOT_ALLOWED, "send an AdmissionReview by POST")
        body = await _read_body(request)
        try:
            admission = read_review(body)
        except InputError as error:
            raise _Refusal(HTTPStatus.BAD_REQUEST, error.message) from None
        policies = self._policies.current
        try:
            if len(body) <= _INLINE_BYTES and not policies.reads_cluster(str(admission.subject.get("kind"))):
                return answer(stage, admission, policies, None)
            loop = asyncio.get_running_loop()
            async with asyncio.timeout(REQUEST_SECONDS):
                return await loop.run_in_executor(self._threads, answer, stage, admission, policies, self._cluster())
        except TimeoutError:
            raise _Refusal(HTTPStatus.GATEWAY_TIMEOUT, "the policies' look-ups took too long") from None
        except Exception:
            log.exception("a review failed", extra={"fields": {"uid": admission.uid}})
            raise _Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, "the review failed; see the webhook's log") from None

    async def _status(self, request: web.BaseRequest) -> web.Response:
        if request.path == "/metrics":
            metrics = generate_latest(self._metrics.registry)
            return web.Response(body=metrics, headers={"Content-Type": CONTENT_TYPE_LATEST})
        if request.path == "/readyz" and self.is_draining:
            return web.Response(status=HTTPStatus.SERVICE_UNAVAILABLE, text="shutting down\n")
        if request.path in ("/healthz", "/readyz"):
            return web.Response(text="ok\n")
        paths = "/mutate and /validate (over TLS), /healthz, /readyz and /metrics"
        return web.Response(status=HTTPStatus.NOT_FOUND, text=f"the paths are {paths}\n")


class _Refusal(Exception):
    """A request gets an HTTP error. The reason is logged, so it must quote nothing from the request."""

    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status
        log.warning("refused a request: %s", reason, extra={"fields": {"status": status}})


async def _read_body(request: web.BaseRequest) -> bytes:
    pieces: list[bytes] = []
    size = 0
    try:
        async with asyncio.timeout(REQUEST_SECONDS):
            while max(size, request.content_length or 0) <= MAX_BODY_MIB << 20:
                if not (piece := await request.content.readany()):
                    return b"".join(pieces)
                pieces.append(piece)
                size += len(piece)
    except (OSError, web.RequestPayloadError):
        raise _Refusal(HTTPStatus.BAD_REQUEST, "the body did not arrive whole and in time") from None
    raise _Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the body is larger than the limit of {MAX_BODY_MIB} MiB")
