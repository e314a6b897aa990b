"""Estimating when a key changed from the object's managedFields, for a change that Keyturn has no record of.

The API server keeps one time for each writer, in whole seconds, and any write moves it, even an edit of a label. So
that time usually says only that the key has not changed since.
"""

import math

from keyturn.history.changes import Change
from keyturn.kube.data import DATA_FIELDS
from keyturn.kube.live_object import LiveObject
from keyturn.kube.managed_fields import ManagedFields
from keyturn.kube.well_known import LAST_APPLIED


def estimate_change(live: LiveObject, key: str, now: float, unchanged_until: float = 0) -> Change:
    """Return the range of time in which the key took its value. It had an earlier one at `unchanged_until`.

    The object's creation is no lower bound, since an earlier object of its name may have had the same value.
    """
    owners = live.key_owners.get(key, ())
    # A write of `data` takes the key from its other owners there, so the earliest of those owners still saw the present
    # value. stringData is owned apart and is never taken, so any of its owners may have written last.
    by_string_data = [owner.time for owner in owners if key in owner.owned("stringData")]
    by_data = [owner.time for owner in owners if any(key in owner.owned(name) for name in ("data", "binaryData"))]
    last_write = max([*by_string_data, *sorted(by_data)[:1]], default=math.inf)
    is_plausible = unchanged_until < last_write + 1 <= now + 2
    latest = last_write + 1 if is_plausible else now + 1
    if any(owner.time == last_write and _wrote_only(owner, key, live) for owner in owners):
        return Change(max(unchanged_until, last_write), latest, live.version)
    is_as_created = last_write <= live.created and not unchanged_until
    return Change(unchanged_until, latest, 0 if is_as_created else live.version)


def _wrote_only(manager: ManagedFields, key: str, live: LiveObject) -> bool:
    """Whether this key is all that the manager has changed, so that the manager's time is the time of that change."""
    data_fields = DATA_FIELDS[live.ref.kind]
    is_timed_update = manager.operation == "Update" and math.isfinite(manager.time)
    is_after_creation = manager.time > live.created or len(live.managers) > 1
    return (
        is_timed_update
        and is_after_creation
        and manager.owned() <= {"metadata", *data_fields}
        and {name for section in data_fields for name in manager.owned(section)} == {key}
        and manager.owned("metadata") <= {"annotations"}
        and manager.owned("metadata", "annotations") <= {LAST_APPLIED}
    )
