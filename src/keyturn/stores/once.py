"""Work that must happen once, whichever threads ask for it."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import Generic, TypeVar

from keyturn.errors import KeyturnError

_K = TypeVar("_K", bound=Hashable)
_V = TypeVar("_V")


class Once(Generic[_K, _V]):
    """Remembers failures too: a wrong password that every thread tried would lock the account."""

    def __init__(self, make: Callable[[_K], _V]) -> None:
        self._make = make
        self._locks: dict[_K, Lock] = {}
        self._failures: dict[_K, KeyturnError] = {}
        self.made: dict[_K, _V] = {}

    def __call__(self, key: _K) -> _V:
        with self._locks.setdefault(key, Lock()):
            if key in self._failures:
                raise self._failures[key]
            if key not in self.made:
                try:
                    self.made[key] = self._make(key)
                except KeyturnError as error:
                    self._failures[key] = error
                    raise
            return self.made[key]
