"""TODO"""

from keyturn.history.detect import notice
from keyturn.history.record import (
    BYTES_PER_KEY,
    KEY_FIELD,
    PLANNED,
    Change,
    ChangeId,
    change_id,
    history,
    key_secret,
    succeed,
)
from keyturn.history.stamps import came_after, covers, next_stamp, same_restart

__all__ = [
    "BYTES_PER_KEY",
    "KEY_FIELD",
    "PLANNED",
    "Change",
    "ChangeId",
    "came_after",
    "change_id",
    "covers",
    "history",
    "key_secret",
    "next_stamp",
    "notice",
    "same_restart",
    "succeed",
]
