"""What a rotation is asked to do."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

from keyturn.errors import KeyturnError
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.plan import Options, matches_workload
from keyturn.stores.store import Store
from keyturn.stores.vault.place import Place, opened
from keyturn.values import Value

_T = TypeVar("_T")
# By the Secret's keys.
Values: TypeAlias = dict[str, Value]


class Stopped(KeyturnError):
    """The rotation cannot go on for now. Its journal stays, and a rerun takes it up."""


@dataclass(frozen=True)
class Keeper:
    """A controller that rotates on a tenant's behalf, and comes back before the credential expires."""

    # The owner reference of the journal.
    owner: Object
    # For the Secret.
    annotations: Mapping[str, str]
    type: str | None
    # Where it may look for copies. Empty for everywhere.
    namespaces: frozenset[str]
    # Kept with the lease, to tell which request that was made for.
    tag: str
    # The share of a credential's life after which the next is due.
    share: float


@dataclass(frozen=True)
class Request:
    secret: Ref
    # Each key of the Secret, and its field in a dynamic credential. One that a template fills has none.
    keys: Mapping[str, str]
    open_store: Callable[[], Store]
    options: Options = field(default_factory=Options)
    # The new values, unless they are dynamic.
    values: Values = field(default_factory=dict)
    # Made up for this run, so that a rotation which is under way may keep its own.
    generated: bool = False
    # The Vault path that issues credentials.
    dynamic: str = ""
    # By key, a text that has the credential's fields in it.
    templates: Mapping[str, str] = field(default_factory=dict)
    # The KV path that feeds the Secret. Empty to look for it, and None if there is none.
    kv: str | None = ""
    activate: str = ""
    revoke: str = ""
    # Whether what those two print goes to stderr, values and all.
    hook_output: bool = False
    first: str = ""
    grace: float = 30
    # Patterns of copies, and of workloads outside the model, that the user answers for.
    vouched: tuple[str, ...] = ()
    strict: bool = False
    abort: bool = False
    keeper: Keeper | None = None

    def vouches_for(self, ref: Ref) -> bool:
        return any(matches_workload(pattern, ref) for pattern in self.vouched)

    async def in_vault(self, path: str, work: Callable[[Place], _T]) -> _T:
        def call() -> _T:
            with opened(self.open_store, path) as place:
                return work(place)

        return await asyncio.to_thread(call)
