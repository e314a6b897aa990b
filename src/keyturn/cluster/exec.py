"""Reading a file inside a running container, with `cat` and the exec protocol."""

import asyncio
from enum import Enum
from http import HTTPStatus

import aiohttp
import msgspec

from keyturn.cluster.client import Client
from keyturn.cluster.errors import Denied
from keyturn.cluster.transport import REQUEST_SECONDS
from keyturn.kube.resources import POD, Permission
from keyturn.values import Value

# More than any Secret, and than Linux allows an environment by default.
_MAX_BYTES = 8 << 20
_STDOUT, _STDERR, _STATUS = 1, 2, 3


class ReadFailure(Enum):
    ABSENT = "there is no such file"
    NO_CAT = "the image has no cat"
    FAILED = "it could not be read"


def exec_permission(namespace: str, pod: str = "") -> Permission:
    """A WebSocket opens with GET. From Kubernetes 1.35 it needs `create` as well."""
    return POD.permission("get", namespace, pod, "exec")


async def read_file(client: Client, namespace: str, pod: str, container: str, path: str) -> Value | ReadFailure:
    call = exec_permission(namespace, pod)
    query = [("container", container), ("stdout", "true"), ("stderr", "true"), ("command", "cat"), ("command", path)]
    channels = {_STDOUT: bytearray(), _STDERR: bytearray(), _STATUS: bytearray()}
    try:
        async with (
            client.transport.slots,
            asyncio.timeout(REQUEST_SECONDS),
            client.transport.session.ws_connect(
                client.transport.url(call, query),
                protocols=["v4.channel.k8s.io"],
                headers=[*client.connection.headers(), ("Accept", "*/*")],
                **client.transport.route(),
            ) as socket,
        ):
            async for message in socket:
                if message.type is aiohttp.WSMsgType.BINARY and message.data and message.data[0] in channels:
                    channels[message.data[0]] += message.data[1:]
                if sum(map(len, channels.values())) > _MAX_BYTES:
                    return ReadFailure.FAILED
        succeeded = msgspec.json.decode(channels[_STATUS], type=dict).get("status") == "Success"
    except aiohttp.WSServerHandshakeError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            raise Denied(call._replace(verb="get and create")) from None
        return ReadFailure.FAILED
    except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError):
        return ReadFailure.FAILED
    if succeeded:
        return Value(bytes(channels[_STDOUT]))
    if any(b"executable file" in text for text in channels.values()):
        return ReadFailure.NO_CAT
    return ReadFailure.ABSENT if b"No such file" in channels[_STDERR] else ReadFailure.FAILED
