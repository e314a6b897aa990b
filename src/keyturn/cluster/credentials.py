"""The credential that is sent with each call, and its renewal.

A credential is fetched once and used until it expires or the server rejects it. Fetching can take minutes, as when a
plugin waits for a login in a browser, so it runs in a thread, and all calls that need a credential meanwhile wait for
that one fetch.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TypeAlias

from keyturn.cluster.tls import ClientCertificate


@dataclass(frozen=True)
class Credential:
    """What proves a user's identity. Two credentials are equal if the server cannot tell them apart."""

    # The text of the Authorization header, if one is to be sent.
    authorization: str = field(default="", repr=False)
    certificate: ClientCertificate | None = None
    # When to fetch the credential again, in seconds since 1970.
    expires: float = field(default=math.inf, compare=False)


# A source may block. It is given the credential that it returned last, if any, and raises KeyturnError if it fails.
CredentialSource: TypeAlias = Callable[[Credential | None], Credential]


class CredentialCache:
    """Holds one user's present credential. Several threads and event loops may share it."""

    def __init__(self, source: CredentialSource) -> None:
        self._source = source
        self._lock = threading.Lock()
        self._held: Credential | None = None
        self._fetching: Future[Credential] | None = None

    async def get(self, rejected: Credential | None = None) -> Credential:
        """Return the present credential, or fetch one if that has expired or is the one that the server `rejected`.

        If the fetch fails, all who waited for it get its error, and the next call fetches again.
        """
        with self._lock:
            if self._fetching is None:
                if self._held and self._held is not rejected and time.time() < self._held.expires:
                    return self._held
                self._fetching = Future()
                # A running future cannot be cancelled, so a caller that gives up does not fail the others.
                self._fetching.set_running_or_notify_cancel()
                # As a daemon, a thread that waits for a login does not keep an interrupted command alive.
                threading.Thread(target=self._fetch, args=(self._fetching,), daemon=True).start()
            fetching = self._fetching
        return await asyncio.wrap_future(fetching)

    def _fetch(self, outcome: Future[Credential]) -> None:
        try:
            credential = self._source(self._held)
        except Exception as error:
            with self._lock:
                self._fetching = None
            outcome.set_exception(error)
        else:
            with self._lock:
                self._held, self._fetching = credential, None
            outcome.set_result(credential)


def bearer(token: str) -> str:
    """Return the Authorization header for a token. Raises ValueError if the token is not one line of ASCII text."""
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise ValueError("not a token")
    return f"Bearer {token}"
