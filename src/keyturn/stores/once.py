"""A cache for work that must happen only once, however many threads ask for it, such as a login or a read."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import Generic, TypeVar

from keyturn.errors import KeyturnError

_K = TypeVar("_K", bound=Hashable)
_V = TypeVar("_V")


class OnceCache(Generic[_K, _V]):
    """Calls `compute` at most once for each key, and keeps the result.

    It remembers failures too: a wrong password that every thread tried would lock the account.
    """

    def __init__(self, compute: Callable[[_K], _V]) -> None:
        self._compute = compute
        self._locks: dict[_K, Lock] = {}
        self._failures: dict[_K, KeyturnError] = {}
        self._results: dict[_K, _V] = {}

    def results(self) -> list[_V]:
        """Return what has been computed so far, without the failures."""
        return list(self._results.values())

    def get(self, key: _K) -> _V:
        """Return the key's result, or raise its KeyturnError. A thread waits while another computes the same key."""
        with self._locks.setdefault(key, Lock()):
            if key in self._failures:
                raise self._failures[key]
            if key not in self._results:
                try:
                    self._results[key] = self._compute(key)
                except KeyturnError as error:
                    self._failures[key] = error
                    raise
            return self._results[key]
