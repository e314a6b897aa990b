"""HTTP requests to the API server: building the URL, retrying within bounds, and turning failures into errors.

Only this package uses it. Everything else goes through the methods of `Client`.
"""

import asyncio
import logging
import os
import ssl
import time
from collections.abc import Callable, Mapping
from functools import lru_cache
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
from yarl import URL

from keyturn.backoff import Backoff
from keyturn.cluster.clock import ServerClock
from keyturn.cluster.connection import Connection
from keyturn.cluster.errors import BudgetExhausted, refusal
from keyturn.errors import ServiceError
from keyturn.kube.objects import Object
from keyturn.kube.resources import Permission
from keyturn.manifests.scalars import escape_unprintable

CONNECTIONS = 32
REQUEST_SECONDS = 30
JSON = "application/json"
# With these in `Accept`, the server leaves out everything but `metadata`.
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
# As client-go does, wait out ten answers of "too many requests". Other failures get fewer tries.
_THROTTLED_TRIES = 10
_TRIES = 4
_BACKOFF = Backoff(first=0.2, longest=10)
_METHODS = {"get": "GET", "list": "GET", "create": "POST", "update": "PUT", "patch": "PATCH", "delete": "DELETE"}

log = logging.getLogger(__name__)


@lru_cache(maxsize=256)
def _quoted(step: str) -> str:
    return quote(step, safe="")


@lru_cache(maxsize=256)
def _query_text(query: tuple[tuple[str, str], ...]) -> str:
    return f"?{urlencode(query)}" if query else ""


def _encode(body: Object) -> bytes:
    """The server reads an apply as YAML, which would fold some characters to a space and refuse others."""
    data = msgspec.json.encode(body)
    if data.isascii() and b"\x7f" not in data:
        return data
    return escape_unprintable(data.decode()).encode()


class Transport:
    """The connection pool for one API server. Call `open` before the first request, and `close` after the last."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.clock = ServerClock()
        # Held here and not in the pool, so that waiting for a turn does not count against a request's time.
        self.slots = asyncio.Semaphore(CONNECTIONS)
        # Asked at the last moment before each write. A leader that was frozen past its lease must not wake and act.
        self.may_write: Callable[[], bool] = lambda: True
        # Told the method and status of each call that is answered.
        self.on_answer: Callable[[str, int], None] = lambda _method, _status: None

    async def open(self) -> None:
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self.connection.tls(), limit=0),
            timeout=aiohttp.ClientTimeout(total=REQUEST_SECONDS, sock_connect=10),
            headers={"User-Agent": "keyturn", "Accept": "application/json"},
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        await self.session.close()

    def url(self, call: Permission, query: Any = None) -> URL:
        resource, _, subresource = call.resource.partition("/")
        steps = ["apis", call.group, call.version] if call.group else ["api", call.version]
        steps += ["namespaces", call.namespace] if call.namespace else []
        steps += [resource, call.name, subresource]
        path = "/".join(map(_quoted, filter(None, steps)))
        return URL(
            f"{self.connection.server}/{path}"
            + _query_text(tuple(query.items() if isinstance(query, Mapping) else query or ())),
            encoded=True,
        )

    def route(self) -> dict[str, Any]:
        return {"proxy": self.connection.proxy, "server_hostname": self.connection.server_name}

    async def request(
        self,
        call: Permission,
        query: Mapping[str, str] | None = None,
        body: Object | None = None,
        content_type: str = JSON,
        accept: str = JSON,
    ) -> Object:
        """Every write that Keyturn makes is idempotent or pins a version, so any call may be tried again."""
        url = self.url(call, query)
        data = None if body is None else _encode(body)
        failures = throttled = 0
        while True:
            pause = _BACKOFF.pause(failures + 1)
            try:
                status, headers, answer = await self._send(_METHODS[call.verb], url, data, content_type, accept)
            except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
                # A server that keeps us waiting has had its time; one that is down may be restarting.
                failures += 2 if isinstance(error, TimeoutError) else 1
                if failures >= _TRIES or isinstance(error, aiohttp.ClientSSLError):
                    raise self.unreachable(error) from None
            else:
                if status < HTTPStatus.MULTIPLE_CHOICES:
                    return answer
                refused = refusal(call, status, answer)
                if status == HTTPStatus.TOO_MANY_REQUESTS and not isinstance(refused, BudgetExhausted):
                    throttled += 1
                    pause = 1
                elif status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                    failures += 1
                else:
                    raise refused
                if failures >= _TRIES or throttled > _THROTTLED_TRIES:
                    raise refused
                if headers.get("Retry-After", "").isdecimal():
                    pause = min(int(headers["Retry-After"]), _BACKOFF.longest)
            await asyncio.sleep(pause)

    async def _send(
        self, method: str, url: URL, data: bytes | None, content_type: str, accept: str
    ) -> tuple[int, Mapping[str, str], Object]:
        async with self.slots:
            if method != "GET" and not self.may_write():
                raise ServiceError("this controller no longer holds the lease")
            started = time.monotonic()
            headers = [*self.connection.headers(), ("Content-Type", content_type), ("Accept", accept)]
            async with self.session.request(
                method, url, data=data, headers=headers, allow_redirects=False, **self.route()
            ) as response:
                content = await response.read()
        self.clock.observe(response.headers.get("Date"))
        self.on_answer(method, response.status)
        log.debug("%s %s: %d in %.0f ms", method, url.path, response.status, (time.monotonic() - started) * 1000)
        # A proxy's error page, or the server's own for 429, is plain text.
        has_object = response.status < HTTPStatus.MULTIPLE_CHOICES or response.content_type == JSON
        return response.status, response.headers, msgspec.json.decode(content, type=dict) if has_object else {}

    def unreachable(self, error: Exception) -> ServiceError:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            rejected = error.certificate_error
            cause = rejected.verify_message if isinstance(rejected, ssl.SSLCertVerificationError) else "bad certificate"
        elif isinstance(error, aiohttp.ClientSSLError):
            cause = "the TLS handshake failed"
        elif isinstance(error, aiohttp.ClientConnectorDNSError):
            cause = "its name does not resolve"
        elif isinstance(error, TimeoutError):
            cause = "no answer in time"
        elif isinstance(error, OSError) and error.errno:
            cause = os.strerror(error.errno).lower()
        else:
            cause = "the answer was cut short or is not JSON"
        return ServiceError(f"cannot reach the API server at {URL(self.connection.server).with_user(None)}: {cause}")
