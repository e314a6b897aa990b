"""TLS towards the API server: which authority to trust, and which client certificate to present."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ClientCertificate:
    """A certificate chain and its private key, in PEM. Making one raises OSError unless the two are a usable pair."""

    chain: bytes = field(repr=False)
    key: bytes = field(repr=False)

    def __post_init__(self) -> None:
        self.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))

    def load_into(self, context: ssl.SSLContext) -> None:
        """Make `context` present this certificate. The key is never written to a disk."""
        with _as_path(self.chain) as chain, _as_path(self.key) as key:
            # Without a password, OpenSSL would ask for one on the terminal if the key is encrypted.
            context.load_cert_chain(chain, key, password=b"")


def tls_context(authority: bytes, certificate: ClientCertificate | None, *, verify: bool) -> ssl.SSLContext:
    """Return a context that trusts only `authority`, or the system's authorities if that is empty.

    Raises SSLError or ValueError if `authority` holds no certificate.
    """
    # OpenSSL skips the comments around a certificate, but Python refuses those that are not ASCII.
    context = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") if authority else None)
    # Python 3.13 demands extensions that Go does not, and that many clusters' authorities lack.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # As in Go, a trusted certificate need not be a root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if certificate:
        certificate.load_into(context)
    return context


@contextmanager
def _as_path(content: bytes) -> Iterator[str]:
    """Yield the path of a pipe that holds `content`, because Python's `ssl` takes a key only by its path."""
    reading, writing = os.pipe()
    try:
        try:
            # A pipe holds 64 KiB, which is dozens of certificates. Writing more must fail and not wait for ever.
            os.set_blocking(writing, False)
            if os.write(writing, content) < len(content):
                raise OSError("the certificate or key is too large")
        finally:
            os.close(writing)
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)
