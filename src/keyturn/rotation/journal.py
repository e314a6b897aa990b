"""All that a rotation must remember, in a Secret of its own that no Pod reads.

The journal names the step to do next. Each step can be done twice, so a run that was killed goes on from there.
"""

import base64
import hashlib
from contextlib import suppress
from enum import StrEnum
from typing import Self

import msgspec

from keyturn.cluster.client import Client
from keyturn.cluster.errors import Conflict, Denied, NotFound
from keyturn.errors import InputError
from keyturn.kube.live_object import LiveObject
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.kube.well_known import RELOADER_IGNORE
from keyturn.rotation.request import Stopped, Values

FORMAT = 1
TYPE = "keyturn.dev/rotation"
MANAGER = FieldManager.ROTATE
_MAX_NAME = 253


class Step(StrEnum):
    ISSUE = "issue"
    ACTIVATE = "activate"
    WRITE = "write"
    FIRST = "first"
    DELIVER = "deliver"
    CONFIRM = "confirm"
    REVOKE = "revoke"
    DONE = "done"


class Lease(msgspec.Struct, frozen=True):
    id: str
    # Of the token that owns it.
    accessor: str
    # On the API server's clock. It expires with its token, if that is sooner.
    issued: float
    expires: float
    path: str
    keys: tuple[str, ...]
    tag: str = ""

    def due(self, share: float) -> float:
        return self.issued + (self.expires - self.issued) * share


class _Format(msgspec.Struct):
    format: int


class State(_Format, omit_defaults=True):
    step: Step = Step.DONE
    # Each key, and its field in the store.
    keys: dict[str, str] = {}
    dynamic: str = ""
    templates: dict[str, str] = {}
    kv: str = ""
    # Which of --activate and --revoke were given. The commands are not kept: nothing from a cluster is run.
    hooks: list[str] = []
    # Why it is going back to the previous value. The steps are the same, with the two values exchanged.
    back: str = ""
    # Whether --activate has succeeded for the value that is being delivered.
    activated: bool = False
    # Whether the store, and the Secret, may have held the new value.
    published: bool = False
    arrived: bool = False
    # The Secret may hold a credential that expired before the rotation ended.
    lapsed: bool = False
    first: str = ""
    # KIND/NAMESPACE/NAME of each object that was seen to hold one of the values under another name, and those keys.
    copies: dict[str, list[str]] = {}
    # The Secret's leases that no rotation is replacing.
    kept: list[Lease] = []
    lease: Lease | None = None
    new_lease: Lease | None = None
    # Accessors of tokens that may own a lease which nobody was given.
    strays: list[str] = []


def journal_ref(secret: Ref) -> Ref:
    name = f"keyturn-rotation-{secret.name}"
    if len(name) > _MAX_NAME:
        name = name[: _MAX_NAME - 8] + hashlib.sha256(name.encode()).hexdigest()[:8]
    return secret._replace(name=name)


class Journal:
    def __init__(self, ref: Ref, stored: LiveObject | None) -> None:
        self.ref = ref
        self._stored = stored
        self.owners: list[Object] = []
        self.state = _decode(stored) if stored else State(FORMAT)
        self.old, self.new = self._values("old."), self._values("new.")

    @classmethod
    async def read(cls, client: Client, secret: Ref) -> Self:
        ref = journal_ref(secret)
        body = await client.get(ref)
        return cls(ref, LiveObject(ref, body) if body else None)

    @property
    def version(self) -> int | None:
        return self._stored.version if self._stored else None

    @property
    def is_open(self) -> bool:
        return self.state.step is not Step.DONE

    @property
    def has_way_back(self) -> bool:
        return self.state.keys.keys() - self.state.templates.keys() <= self.old.keys()

    @property
    def incoming(self) -> Values:
        return self.old if self.state.back else self.new

    @property
    def outgoing(self) -> Values:
        return self.new if self.state.back else self.old

    async def save(self, client: Client) -> None:
        """Only over the version that was read, which stops a run that has lost its turn."""
        data = {"state": msgspec.json.encode(self.state)}
        for prefix, values in (("old.", self.old), ("new.", self.new)):
            data |= {prefix + key: value.reveal() for key, value in values.items()}
        encoded = {key: base64.b64encode(content).decode() for key, content in data.items()}
        body: Object | None
        try:
            if self._stored:
                data_patch = dict.fromkeys(self._stored.contents.data) | encoded
                patch = {"metadata": {"resourceVersion": str(self._stored.version)}, "data": data_patch}
                body = await client.patch(self.ref, patch, MANAGER)
            else:
                body = await client.create(self._manifest(encoded), MANAGER)
        except (Conflict, NotFound):
            # A try whose answer was lost may have landed.
            body = await client.get(self.ref)
        if not body or body.get("data") != encoded:
            raise Stopped(f"something else changed {self.ref.qualified}, the journal of this rotation")
        self._stored = LiveObject(self.ref, body)

    async def close(self, client: Client) -> None:
        """Forget both values. A lease in use is kept, for the next rotation to revoke."""
        state = self.state
        lease = state.lease if state.back else state.new_lease
        kept = [*state.kept, *filter(None, [lease])]
        self.state, self.old, self.new = State(FORMAT, kept=kept), {}, {}
        if self._stored and not kept:
            # Without the right to delete it, it is left empty.
            with suppress(Denied):
                with suppress(NotFound):
                    await client.delete(self.ref, self._stored.uid)
                return
        await self.save(client)

    def _manifest(self, data: dict[str, str]) -> Object:
        metadata = {
            "name": self.ref.name,
            "namespace": self.ref.namespace,
            "labels": {"app.kubernetes.io/managed-by": "keyturn"},
            # A workload can ask Reloader to watch names by pattern.
            "annotations": {RELOADER_IGNORE: "true"},
            "ownerReferences": self.owners,
        }
        return {"apiVersion": "v1", "kind": "Secret", "type": TYPE, "metadata": metadata, "data": data}

    def _values(self, prefix: str) -> Values:
        data = self._stored.contents.data if self._stored else {}
        return {key.removeprefix(prefix): value for key, value in data.items() if key.startswith(prefix)}


def _decode(stored: LiveObject) -> State:
    text = stored.contents.data.get("state")
    try:
        if text and stored.body.get("type") == TYPE:
            if (found := msgspec.json.decode(text.reveal(), type=_Format).format) > FORMAT:
                raise InputError(f"{stored.ref.qualified} was written by a newer Keyturn (format {found}); upgrade")
            return msgspec.json.decode(text.reveal(), type=State)
    except msgspec.DecodeError:
        pass
    raise InputError(f"{stored.ref.qualified} is not a rotation's journal, and has the name of one")
