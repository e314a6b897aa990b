"""Requests to Vault's HTTP API, set up by the variables that its own client reads.

This is urllib3 and not hvac, whose imports and cost per request would take a third of a small run.
"""

import logging
import os
import re
import ssl
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

import msgspec
import urllib3

from keyturn import go
from keyturn.errors import InputError
from keyturn.stores.store import CONCURRENCY, UnavailableError

DEFAULT_ADDRESS = "https://127.0.0.1:8200"
# 412 is a replica that has not caught up yet.
PASSING = (412, 429, 500, 502, 503, 504)
_TIMEOUT = "15"
_RETRIES = "2"
_MAX_RETRIES = 10
_REDIRECTS = 3
_MAX_PAUSE = 2
_HEADER_VALUE = re.compile(r"[!-~]*")

log = logging.getLogger(__name__)


class Answer(NamedTuple):
    status: int
    body: bytes

    def __repr__(self) -> str:
        return f"Answer({self.status})"


class Api:
    def __init__(self, settings: Mapping[str, str]) -> None:
        address = (settings.get("VAULT_AGENT_ADDR") or settings.get("VAULT_ADDR") or DEFAULT_ADDRESS).strip()
        self._origin = _origin(address, "VAULT_ADDR")
        self._base = f"{self._origin}{urlsplit(address).path.rstrip('/')}/v1/"
        self.name = f"Vault at {self._origin}"
        self._headers = {"User-Agent": "keyturn", "X-Vault-Request": "true"}
        if namespace := header_setting(settings, "VAULT_NAMESPACE"):
            self._headers["X-Vault-Namespace"] = namespace
        self._timeout = _seconds(settings.get("VAULT_CLIENT_TIMEOUT", "").strip() or _TIMEOUT)
        retries = settings.get("VAULT_MAX_RETRIES", "").strip() or _RETRIES
        if not re.fullmatch("[0-9]{1,2}", retries) or int(retries) > _MAX_RETRIES:
            raise InputError(f"VAULT_MAX_RETRIES must be a number from 0 to {_MAX_RETRIES}")
        self._retries = int(retries)
        self._pool = _pool(self._origin, settings)

    def call(
        self,
        method: str,
        path: str,
        token: str = "",
        body: Any = None,
        query: str = "",
        *,
        patient: bool = True,
        once: bool = False,
    ) -> Answer:
        """Raises UnavailableError if Vault can serve nothing. Any other answer is the caller's to judge.

        `once` is for a call that makes something each time that it arrives.
        """
        retries = self._retries if patient and not once else 0
        timeout = self._timeout if patient else min(self._timeout, 2)
        data = None if body is None else msgspec.json.encode(body)
        if {".", ".."} & set(steps := path.split("/")):
            raise InputError(f"the Vault path {path} may not have . or .. as a part")
        url = self._base + quote("/".join(filter(None, steps))) + (query and f"?{query}")
        started = time.monotonic()
        for _ in range(_REDIRECTS + 1):
            response = self._send(method, url, token, data, retries, timeout)
            if not (target := response.get_redirect_location()):
                break
            url = urljoin(url, target)
            if not url.startswith(f"{self._origin}/"):
                raise UnavailableError(
                    f"{self.name} redirects to another address, which is not given the credentials; "
                    "set VAULT_ADDR to the active node or its load balancer"
                )
        else:
            raise UnavailableError(f"cannot reach {self.name}: it redirects in a loop")
        log.debug("%s %s: %d in %.0f ms", method, path, response.status, (time.monotonic() - started) * 1000)
        if response.status == 503 and b"sealed" in response.data:
            raise UnavailableError(f"{self.name} is sealed")
        if response.status in PASSING:
            raise UnavailableError(f"{self.name} answered HTTP {response.status} for {path}, in {_tries(retries)}")
        if response.status == 400 and b"HTTP request to an HTTPS server" in response.data:
            raise UnavailableError(f"{self.name} speaks TLS: write https:// in VAULT_ADDR")
        return Answer(response.status, response.data)

    def close(self) -> None:
        self._pool.clear()

    def _send(
        self, method: str, url: str, token: str, body: bytes | None, retries: int, timeout: float
    ) -> urllib3.BaseHTTPResponse:
        # Retry-After is not obeyed, as it could hold a run for any length of time.
        retry = urllib3.Retry(
            retries,
            other=0,
            allowed_methods=None,
            backoff_factor=0.25,
            backoff_max=_MAX_PAUSE,
            status_forcelist=PASSING,
            raise_on_status=False,
            respect_retry_after_header=False,
        )
        headers = self._headers | ({"X-Vault-Token": token} if token else {})
        answer: Future[urllib3.BaseHTTPResponse] = Future()

        def ask() -> None:
            options: dict[str, Any] = {"body": body, "headers": headers, "retries": retry, "timeout": timeout}
            try:
                answer.set_result(self._pool.urlopen(method, url, redirect=False, **options))
            except Exception as error:
                answer.set_exception(error)

        # urllib3's timeout is for each read, so an answer that comes a byte at a time would hold a run for ever.
        threading.Thread(target=ask, daemon=True).start()
        try:
            return answer.result((retries + 1) * (timeout + _MAX_PAUSE))
        except TimeoutError:
            cause = "its answer did not end in time"
        # These errors' own text can quote headers and bodies.
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            reason = getattr(error, "reason", error)
            if isinstance(reason, urllib3.exceptions.SSLError):
                cause = "TLS failed; check VAULT_CACERT, VAULT_TLS_SERVER_NAME and VAULT_CLIENT_CERT"
            elif isinstance(reason, urllib3.exceptions.ProtocolError):
                cause = f"the connection broke before the answer ended, in {_tries(retries)}"
            else:
                cause = f"no connection, or no answer within {self._timeout:g} s, in {_tries(retries)}"
        raise UnavailableError(f"cannot reach {self.name}: {cause}")


def _tries(retries: int) -> str:
    return f"{retries + 1} tries" if retries else "1 try"


def header_setting(settings: Mapping[str, str], name: str) -> str:
    text = settings.get(name, "").strip()
    if not _HEADER_VALUE.fullmatch(text):
        raise InputError(f"{name} holds a space or a character that is not ASCII")
    return text


def _origin(address: str, setting: str) -> str:
    """The address without any user name and password."""
    try:
        parts = urlsplit(address)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    except ValueError:
        pass
    raise InputError(f"{setting} must be a URL such as https://vault.example.com:8200")


def _seconds(text: str) -> float:
    if not (seconds := go.parse_seconds_or_number(text)):
        raise InputError("VAULT_CLIENT_TIMEOUT must be a duration such as 30s")
    return seconds


def _pool(origin: str, settings: Mapping[str, str]) -> urllib3.PoolManager:
    options: dict[str, Any] = {"maxsize": CONCURRENCY}
    if origin.startswith("https:"):
        context = _tls(settings)
        name = settings.get("VAULT_TLS_SERVER_NAME", "").strip() or None
        options |= {"ssl_context": context, "cert_reqs": context.verify_mode, "server_hostname": name}
    if not (proxy := settings.get("VAULT_PROXY_ADDR") or settings.get("VAULT_HTTP_PROXY") or _ambient_proxy(origin)):
        return urllib3.PoolManager(**options)
    proxy = proxy.strip() if "://" in proxy else f"http://{proxy.strip()}"
    proxy_origin, login = _origin(proxy, "the proxy"), urlsplit(proxy).netloc.rpartition("@")[0]
    headers = urllib3.make_headers(proxy_basic_auth=unquote(login) or None)
    return urllib3.ProxyManager(proxy_origin, proxy_headers=headers, **options)


def _ambient_proxy(origin: str) -> str | None:
    parts = urlsplit(origin)
    # Like Go, never for this machine.
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or f"{parts.scheme}_proxy" not in map(str.lower, os.environ):
        return None
    import requests.utils

    # Unlike urllib's, this knows the address ranges that NO_PROXY holds in a cluster.
    return requests.utils.get_environ_proxies(origin).get(parts.scheme)


def _tls(settings: Mapping[str, str]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    skip = settings.get("VAULT_SKIP_VERIFY", "").strip().lower()
    if skip not in ("", "0", "f", "false", "1", "t", "true"):
        raise InputError("VAULT_SKIP_VERIFY must be true or false")
    try:
        if skip in ("1", "t", "true"):
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        elif file := settings.get("VAULT_CACERT"):
            context.load_verify_locations(file)
        elif text := settings.get("VAULT_CACERT_BYTES"):
            context.load_verify_locations(cadata=text)
        elif folder := settings.get("VAULT_CAPATH"):
            # OpenSSL's own capath finds only files that are named by hash. Vault takes any name.
            for entry in os.scandir(folder):
                if entry.is_file():
                    context.load_verify_locations(entry.path)
        else:
            context.load_default_certs()
    except (OSError, TypeError):
        raise InputError("VAULT_CACERT, VAULT_CACERT_BYTES or VAULT_CAPATH gives no readable PEM certificate") from None
    # Go trusts an intermediate that is given as an authority.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if certificate := settings.get("VAULT_CLIENT_CERT"):
        try:
            context.load_cert_chain(certificate, settings.get("VAULT_CLIENT_KEY") or None, password="")
        except OSError:
            raise InputError("VAULT_CLIENT_CERT and VAULT_CLIENT_KEY are not a readable PEM pair") from None
    return context
