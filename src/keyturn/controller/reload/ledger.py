"""What the controller must know after a restart, kept in each namespace beside the fingerprint key.

For an object, a copy of its record, which outlives the object. For a workload, the stamp of its last restart, which
outlives an owner's reversal. Neither holds a value, and both mean nothing without that key.
"""

import asyncio
import base64
import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from keyturn.cluster.errors import Conflict, NotFound
from keyturn.controller.framework.manager import SECRETS, Manager
from keyturn.delivery import make_key_secret
from keyturn.history import KEY_FIELD, key_secret
from keyturn.kube.live_object import LiveObject
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.values import Value

# Entries that change together go in one call.
_BATCH_SECONDS = 0.2
# A Secret holds 1 MiB, and etcd 1.5 MiB with the names and their managedFields.
_MAX_BYTES = 900_000
_MAX_NAME = 253

log = logging.getLogger(__name__)


@dataclass(repr=False)
class Book:
    """One namespace's."""

    fingerprint_key: Value
    uid: str
    version: str
    entries: dict[str, str]
    unsaved: set[str] = field(default_factory=set)
    # The size of each entry that the Secret holds.
    saved: dict[str, int] = field(default_factory=dict)
    is_full: bool = False


class Ledger:
    def __init__(self, manager: Manager, on_loss: Callable[[str], None], *, watches_secrets: bool) -> None:
        """`on_loss` is told a namespace whose key is gone, so that its records are to be made anew."""
        self._client = manager.client
        self._on_loss = on_loss
        self._books: dict[str, Book] = {}
        # Those whose key is gone. They tell what has changed or is owed, until the new book does.
        self._former: dict[str, Book] = {}
        self._opening: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._saves = manager.reconciler("ledger", self._save)
        self._secrets = manager.cache(SECRETS) if watches_secrets else None
        if self._secrets:
            manager.on_change(self._secrets, self._on_secret)

    async def open(self, namespace: str) -> Book:
        async with self._opening[namespace]:
            if namespace not in self._books:
                holder = await self._read(namespace) or await make_key_secret(self._client, namespace)
                data = dict(holder.contents.data)
                key = data.pop(KEY_FIELD)
                entries = {name: value.reveal().decode(errors="replace") for name, value in data.items()}
                sizes = {name: _size(name, text) for name, text in entries.items()}
                self._books[namespace] = Book(key, holder.uid, str(holder.version), entries, saved=sizes)
            return self._books[namespace]

    def get(self, ref: Ref) -> str:
        book = self._books.get(ref.namespace)
        return book.entries.get(_name(ref), "") if book else ""

    def former(self, ref: Ref) -> tuple[Value, str] | None:
        """The lost key and the entry that was made with it, if there is no entry since."""
        book = self._former.get(ref.namespace)
        text = book.entries.get(_name(ref)) if book and not self.get(ref) else None
        return (book.fingerprint_key, text) if book and text else None

    def put(self, ref: Ref, text: str) -> None:
        if book := self._books.get(ref.namespace):
            book.entries[_name(ref)] = text
            book.unsaved.add(_name(ref))
            self._saves.add(ref.namespace, _BATCH_SECONDS)

    def keep_only(self, in_use: Callable[[str], Collection[Ref]]) -> None:
        for namespace, book in list(self._former.items()):
            wanted = set(map(_name, in_use(namespace)))
            book.entries = {name: text for name, text in book.entries.items() if name in wanted}
            if not book.entries:
                del self._former[namespace]
        for namespace, book in self._books.items():
            for name in book.entries.keys() - map(_name, in_use(namespace)):
                del book.entries[name]
                book.unsaved.add(name)
                self._saves.add(namespace, _BATCH_SECONDS)

    def _on_secret(self, ref: Ref, _old: Object | None, _new: Object | None) -> None:
        if ref == key_secret(ref.namespace) and ref.namespace in self._books:
            self._saves.add(ref.namespace, _BATCH_SECONDS)

    async def _save(self, namespace: str) -> None:
        if not (book := self._books.get(namespace)):
            return
        ref = key_secret(namespace)
        cached = self._secrets.get(namespace, ref.name) if self._secrets else None
        is_as_left = not self._secrets or (cached and cached["metadata"]["resourceVersion"] == book.version)
        if not is_as_left and not await self._still_holds(namespace, book):
            return
        names, book.unsaved = book.unsaved, set()
        if not names:
            return
        data, sizes = self._fitting(namespace, book, names)
        try:
            patch = {"metadata": {"uid": book.uid}, "data": data}
            answer = await self._client.patch(ref, patch, FieldManager.TRACKER, metadata_only=True)
        except Exception as error:
            book.unsaved |= names
            # Another Secret of that name is refused as an edit of the uid.
            if isinstance(error, Conflict | NotFound) or not self._secrets:
                await self._still_holds(namespace, book)
            raise
        book.version, book.saved = answer["metadata"]["resourceVersion"], sizes

    def _fitting(self, namespace: str, book: Book, names: set[str]) -> tuple[Object, dict[str, int]]:
        """The patch, and the sizes after it. An entry with no room is removed, as an outdated one would mislead."""
        sizes = {name: size for name, size in book.saved.items() if name not in names}
        room, data = _MAX_BYTES - sum(sizes.values()), dict.fromkeys(names)
        for name in sorted(names & book.entries.keys()):
            text = book.entries[name]
            if (size := _size(name, text)) <= room:
                room, sizes[name], data[name] = room - size, size, base64.b64encode(text.encode()).decode()
            elif not book.is_full:
                book.is_full = True
                message = "%s is full: a further object's change is missed if it is replaced while no controller runs"
                log.warning(message, key_secret(namespace).qualified)
        return data, sizes

    async def _still_holds(self, namespace: str, book: Book) -> bool:
        holder = await self._read(namespace)
        if holder and holder.contents.data[KEY_FIELD] == book.fingerprint_key:
            book.uid, book.version = holder.uid, str(holder.version)
            book.unsaved |= book.saved.keys() - holder.contents.data.keys()
            return True
        self._former[namespace] = self._books.pop(namespace)
        self._on_loss(namespace)
        return False

    async def _read(self, namespace: str) -> LiveObject | None:
        ref = key_secret(namespace)
        body = await self._client.get(ref)
        return holder if body and (holder := LiveObject(ref, body)).contents.data.get(KEY_FIELD) else None


def _name(ref: Ref) -> str:
    name = f"{ref.kind.lower()}.{ref.name}"
    return name if len(name) <= _MAX_NAME else f"{name[:200]}_{hashlib.sha256(name.encode()).hexdigest()[:32]}"


def _size(name: str, text: str) -> int:
    return 2 * len(name) + len(text)
