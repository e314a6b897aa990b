"""How to reach a context's API server and sign in to it, as kubectl would.

A connection holds settings and credentials, and no sockets. Any number of clients may share one, in any thread.
"""

import os
import ssl
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace
from yarl import URL

from keyturn.cluster.credentials import Credential
from keyturn.cluster.kubeconfig import KubeconfigEntry, KubeContext, find_context
from keyturn.cluster.settings import ClusterSettings, UserSettings, read_file_setting, read_settings
from keyturn.cluster.tls import ClientCertificate, tls_context
from keyturn.cluster.users import impersonation_headers, user_credentials
from keyturn.errors import InputError
from keyturn.go.proxies import environment_proxy, is_loopback

SOCKS_SCHEMES = ("socks5", "socks5h")


class Connection:
    """The address, the proxy, the TLS settings and the credentials of one context."""

    def __init__(self, context: KubeContext) -> None:
        """Check the context's settings, and raise InputError if they cannot be used. No plugin is run yet."""
        self.context, self.namespace = context.name, context.namespace
        self._entry = context.cluster
        self._cluster = read_settings(context.cluster, ClusterSettings)
        self._authority = read_file_setting(context.cluster, "certificate-authority")
        if self._authority and self._cluster.insecure_skip_tls_verify:
            raise self._entry.error("has both a certificate-authority and insecure-skip-tls-verify; keep one")
        url = _server_url(context.cluster, self._cluster)
        self.server = str(url.with_user(None).with_query(None).with_fragment(None)).rstrip("/")
        self.server_name = self._cluster.tls_server_name or None
        self.proxy = _proxy_url(context, self._cluster, self.server)
        user = read_settings(context.user, UserSettings)
        self._headers = impersonation_headers(context.user, user)
        if self._cluster.disable_compression:
            self._headers.append(("Accept-Encoding", "identity"))
        self.credentials = user_credentials(context, _usable_login(user, url, self.proxy), self._cluster)
        # Two are kept, since calls may still be under way with the previous certificate.
        self._tls_contexts = lru_cache(maxsize=2)(self._new_tls_context)

    def headers(self, credential: Credential) -> list[tuple[str, str]]:
        """Return the headers that every call carries, which above all say who makes it."""
        authorization = [("Authorization", credential.authorization)] if credential.authorization else []
        return authorization + self._headers

    def tls(self, credential: Credential) -> ssl.SSLContext:
        """Return the TLS context to use with a credential. It is the same object until the certificate changes."""
        return self._tls_contexts(credential.certificate)

    def _new_tls_context(self, certificate: ClientCertificate | None) -> ssl.SSLContext:
        try:
            return tls_context(self._authority, certificate, verify=not self._cluster.insecure_skip_tls_verify)
        except (ssl.SSLError, ValueError):
            raise self._entry.error("has a certificate-authority that holds no certificate in PEM") from None


def connect(kubeconfig: Path | None, context: str | None) -> Connection:
    """Return the connection of the context that `find_context` chooses. Raises InputError if there is none."""
    found = find_context(kubeconfig, context)
    if found is None:
        raise InputError("no cluster is configured: give --kubeconfig or --context, or set KUBECONFIG")
    return Connection(found)


def _server_url(entry: KubeconfigEntry, cluster: ClusterSettings) -> URL:
    if not cluster.server:
        raise entry.error("has no server")
    if url := _parse_url(cluster.server, ("https", "http")):
        return url
    raise entry.error("has a server that is not a URL such as https://cluster.example.com:6443")


def _proxy_url(context: KubeContext, cluster: ClusterSettings, server: str) -> URL | None:
    """Return the proxy that the cluster's settings name, or else the environment, or None if there is none."""
    text = cluster.proxy_url or environment_proxy(server, os.environ)
    if not text:
        return None
    if url := _parse_url(text, ("http", "https", *SOCKS_SCHEMES)):
        return url
    # The text is not quoted, because it may hold a password.
    setting = f"the proxy-url of context {context.name}" if cluster.proxy_url else f"{URL(server).scheme.upper()}_PROXY"
    raise InputError(f"{setting} must be an http, https or socks5 URL, such as http://proxy.example.com:3128")


def _parse_url(text: str, schemes: tuple[str, ...]) -> URL | None:
    """Return a URL of one of the schemes, or None if `text` is not one. A bare host and port get the first scheme."""
    try:
        url = URL(text.strip() if "://" in text else f"{schemes[0]}://{text.strip()}")
        return url if url.scheme in schemes and url.host and url.port != 0 else None
    except ValueError:
        return None


def _usable_login(user: UserSettings, server: URL, proxy: URL | None) -> UserSettings:
    """Return the settings to sign in with, given how the server is reached."""
    # kubectl sends a user's credential only over TLS. Keyturn also sends it to a server on this machine.
    is_private = server.scheme == "https" or (is_loopback(server.host or "") and not proxy)
    user = user if is_private else UserSettings()
    has_authorization = bool(user.token or user.token_file or user.username or user.exec or user.auth_provider)
    if server.user and not has_authorization:
        return replace(user, username=server.user, password=server.password or "")
    return user
