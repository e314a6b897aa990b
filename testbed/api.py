"""A small JSON client for the testbed's API server and Vault, independent of the code under test."""

import ssl
from collections.abc import Mapping
from json import dumps, loads
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener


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
        self._opener = build_opener(ProxyHandler({}), HTTPSHandler(context=context))

    def request(self, method: str, path: str, json: Any = None, headers: Mapping[str, str] | None = None) -> Any:
        """The decoded answer (None if it is not JSON). Raises ApiError on an error status."""
        content, is_json = self._send(method, path, json, headers)
        return loads(content) if content and is_json else None

    def text(self, path: str) -> str:
        """The answer to a GET that is plain text, such as a Pod's log."""
        return self._send("GET", path, None, None)[0].decode()

    def _send(self, method: str, path: str, json: Any, headers: Mapping[str, str] | None) -> tuple[bytes, bool]:
        body = None if json is None else dumps(json).encode()
        request = Request(self._address + path, body, {**self._headers, **(headers or {})}, method=method)
        try:
            with self._opener.open(request, timeout=60) as response:
                return response.read(), response.headers.get_content_subtype() == "json"
        except HTTPError as error:
            with error:
                detail = error.read().decode(errors="replace")
            raise ApiError(error.code, f"{method} {path}: {error.code} {detail}") from None
