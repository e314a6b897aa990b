"""What managedFields say of when a key changed: one time per writer, in whole seconds, which a label edit moves too."""

import math
from typing import NamedTuple

from keyturn.kube.data import DATA_FIELDS
from keyturn.kube.live_object import LiveObject
from keyturn.kube.managed_fields import ManagedFields
from keyturn.kube.well_known import LAST_APPLIED


class Hint(NamedTuple):
    earliest: float
    latest: float
    version: int


def hint(stored: LiveObject, key: str, now: float, unchanged_until: float = 0) -> Hint:
    """Even the object's creation is no lower bound, since an earlier object of its name may have had the same value."""
    owners = stored.key_owners.get(key, ())
    # A change of `data` takes the key from its other owners there. stringData is owned apart, and is never taken.
    indirect = [owner.time for owner in owners if key in owner.owned("stringData")]
    direct = [owner.time for owner in owners if any(key in owner.owned(name) for name in ("data", "binaryData"))]
    last_write = max([*indirect, *sorted(direct)[:1]], default=math.inf)
    latest = last_write + 1 if unchanged_until < last_write + 1 <= now + 2 else now + 1
    if any(owner.time == last_write and _wrote_only(owner, key, stored) for owner in owners):
        return Hint(max(unchanged_until, last_write), latest, stored.version)
    as_created = last_write <= stored.created and not unchanged_until
    return Hint(unchanged_until, latest, 0 if as_created else stored.version)


def _wrote_only(manager: ManagedFields, key: str, stored: LiveObject) -> bool:
    """Whether all that the manager owns is a change to this key."""
    return (
        manager.operation == "Update"
        and math.isfinite(manager.time)
        and (manager.time > stored.created or len(stored.managers) > 1)
        and manager.owned() <= {"metadata", *DATA_FIELDS[stored.ref.kind]}
        and {name for section in DATA_FIELDS[stored.ref.kind] for name in manager.owned(section)} == {key}
        and manager.owned("metadata") <= {"annotations"}
        and manager.owned("metadata", "annotations") <= {LAST_APPLIED}
    )
