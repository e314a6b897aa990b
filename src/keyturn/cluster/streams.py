"""The two calls whose answers come as a stream: a watch, and a command that runs in a container."""

import asyncio
import random
from collections.abc import AsyncIterator, Mapping, Sequence
from http import HTTPStatus
from typing import NamedTuple

import aiohttp
import msgspec

from keyturn.cluster.credentials import Credential
from keyturn.cluster.errors import Denied, Unauthorized, refusal
from keyturn.cluster.transport import CONNECT_SECONDS, JSON, REQUEST_SECONDS, Transport
from keyturn.kube.objects import Object
from keyturn.kube.resources import Permission

# This is more than any Secret holds, and more than Linux allows an environment by default.
_MAX_OUTPUT_BYTES = 8 << 20
# In the exec protocol, the first byte of each message says which of these channels the rest belongs to.
_STDOUT, _STDERR, _STATUS = 1, 2, 3


class ExecOutput(NamedTuple):
    """What a command in a container printed, and how it ended. Any of the texts may hold a value."""

    succeeded: bool
    stdout: bytes
    stderr: bytes
    # The container runtime's report on the command, in JSON.
    status: bytes

    def __repr__(self) -> str:
        return f"ExecOutput(succeeded={self.succeeded})"


async def watch(
    transport: Transport, call: Permission, query: Mapping[str, str], accept: str, period: float
) -> AsyncIterator[tuple[str, Object]]:
    """Yield each event's type and object, until the server ends the watch after one to two times `period` seconds."""
    # The time is random so that watches that began together do not all begin again together.
    seconds = round(period * random.uniform(1, 2))
    url = transport.url(call, {**query, "watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)})
    # A watch that stays silent past its end has lost its connection.
    timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=seconds + period / 3)

    async def begin(credential: Credential) -> aiohttp.ClientResponse:
        options = transport.request_options(credential, {"Accept": accept})
        response = await transport.session.get(url, timeout=timeout, allow_redirects=False, **options)
        transport.on_answer("WATCH", response.status)
        if response.status == HTTPStatus.OK:
            return response
        async with response:
            answer = msgspec.json.decode(await response.read(), type=dict) if response.content_type == JSON else {}
        raise refusal(call, response.status, answer)

    try:
        async with await transport.signed_in(begin) as response:
            # aiohttp's own readline refuses lines as long as an object can be.
            unfinished_line = b""
            async for chunk in response.content.iter_any():
                *lines, unfinished_line = (unfinished_line + chunk).split(b"\n")
                for line in filter(None, lines):
                    event = msgspec.json.decode(line, type=dict)
                    if event["type"] == "ERROR":
                        raise refusal(call, event["object"].get("code", 500), event["object"])
                    yield event["type"], event["object"]
    except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
        raise transport.unreachable(error) from None


async def execute(transport: Transport, call: Permission, container: str, command: Sequence[str]) -> ExecOutput | None:
    """Run a command in a container. Returns None if it could not be started, was cut off, or printed too much."""
    query = [("container", container), ("stdout", "true"), ("stderr", "true"), *(("command", each) for each in command)]
    url = transport.url(call, query)

    async def run(credential: Credential) -> ExecOutput | None:
        options = transport.request_options(credential, {"Accept": "*/*"})
        try:
            async with (
                transport.slots,
                asyncio.timeout(REQUEST_SECONDS),
                transport.session.ws_connect(url, protocols=["v4.channel.k8s.io"], **options) as socket,
            ):
                return await _read_output(socket)
        except aiohttp.WSServerHandshakeError as error:
            if error.status == HTTPStatus.UNAUTHORIZED:
                raise Unauthorized from None
            if error.status == HTTPStatus.FORBIDDEN:
                # The refusal does not say which of the two verbs is missing.
                raise Denied(call._replace(verb="get and create")) from None
            return None
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError):
            return None

    return await transport.signed_in(run)


async def _read_output(socket: aiohttp.ClientWebSocketResponse) -> ExecOutput | None:
    channels = {_STDOUT: bytearray(), _STDERR: bytearray(), _STATUS: bytearray()}
    async for message in socket:
        if message.type is aiohttp.WSMsgType.BINARY and message.data and message.data[0] in channels:
            channels[message.data[0]] += message.data[1:]
        if sum(map(len, channels.values())) > _MAX_OUTPUT_BYTES:
            return None
    stdout, stderr, status = map(bytes, channels.values())
    return ExecOutput(msgspec.json.decode(status, type=dict).get("status") == "Success", stdout, stderr, status)
