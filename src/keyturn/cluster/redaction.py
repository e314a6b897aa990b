"""Keeping the address of a policy's look-up out of logs and errors.

A policy can build any part of an address from a Secret's value. So wherever this package would put a call's name,
namespace or API version into words, it first asks `is_address_hidden`. A kind is named only once the server has listed
it among those that it serves.

The mark is a context variable, which asyncio copies into each new task. It therefore also covers what a look-up
starts, such as the watch that the controller keeps on the namespace that was read.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IS_LOOKUP = ContextVar("is_lookup", default=False)


@contextmanager
def hiding_addresses() -> Iterator[None]:
    """Treat every call that is made or scheduled within the block as a policy's look-up."""
    token = _IS_LOOKUP.set(True)
    try:
        yield
    finally:
        _IS_LOOKUP.reset(token)


def is_address_hidden() -> bool:
    """Whether the present call is a policy's look-up, whose address must not be shown."""
    return _IS_LOOKUP.get()
