"""Connections through a SOCKS5 proxy, such as `ssh -D`, which aiohttp cannot make by itself.

python-socks speaks the protocol. Its ready-made connector, aiohttp-socks, would ignore `tls-server-name`.
"""

import asyncio
import ssl
from functools import partial

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.tracing import Trace
from python_socks import ProxyError, ProxyType
from python_socks.async_.asyncio import Proxy
from yarl import URL

_DEFAULT_PORT = 1080


class SocksConnector(aiohttp.BaseConnector):
    """A connection pool that opens each connection through the proxy, and fails with aiohttp's own errors."""

    def __init__(self, proxy: URL) -> None:
        super().__init__(limit=0)
        port = proxy.port or _DEFAULT_PORT
        # As in Go, the proxy resolves the server's name, which is often known only on its side.
        self._proxy = Proxy(ProxyType.SOCKS5, proxy.raw_host or "", port, proxy.user, proxy.password, rdns=True)

    async def _create_connection(
        self, req: aiohttp.ClientRequest, traces: list[Trace], timeout: aiohttp.ClientTimeout
    ) -> ResponseHandler:
        """Open one connection. This is the method that aiohttp has its connectors override."""
        loop = asyncio.get_running_loop()
        tls = req.ssl if req.is_ssl() and isinstance(req.ssl, ssl.SSLContext) else None
        server_name = (req.server_hostname or req.host) if tls else None
        try:
            async with asyncio.timeout(timeout.sock_connect):
                tunnel = await self._proxy.connect(req.host, req.port or 0)
                _, handler = await loop.create_connection(
                    partial(ResponseHandler, loop), sock=tunnel, ssl=tls, server_hostname=server_name
                )
        except ProxyError:
            raise aiohttp.ClientHttpProxyError(req.request_info, ()) from None
        except ssl.SSLCertVerificationError as error:
            raise aiohttp.ClientConnectorCertificateError(req.connection_key, error) from None
        except ssl.SSLError as error:
            raise aiohttp.ClientConnectorSSLError(req.connection_key, error) from None
        except TimeoutError:
            # This is an OSError too, but is retried less often than the others.
            raise
        except OSError as error:
            raise aiohttp.ClientConnectorError(req.connection_key, error) from None
        return handler
