"""What is known of the cluster at one moment: all that planning and verdicts look at."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from keyturn.consumers import Catalog
from keyturn.history import KEY_FIELD, Change, history, key_secret
from keyturn.kube.kinds.workload import Workload
from keyturn.kube.live_object import LiveObject
from keyturn.kube.refs import Ref
from keyturn.values import Value


@dataclass
class Snapshot:
    # None for an object that does not exist.
    objects: dict[Ref, LiveObject | None]
    workloads: list[Workload]
    # The server's clock had reached this. None where files stand for the cluster.
    now: float | None
    # What could not be read.
    notes: list[str] = field(default_factory=list)
    # The rest is what only the controller knows. These histories stand in for the objects' records.
    histories: Mapping[Ref, dict[str, Change]] = field(default_factory=dict)
    # By workload, the objects that it asks to be restarted for and does not refer to.
    named: Mapping[Ref, frozenset[Ref]] = field(default_factory=dict)
    # By workload, the stamp of its last restart, which may have been taken off since.
    stamps: Mapping[Ref, str] = field(default_factory=dict)

    def sources(self, workload: Workload) -> set[Ref]:
        named = self.named.get(workload.ref)
        return workload.references | named if named else workload.references

    @cached_property
    def catalog(self) -> Catalog:
        return {ref: stored.contents if stored else None for ref, stored in self.objects.items()}

    def fingerprint_key(self, namespace: str) -> Value | None:
        holder = self.objects.get(key_secret(namespace))
        return holder.contents.data.get(KEY_FIELD) if holder else None

    def history(self, ref: Ref) -> dict[str, Change]:
        if ref in self.histories:
            return self.histories[ref]
        stored = self.objects.get(ref)
        if stored is None or self.now is None:
            return {}
        return history(stored, self.fingerprint_key(ref.namespace), self.now)
