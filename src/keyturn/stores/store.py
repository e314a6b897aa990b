"""What every store offers, and how a run reads from one."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple, Protocol, TypeAlias

from keyturn.errors import InputError, KeyturnError, ServiceError
from keyturn.values import Value

CONCURRENCY = 8

FieldType: TypeAlias = Literal["string", "number", "boolean", "null", "object", "list"]


class Address(NamedTuple):
    """One secret in a store. No version means the latest."""

    path: str
    version: str | None = None
    # "1" or "2", as an object's kv-version annotation has it. Stores other than Vault pass over it.
    kv_version: str | None = None

    def __str__(self) -> str:
        return self.path if self.version is None else f"{self.path} (version {self.version})"


@dataclass(frozen=True, slots=True)
class Field:
    """What a key holds. `value` is the text of a number or boolean as stored, and the JSON of an object or list."""

    value: Value
    type: FieldType = "string"


class Secret(Mapping[str, Field]):
    """Every key at one address. Looking a key up may raise KeyturnError.

    `version` is the store's own name for what was read, never derived from a value; None if the store has none.
    """

    def __init__(self, fields: Mapping[str, Field], version: str | None = None) -> None:
        self._fields = fields
        self.version = version

    def __getitem__(self, key: str) -> Field:
        return self._fields[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def as_kv(self, kv_version: str | None) -> "Secret":
        """The same read as it looks under this KV version, for Vault to override."""
        return self


class NotFoundError(InputError):
    """The store answered, and has no such path or version."""


class UnavailableError(ServiceError):
    """The store can serve no path at present."""


class Store(Protocol):
    """A store serves one run."""

    def read(self, address: Address) -> Secret:
        """Called from several threads. Raises NotFoundError only if the store says that there is no such secret."""

    def close(self) -> None:
        """Give up connections and logins. It does not fail."""
        return


def refuse_version(address: Address, store: str) -> None:
    """For a store that has only the latest: serving that instead would be a wrong value."""
    if address.version is not None:
        raise InputError(f"{store} keeps no versions, so it cannot serve {address}")


@contextmanager
def on_demand(open_store: Callable[[], Store]) -> Iterator[Callable[[], Store]]:
    """A function that gives the same store each time, opened at the first call and closed at the end."""
    with ExitStack() as stack:
        yield cache(lambda: stack.enter_context(closing(open_store())))


def read_all(store: Store, addresses: Iterable[Address]) -> dict[Address, Secret | KeyturnError]:
    """Read each address once, so that keys which were rotated together stay together.

    If the store is down, reads that have not begun are given that failure instead of waiting for their own.
    """
    from concurrent.futures import ThreadPoolExecutor

    outages: list[UnavailableError] = []

    def read(address: Address) -> Secret | KeyturnError:
        try:
            return outages[0] if outages else store.read(address)
        except KeyturnError as error:
            if isinstance(error, UnavailableError):
                outages.append(error)
            return error

    distinct = list(dict.fromkeys(addresses))
    pool = ThreadPoolExecutor(CONCURRENCY)
    try:
        return dict(zip(distinct, pool.map(read, distinct), strict=True))
    finally:
        pool.shutdown(cancel_futures=True)
