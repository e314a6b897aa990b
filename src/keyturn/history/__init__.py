"""When each key of a Secret or ConfigMap had which value. It calls no server.

A `Change` says when a key took its present value. Keyturn learns that from three places, the surest first:

- the record that it writes on the object together with the value (`record`);
- the controller's copy of that record, in the namespace's state Secret (`state`);
- the object's managedFields, which give only a range of time (`managed_fields`).

`NamespaceState.changes` picks among them. No value is ever stored, only a fingerprint that is keyed with a secret of
the namespace. `stamps` orders a Pod and a change without any clock, and `detect` is how the controller tells a new
value from a rewrite of the old one.
"""

from keyturn.history.changes import PLANNED, Change, ChangeId, Histories
from keyturn.history.detect import detect_changes
from keyturn.history.record import RECORD_BYTES_PER_KEY, decode_record, encode_record, fingerprint, trusted_record
from keyturn.history.stamps import came_after, is_stamped, next_stamp, same_restart
from keyturn.history.state import FINGERPRINT_KEY, NamespaceState, entry_name, pods_entry_name, state_ref

__all__ = [
    "FINGERPRINT_KEY",
    "PLANNED",
    "RECORD_BYTES_PER_KEY",
    "Change",
    "ChangeId",
    "Histories",
    "NamespaceState",
    "came_after",
    "decode_record",
    "detect_changes",
    "encode_record",
    "entry_name",
    "fingerprint",
    "is_stamped",
    "next_stamp",
    "pods_entry_name",
    "same_restart",
    "state_ref",
    "trusted_record",
]
