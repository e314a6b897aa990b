"""The server's certificate, which can be replaced while the server runs."""

import ssl
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from keyturn.errors import InputError, Location
from keyturn.manifests.files import read_text


@dataclass(frozen=True)
class TlsFiles:
    """The PEM files for TLS."""

    certificate: Path
    key: Path
    # If given, a caller must show a certificate that this authority signed.
    client_authority: Path | None = None

    def paths(self) -> list[Path]:
        """Return the files that were given."""
        return [path for path in (self.certificate, self.key, self.client_authority) if path]

    def load(self) -> ssl.SSLContext:
        """Return a server context from the files. Raises InputError that names the file at fault."""
        # OpenSSL does not say which file it could not open.
        for path in self.paths():
            read_text(path)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            # An empty password keeps OpenSSL from asking the terminal for one.
            context.load_cert_chain(self.certificate, self.key, password=b"")
        except OSError as error:
            mismatch = getattr(error, "reason", None) in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED")
            problem = (
                "does not belong to the key" if mismatch else "is not a whole PEM certificate with an unencrypted key"
            )
            raise InputError(f"{problem} in {self.key}", Location(str(self.certificate))) from None
        if self.client_authority:
            context.verify_mode = ssl.CERT_REQUIRED
            try:
                context.load_verify_locations(self.client_authority)
            except OSError:
                raise InputError("is not a PEM certificate", Location(str(self.client_authority))) from None
        return context


def reloading_context(current: Callable[[], ssl.SSLContext]) -> ssl.SSLContext:
    """Return a context for the listener, which hands each new connection to the newest context.

    Loading into the context in use would not do, as a certificate with the wrong key would break it.
    """
    listening = current()

    # OpenSSL calls this whether or not the client names a host.
    def hand_over(connection: ssl.SSLObject | ssl.SSLSocket, _host: str | None, _context: object) -> None:
        connection.context = current()

    listening.sni_callback = hand_over
    return listening
