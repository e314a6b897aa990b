"""What Keyturn keeps for a whole namespace, in Secrets of its own.

The state Secret `keyturn-fingerprint-key` has, under `key`, the random bytes that fingerprints are made with. Its other
keys are entries. When it is full, they go on in the pages `keyturn-history-1`, `-2` and so on, whose number is under
`pages`. The commands read what the controller has learned, so both come to the same verdicts.

| Entry | Holds |
|---|---|
| `history.secret.db` | the object's timelines, which outlive the object |
| `deployment.web` | the stamp of the controller's last restart, which outlives an owner's revert of the template |
| `pod.UID` | the `PodOrder` of a Pod that times alone cannot place against a change |
"""

import hashlib
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from keyturn.history.entries import decode_history
from keyturn.history.observe import ObjectHistory, observe, timelines_on_object
from keyturn.history.stamps import PodOrder
from keyturn.history.timeline import Timelines, delivered, timeline_of, with_flags
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import TimeRange
from keyturn.kube.objects import Object
from keyturn.kube.refs import MAX_NAME_LENGTH, Ref
from keyturn.kube.resources import SECRET
from keyturn.kube.well_known import HISTORY_PREFIX, STATE_SECRET
from keyturn.values import Value

FINGERPRINT_KEY = "key"
PAGE_COUNT = "pages"
HISTORY_ENTRY = "history."
# Where a namespace has no key yet, fingerprints are still needed to compare values within one run.
_PASSING_KEY = Value(secrets.token_bytes(32))
# A damaged count must not send a command after millions of Secrets.
_MAX_PAGES = 10_000


def state_ref(namespace: str, page: int = 0) -> Ref:
    """Return the reference to a namespace's state Secret, or to one of its further pages."""
    return SECRET.ref(namespace, f"{HISTORY_PREFIX}{page}" if page else STATE_SECRET)


def page_count(state_secret: LiveObject | None) -> int:
    """Return how many further pages a state Secret has."""
    text = state_secret.contents.data.get(PAGE_COUNT, Value(b"")).reveal() if state_secret else b""
    return min(int(text), _MAX_PAGES) if text.isdigit() and len(text) < 10 else 0


def history_entry(ref: Ref) -> str:
    """Return the name of the entry that holds an object's history."""
    return _fitting(f"{HISTORY_ENTRY}{ref.kind.lower()}.{ref.name}")


def stamp_entry(ref: Ref) -> str:
    """Return the name of the entry with a workload's last stamp. An object's history of format 1 is named likewise."""
    return _fitting(f"{ref.kind.lower()}.{ref.name}")


def order_entry(pod_uid: str) -> str:
    """Return the name of the entry that holds a Pod's order."""
    return f"pod.{pod_uid}"


@dataclass(frozen=True, slots=True, repr=False)
class NamespaceState:
    """The entries of all of a namespace's pages. One that Keyturn has never written to has none, and no stored key."""

    stored_key: Value | None = None
    entries: Mapping[str, str] = field(default_factory=dict)
    # The number of the page that each entry is on.
    pages: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, pages: Sequence[LiveObject | None]) -> Self:
        """Read the state Secret and its further pages, in order, with None for one that does not exist."""
        entries, numbers = {}, {}
        # An entry that is on two pages was being moved, and entries move only to later pages.
        for number, page in enumerate(pages):
            for name, value in page.contents.data.items() if page else ():
                if name not in (FINGERPRINT_KEY, PAGE_COUNT):
                    entries[name], numbers[name] = value.reveal().decode(errors="replace"), number
        return cls((pages[0].contents.data.get(FINGERPRINT_KEY) if pages[0] else None) or None, entries, numbers)

    @property
    def fingerprint_key(self) -> Value:
        """The stored key, or else one that lasts only as long as this process."""
        return self.stored_key or _PASSING_KEY

    def last_restart(self, workload: Ref) -> str:
        """Return the stamp of the controller's last restart of a workload, or an empty one."""
        return self.entries.get(stamp_entry(workload), "")

    def pod_order(self, pod: Object) -> PodOrder:
        """Return what is known of a Pod's place among changes, which is usually nothing."""
        return PodOrder.decode(self.entries.get(order_entry(pod["metadata"]["uid"]), ""))

    def stored_history(self, ref: Ref) -> ObjectHistory | None:
        """Return an object's history as far as it was last saved, if it ever was."""
        text = self.entries.get(history_entry(ref)) or self.entries.get(stamp_entry(ref))
        return decode_history(text, self.fingerprint_key) if text else None

    def timelines(self, ref: Ref, live: LiveObject | None, now: TimeRange, pods: Iterable[Object] = ()) -> Timelines:
        """Return an object's timelines as a command sees them: `pending` means that a command has yet to deliver."""
        key, stored, pods = self.fingerprint_key, self.stored_history(ref), list(pods)
        on_object = timelines_on_object(live, key, now, pods) if live else {}
        if live and not stored:
            return on_object
        timelines = {}
        for name, timeline in observe(stored, live, key, now, pods).timelines.items():
            own = timeline_of(on_object, name)[-1]
            timelines[name] = with_flags(
                delivered(timeline), pending=own.pending, manual=own.manual, written=own.written
            )
        return timelines


def _fitting(name: str) -> str:
    if len(name) <= MAX_NAME_LENGTH:
        return name
    return f"{name[:200]}_{hashlib.sha256(name.encode()).hexdigest()[:32]}"
