"""What else has a value under rotation: a Secret, a ConfigMap or a Pod spec, perhaps with it inside a URL."""

import asyncio
import json
import re
from base64 import b64decode
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes

from keyturn.cluster.client import Client, ListOptions
from keyturn.cluster.errors import Denied
from keyturn.kube.kinds.registry import resource_of
from keyturn.kube.kinds.workload import Workload
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import annotations
from keyturn.kube.pods import container_specs
from keyturn.kube.refs import Ref, core_ref, ref_of
from keyturn.live import list_workloads, read_objects
from keyturn.render import provenance
from keyturn.rotation.journal import TYPE, Journal
from keyturn.rotation.request import Request

# A shorter value turns up by chance, so it counts only near by, and where a credential would stand.
_DISTINCTIVE = 12
_SETTING = rb"""(?i:pass|pwd|secret|token|key)[\w-]{0,20}["']?[=: \t]{1,20}["']?%s(?![\w-])"""
_ESCAPE = re.compile(rb'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
# USER:PASSWORD in base64, as a pull secret and an Authorization header have it.
_LOGIN = re.compile(rb'(?:"auth"\s*:\s*"|Basic )([A-Za-z0-9+/]+=*)')
_SELECTORS = {"Secret": f"type!=helm.sh/release.v1,type!={TYPE}", "ConfigMap": ""}
_WRITTEN_IN = ("command", "args", "lifecycle", "startupProbe", "readinessProbe", "livenessProbe")


@dataclass
class Copies:
    # Of Secrets and ConfigMaps.
    keys: dict[Ref, list[str]] = field(default_factory=dict)
    # By workload, the places in its template or its Pods where the value is written out.
    literals: dict[Ref, list[str]] = field(default_factory=dict)
    # Where we were not allowed to look.
    unseen: str = ""

    def remember(self, journal: Journal) -> None:
        """A copy that has moved on no longer shows, and its consumers may still be behind."""
        known = journal.state.copies
        for ref, keys in self.keys.items():
            name = "/".join(ref[:3])
            known[name] = sorted({*known.get(name, ()), *keys})


def remembered(journal: Journal) -> dict[Ref, list[str]]:
    return {core_ref(*name.split("/", 2)): keys for name, keys in journal.state.copies.items()}


async def find_copies(client: Client, request: Request, journal: Journal) -> Copies:
    """Of the outgoing value. Values are compared in memory."""
    search = _Search(client, request, journal)
    if search.contents:
        await search.in_workloads()
        for kind in _SELECTORS:
            await search.in_objects(kind)
    return search.found


class _Search:
    def __init__(self, client: Client, request: Request, journal: Journal) -> None:
        self._client, self._request, self._state = client, request, journal.state
        self._home = request.secret.namespace
        # What the workloads beside the Secret read.
        self._referred: set[Ref] = set()
        self.found = Copies()
        # A copy seldom has the line end that the file behind a Secret had.
        self.contents = {
            value.reveal().strip()
            for key, value in journal.outgoing.items()
            if value != journal.incoming.get(key) and not (self._state.dynamic and self._state.keys[key] == "username")
        } - {b""}

    async def in_workloads(self) -> None:
        # A controller would list every Pod of the cluster at each try, for each of its tenants.
        for namespace in [self._home] if self._request.keeper else ["", self._home]:
            try:
                owners = await list_workloads(self._client, {namespace})
            except Denied as denied:
                self._missed(denied)
                continue
            for workload in owners.workloads:
                if is_near := workload.ref.namespace == self._home:
                    self._referred |= workload.references
                places = {place for place, text in _literals(workload) if _has(text, self.contents, is_near=is_near)}
                if places:
                    self.found.literals[workload.ref] = sorted(places)
                # The lock must be renewed meanwhile.
                await asyncio.sleep(0)
            if not owners.denied:
                return
            self._missed(next(iter(owners.denied.values())))

    async def in_objects(self, kind: str) -> None:
        """As far as our rights go: everywhere, in the Secret's namespace, or in what its workloads read."""
        keeper = self._request.keeper
        listed = {each for each in (keeper and keeper.namespaces) or [""] if await self._list(kind, each)}
        if listed & {"", self._home} or await self._list(kind, self._home):
            return
        for ref in self._referred:
            with suppress(Denied):
                if ref.kind == kind and (stored := (await read_objects(self._client, {ref}))[ref]):
                    self._examine(stored)

    async def _list(self, kind: str, namespace: str) -> bool:
        try:
            options = ListOptions(fields=_SELECTORS[kind], page_size=100)
            resource = resource_of(core_ref(kind, "", ""))
            await self._client.scan(
                resource, namespace, options, lambda body: self._examine(LiveObject(ref_of(body), body))
            )
        except Denied as denied:
            self._missed(denied)
            return False
        return True

    def _examine(self, stored: LiveObject) -> None:
        if keys := [key for key, value in stored.contents.data.items() if self._is_copy(stored, key, value.reveal())]:
            self.found.keys[stored.ref] = keys

    def _is_copy(self, stored: LiveObject, key: str, text: bytes) -> bool:
        state = self._state
        if stored.ref.namespace == self._home:
            is_original = stored.ref == self._request.secret and key in state.keys
            return not is_original and _has(text, self.contents, is_near=True)
        if self._request.keeper:
            # A tenant picks the value, and could spell out another's Secret from which fragments are found.
            return text.strip() in self.contents and len(text.strip()) >= _DISTINCTIVE
        is_fed = bool(state.kv) and f'"{state.kv}"' in annotations(stored.body).get(provenance.ANNOTATION, "")
        return _has(text, self.contents, is_near=is_fed)

    def _missed(self, denied: Denied) -> None:
        self.found.unseen = self.found.unseen or f"copies of the value were not looked for everywhere: {denied}"


def _literals(workload: Workload) -> set[tuple[str, bytes]]:
    """Each text that its containers are given, and where. A Pod keeps its own after the template has changed."""
    found = set()
    for pod in (workload.template, *workload.pods):
        for container, _, _ in container_specs(pod.get("spec") or {}):
            texts = [(f"env {entry.get('name')}", entry.get("value", "")) for entry in container.get("env") or ()]
            texts += [(name, text) for name in _WRITTEN_IN for text in _strings(container.get(name))]
            found |= {(f"{place} of container {container.get('name')}", str(text).encode()) for place, text in texts}
    return found


def _strings(node: object) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _strings(child)


def _has(text: bytes, contents: Collection[bytes], *, is_near: bool) -> bool:
    for plain in _decodings(text):
        for content in contents:
            if content in plain and (len(content) >= _DISTINCTIVE or (is_near and _stands_out(content, plain))):
                return True
    return False


def _stands_out(content: bytes, text: bytes) -> bool:
    return text.strip() == content or b":%s@" % content in text or bool(re.search(_SETTING % re.escape(content), text))


def _decodings(text: bytes) -> Iterator[bytes]:
    """No two encoders escape the same characters, so it is the text that is decoded."""
    yield text
    if b"%" in text:
        yield unquote_to_bytes(text)
        yield unquote_to_bytes(text.replace(b"+", b" "))
    if b"\\" in text:
        yield _ESCAPE.sub(lambda match: json.loads(b'"%s"' % match[0]).encode(errors="replace"), text)
    for letters in _LOGIN.findall(text):
        with suppress(ValueError):
            yield b64decode(letters)
