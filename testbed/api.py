"""A small JSON client for the testbed's API server and Vault, independent of the code under test."""

import ssl
from collections.abc import Mapping
from json import dumps, loads
from pathlib import Path
from typing import Any

import urllib3


class ApiError(OSError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api:
    def __init__(self, address: str, token: str, ca_file: Path | None = None) -> None:
        self._address = address
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if ca_file:
            context.load_verify_locations(ca_file)
        # Tests poll a great deal, and a TLS handshake for each call would take a good share of the machine.
        self._pool = urllib3.PoolManager(maxsize=32, ssl_context=context, retries=False, timeout=60)

    def request(self, method: str, path: str, json: Any = None, headers: Mapping[str, str] | None = None) -> Any:
        """The decoded answer (None if it is not JSON). Raises ApiError on an error status."""
        content, is_json = self._send(method, path, json, headers)
        return loads(content) if content and is_json else None

    def text(self, path: str) -> str:
        """The answer to a GET that is plain text, such as a Pod's log."""
        return self._send("GET", path, None, None)[0].decode()

    def _send(self, method: str, path: str, json: Any, headers: Mapping[str, str] | None) -> tuple[bytes, bool]:
        body = None if json is None else dumps(json).encode()
        all_headers = {**self._headers, **(headers or {})}
        try:
            response = self._pool.request(method, self._address + path, body, headers=all_headers)
        except urllib3.exceptions.HTTPError as error:
            raise ConnectionError(f"{method} {path}: {error}") from None
        if response.status >= 400:
            answer = response.data.decode(errors="replace")
            raise ApiError(response.status, f"{method} {path}: {response.status} {answer}")
        return response.data, "json" in response.headers.get("Content-Type", "")
