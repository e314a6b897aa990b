"""One watch request: the changes to a collection after a version, as they happen."""

import random
from collections.abc import AsyncIterator, Mapping
from http import HTTPStatus

import aiohttp
import msgspec

from keyturn.cluster.client import Client
from keyturn.cluster.errors import refusal
from keyturn.kube.objects import Object
from keyturn.kube.resources import Permission


async def watch(
    client: Client, call: Permission, query: Mapping[str, str], accept: str
) -> AsyncIterator[tuple[str, Object]]:
    """Each event's type and object, until the server ends the watch. An expired version is an ApiError of 410."""
    seconds = round(client.timings.watch * random.uniform(1, 2))
    url = client.transport.url(
        call, {**query, "watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
    )
    try:
        async with client.transport.session.get(
            url,
            headers=[*client.connection.headers(), ("Accept", accept)],
            # A watch that stays silent past its end has lost its connection.
            timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=seconds + client.timings.watch / 3),
            allow_redirects=False,
            **client.transport.route(),
        ) as response:
            client.transport.on_answer("WATCH", response.status)
            if response.status != HTTPStatus.OK:
                is_json = response.content_type == "application/json"
                raise refusal(call, response.status, msgspec.json.decode(await response.read()) if is_json else {})
            # aiohttp's own readline refuses lines as long as an object can be.
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in filter(None, lines):
                    event = msgspec.json.decode(line, type=dict)
                    if event["type"] == "ERROR":
                        raise refusal(call, event["object"].get("code", 500), event["object"])
                    yield event["type"], event["object"]
    except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
        raise client.transport.unreachable(error) from None
