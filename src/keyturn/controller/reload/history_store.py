"""The controller's side of the state Secrets, which `history.state` describes: a copy in memory, saved in batches.

No entry holds a value, and the entries mean nothing without the fingerprint key beside them.
"""

import asyncio
import base64
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import msgspec

from keyturn.cluster.errors import Conflict, NotFound
from keyturn.controller.framework import SECRETS, Manager
from keyturn.delivery import ensure_state_secret
from keyturn.history import FINGERPRINT_KEY, NamespaceState, entry_name, pods_entry_name, state_ref
from keyturn.kube.live_object import LiveObject
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.values import Value

# Entries that change together go in one call.
_BATCH_SECONDS = 0.2
# A Secret holds 1 MiB, and etcd 1.5 MiB with the names and their managedFields.
_MAX_BYTES = 900_000

log = logging.getLogger(__name__)


@dataclass(repr=False)
class _Copy:
    """One state Secret, as it is to be."""

    fingerprint_key: Value
    uid: str
    version: str
    entries: dict[str, str]
    unsaved: set[str] = field(default_factory=set)
    # The size of each entry that the Secret holds.
    saved: dict[str, int] = field(default_factory=dict)
    is_full: bool = False


class HistoryStore:
    """Reads and writes the entries of each namespace. `on_loss` is told of a namespace whose key has been deleted."""

    def __init__(self, manager: Manager, on_loss: Callable[[str], None], *, watches_secrets: bool) -> None:
        self._client = manager.client
        self._on_loss = on_loss
        self._copies: dict[str, _Copy] = {}
        # The copies whose key is gone. They still tell what has changed or is pending, until the new entries do.
        self._former: dict[str, _Copy] = {}
        self._opening: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._saves = manager.reconciler("ledger", self._save)
        self._secrets = manager.cache(SECRETS) if watches_secrets else None
        if self._secrets:
            manager.on_change(self._secrets, self._on_secret)

    async def open(self, namespace: str) -> Value:
        """Load a namespace's entries, or create its state Secret. Return the fingerprint key."""
        async with self._opening[namespace]:
            if namespace not in self._copies:
                secret = await self._read(namespace) or await ensure_state_secret(self._client, namespace)
                entries = dict(NamespaceState.of(secret).entries)
                sizes = {name: _size(name, text) for name, text in entries.items()}
                key = secret.contents.data[FINGERPRINT_KEY]
                self._copies[namespace] = _Copy(key, secret.uid, str(secret.version), entries, saved=sizes)
            return self._copies[namespace].fingerprint_key

    def get(self, ref: Ref) -> str:
        """Return an object's record or a workload's last stamp, or nothing."""
        copy = self._copies.get(ref.namespace)
        return copy.entries.get(entry_name(ref), "") if copy else ""

    def state_for(self, workload: Ref, records: Mapping[Ref, str]) -> NamespaceState:
        """Return the state with which to plan for one workload, given the records of its objects."""
        if not (copy := self._copies.get(workload.namespace)):
            return NamespaceState()
        own = {name: copy.entries.get(name, "") for name in (entry_name(workload), pods_entry_name(workload))}
        return NamespaceState(copy.fingerprint_key, own | {entry_name(ref): text for ref, text in records.items()})

    def former(self, ref: Ref) -> tuple[Value, str] | None:
        """Return the lost key and the entry that was made with it, if no entry has been made since."""
        copy = self._former.get(ref.namespace)
        text = copy.entries.get(entry_name(ref)) if copy and not self.get(ref) else None
        return (copy.fingerprint_key, text) if copy and text else None

    def put(self, ref: Ref, text: str) -> None:
        """Set an object's record or a workload's last stamp. It is saved a moment later."""
        self._set(ref.namespace, entry_name(ref), text)

    def put_pod_stamps(self, workload: Ref, stamps: Mapping[str, str]) -> bool:
        """Set the stamps of a workload's Pods. Return whether that changes anything."""
        text = msgspec.json.encode(stamps, order="deterministic").decode() if stamps else ""
        return self._set(workload.namespace, pods_entry_name(workload), text)

    def keep_only(self, in_use: Mapping[str, Collection[Ref]]) -> None:
        """Remove the entries of all but these objects and workloads, which are given by namespace."""

        def unused(namespace: str, copy: _Copy) -> set[str]:
            refs = in_use.get(namespace, ())
            return copy.entries.keys() - {*map(entry_name, refs), *map(pods_entry_name, refs)}

        for namespace, copy in list(self._former.items()):
            for name in unused(namespace, copy):
                del copy.entries[name]
            if not copy.entries:
                del self._former[namespace]
        for namespace, copy in self._copies.items():
            for name in unused(namespace, copy):
                self._set(namespace, name, "")

    def _set(self, namespace: str, name: str, text: str) -> bool:
        if not (copy := self._copies.get(namespace)) or copy.entries.get(name, "") == text:
            return False
        if text:
            copy.entries[name] = text
        else:
            del copy.entries[name]
        copy.unsaved.add(name)
        self._saves.add(namespace, _BATCH_SECONDS)
        return True

    def _on_secret(self, ref: Ref, _old: Object | None, _new: Object | None) -> None:
        if ref == state_ref(ref.namespace) and ref.namespace in self._copies:
            self._saves.add(ref.namespace, _BATCH_SECONDS)

    async def _save(self, namespace: str) -> None:
        if not (copy := self._copies.get(namespace)):
            return
        ref = state_ref(namespace)
        cached = self._secrets.get(namespace, ref.name) if self._secrets else None
        is_as_left = not self._secrets or (cached and cached["metadata"]["resourceVersion"] == copy.version)
        if not is_as_left and not await self._still_holds(namespace, copy):
            return
        names, copy.unsaved = copy.unsaved, set()
        if not names:
            return
        data, sizes = self._fitting(namespace, copy, names)
        try:
            patch = {"metadata": {"uid": copy.uid}, "data": data}
            answer = await self._client.patch(ref, patch, FieldManager.TRACKER, metadata_only=True)
        except Exception as error:
            copy.unsaved |= names
            # Another Secret of that name is refused as an edit of the uid.
            if isinstance(error, Conflict | NotFound) or not self._secrets:
                await self._still_holds(namespace, copy)
            raise
        copy.version, copy.saved = answer["metadata"]["resourceVersion"], sizes

    def _fitting(self, namespace: str, copy: _Copy, names: set[str]) -> tuple[Object, dict[str, int]]:
        """The patch, and the sizes after it. An entry with no room is removed, as an outdated one would mislead."""
        sizes = {name: size for name, size in copy.saved.items() if name not in names}
        room, data = _MAX_BYTES - sum(sizes.values()), dict.fromkeys(names)
        for name in sorted(names & copy.entries.keys()):
            text = copy.entries[name]
            if (size := _size(name, text)) <= room:
                room, sizes[name], data[name] = room - size, size, base64.b64encode(text.encode()).decode()
            elif not copy.is_full:
                copy.is_full = True
                message = "%s is full: a further object's change is missed if it is replaced while no controller runs"
                log.warning(message, state_ref(namespace).qualified)
        return data, sizes

    async def _still_holds(self, namespace: str, copy: _Copy) -> bool:
        holder = await self._read(namespace)
        if holder and holder.contents.data[FINGERPRINT_KEY] == copy.fingerprint_key:
            copy.uid, copy.version = holder.uid, str(holder.version)
            copy.unsaved |= copy.saved.keys() - holder.contents.data.keys()
            return True
        self._former[namespace] = self._copies.pop(namespace)
        self._on_loss(namespace)
        return False

    async def _read(self, namespace: str) -> LiveObject | None:
        ref = state_ref(namespace)
        body = await self._client.get(ref)
        return holder if body and (holder := LiveObject(ref, body)).contents.data.get(FINGERPRINT_KEY) else None


def _size(name: str, text: str) -> int:
    return 2 * len(name) + len(text)
