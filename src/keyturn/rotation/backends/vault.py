"""What the backends that talk to Vault share: a way to make its blocking calls from a rotation's event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from keyturn.rotation.backends.protocol import Backend
from keyturn.stores.store import Store
from keyturn.stores.vault.place import Place, opened

_T = TypeVar("_T")


class VaultBackend(Backend):
    """A backend in Vault. `open_store` is called anew for each piece of work, as a rotation can outlast a login."""

    def __init__(self, open_store: Callable[[], Store]) -> None:
        self._open_store = open_store

    async def _in_vault(self, path: str, work: Callable[[Place], _T]) -> _T:
        """Run `work` in a thread, on the Vault that serves `path`."""

        def call() -> _T:
            with opened(self._open_store, path) as place:
                return work(place)

        return await asyncio.to_thread(call)
