"""Whether a container holds the present value of a key, inferred from stamps and times. Doubt is `unconfirmed`."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import chain
from typing import TypeAlias

from keyturn.consumers import Catalog, Container, Fault, File, Read, Variable, containers, on_change, reads
from keyturn.history import Change, covers
from keyturn.kube.kinds.workload import Workload
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import created_at, has_condition, is_terminating
from keyturn.kube.objects import Object
from keyturn.kube.pods import Role, references
from keyturn.kube.refs import KeyRef, Ref
from keyturn.kube.well_known import REFRESHED_FOR, RESTARTED_FOR
from keyturn.snapshot import Snapshot
from keyturn.verdicts.starts import Start, is_starting, last_start

# Left alone, the kubelet syncs a Pod every 60 to 90 s.
KUBELET_SECONDS = 100

Histories: TypeAlias = Mapping[Ref, Mapping[str, Change]]


class Verdict(StrEnum):
    CURRENT = "current"
    STALE = "stale"
    UNCONFIRMED = "unconfirmed"


WORST_FIRST = (Verdict.STALE, Verdict.UNCONFIRMED, Verdict.CURRENT)


class Evidence(StrEnum):
    INFERRED = "inferred"
    OBSERVED = "observed"


@dataclass(slots=True)
class KeyStatus:
    """One container's copy of one key."""

    workload: Workload = field(repr=False)
    pod: Object = field(repr=False)
    container: Container = field(repr=False)
    read: Read
    change: Change
    # None if the container has never run, or is starting and will have the present value.
    start: Start | None = None
    # Whether the process takes up a changed file by itself.
    rereads: bool = False
    verdict: Verdict = Verdict.STALE
    evidence: Evidence = Evidence.INFERRED
    reason: str = "the key is about to change"
    # The node may be serving an earlier immutable object of this name, which no restart cures.
    cached: bool = False
    # A probe failed where times alone say `current`: reason to say so, but none to restart.
    likely_current: bool = False

    @property
    def pod_name(self) -> str:
        return str(self.pod["metadata"]["name"])

    @property
    def running(self) -> bool:
        return self.start is not None and self.start.running

    @property
    def frozen_by(self) -> Fault | None:
        """One missing key or object keeps the kubelet from updating any file of a volume."""
        volume = getattr(self.read.into, "volume", None)
        for fault in self.container.faults:
            section, index = fault.field[:2]
            if fault.stops_start and section == "volumes" and self.pod["spec"][section][index].get("name") == volume:
                return fault
        return None


def assess(
    snapshot: Snapshot, catalog: Catalog, histories: Histories, rereads: Callable[[Workload], bool]
) -> Iterator[KeyStatus]:
    """A reading for each read of a key in `histories`, with `catalog` as what the objects hold."""
    removed = {}
    for ref, changes in histories.items():
        contents = catalog.get(ref)
        removed[ref] = changes.keys() - contents.data.keys() if contents else changes.keys()
    for workload in snapshot.workloads:
        if histories.keys().isdisjoint(snapshot.sources(workload)):
            continue
        # Offline, the template stands for the Pods.
        for pod in workload.pods if snapshot.now is not None else [workload.template][: workload.replicas]:
            found = reads(pod, workload.ref.namespace, catalog, removed)
            if named := snapshot.named.get(workload.ref):
                found = chain(found, _named_reads(pod, workload.ref.namespace, named, histories))
            for container, read in found:
                ref, key = read.source
                if change := histories.get(ref, {}).get(key):
                    reading = KeyStatus(workload, pod, container, read, change)
                    reading.rereads = container.follows(read) and rereads(workload)
                    if snapshot.now is not None:
                        _infer(reading, snapshot, snapshot.now)
                    if reading.verdict is not Verdict.CURRENT or key not in removed[ref]:
                        yield reading


def _named_reads(
    pod: Object, namespace: str, named: Collection[Ref], histories: Histories
) -> Iterator[tuple[Container, Read]]:
    """Nothing says how the program gets such an object, so it is taken to read every key as it starts."""
    into = Variable("", (), "annotation", (), optional=True)
    for container in containers(pod, namespace, {}):
        if container.role is Role.APP:
            yield from ((container, Read(KeyRef(ref, key), into)) for ref in named for key in histories.get(ref, ()))


def _infer(reading: KeyStatus, snapshot: Snapshot, now: float) -> None:
    pod, stored = reading.pod, snapshot.objects.get(reading.read.source.object)
    reading.start = last_start(pod, reading.container.name)
    # A Pod's volumes are filled before its sandbox is made, and its variables only as each container starts.
    has_files = isinstance(reading.read.into, File) and has_condition(pod, "PodReadyToStartContainers")
    starting = reading.start is None and _is_unreported(reading) and not _was_held(reading, stored)
    if reading.start is None and not has_files and not starting:
        reading.verdict, reading.reason = Verdict.CURRENT, "it will read the key when it starts"
    elif stored and _holds_restored_value(reading, stored, now):
        reading.verdict, reading.reason = Verdict.CURRENT, "the key is back at the value that it started with"
    elif stored and not reading.change.is_planned:
        if reading.container.follows(reading.read) and covers(pod, REFRESHED_FOR, stored, reading.change):
            reading.rereads = True
        start = reading.start or Start(now, now + 1, None, running=False, restarted=False)
        if starting and not _was_made_after(pod, stored, reading.change):
            # A refresh is no cure yet: the kubelet takes it up only after the sync that starts the Pod.
            reading.start = start._replace(earliest=created_at(pod))
            reading.verdict, reading.reason = Verdict.UNCONFIRMED, "its Pod is starting, and may have the earlier value"
        else:
            reading.verdict, reading.reason = _judge(reading, stored, start, now)
        if stored.immutable and _name_was_in_use(reading, stored, snapshot):
            reading.cached = True
            if reading.verdict is not Verdict.STALE:
                reading.verdict = Verdict.UNCONFIRMED
                reading.reason = "its node may still serve an earlier immutable object of this name"


def _is_unreported(reading: KeyStatus) -> bool:
    """The sandbox, like a container, is reported only when the sync that made it ends."""
    pod = reading.pod
    is_being_set_up = bool(pod["spec"].get("nodeName")) and not has_condition(pod, "PodReadyToStartContainers")
    return is_starting(pod, reading.container.name) or (is_being_set_up and isinstance(reading.read.into, File))


def _was_held(reading: KeyStatus, stored: LiveObject | None) -> bool:
    """Whether the container cannot start, or could not before the key had its present value."""
    read, change = reading.read, reading.change
    is_first_value = stored is None or change.version == 0
    lacked_key = (is_first_value and not read.into.optional) or (change.added and read.requires_key)
    return lacked_key or any(fault.stops_start for fault in reading.container.faults)


def _was_made_after(pod: Object, stored: LiveObject, change: Change) -> bool:
    return covers(pod, RESTARTED_FOR, stored, change) or created_at(pod) >= change.latest


def _holds_restored_value(reading: KeyStatus, stored: LiveObject, now: float) -> bool:
    spell, start = reading.change.restored, reading.start
    if not spell or not start or start.latest > spell.until or reading.container.follows(reading.read):
        return False
    return _judge(replace(reading, change=spell.beginning), stored, start, now)[0] is Verdict.CURRENT


def _judge(reading: KeyStatus, stored: LiveObject, start: Start, now: float) -> tuple[Verdict, str]:
    pod, change, into = reading.pod, reading.change, reading.read.into
    if _was_made_after(pod, stored, change):
        return Verdict.CURRENT, "its Pod was made after the change"
    first_start = -math.inf if start.restarted or start.stated is None else start.stated
    # A start in the object's first second could have used an earlier object, unless Keyturn found none just before.
    is_newer = created_at(pod) >= stored.created or first_start >= stored.created + (0 if change.written else 1)
    if (change.version == 0 and not into.optional and is_newer) or (
        change.added and reading.read.requires_key and first_start + 1 > change.earliest
    ):
        return Verdict.CURRENT, "it could not start without the key, which has not changed"
    # A container that restarts in place gets whatever its Pod's volume holds by then.
    if start.earliest >= change.latest + (KUBELET_SECONDS if isinstance(into, File) else 0):
        return Verdict.CURRENT, "it started after the change"
    if reading.rereads:
        return _judge_files(reading, stored, now)
    if reading.container.follows(reading.read) and on_change(reading.workload) != "restart":
        return Verdict.UNCONFIRMED, "the file follows the change, but the process may have read it only once"
    if start.latest <= change.earliest:
        return Verdict.STALE, "it started before the change"
    if reading.start and start.stated is None:
        return Verdict.UNCONFIRMED, "its node's clock is off, so its start cannot be placed against the change"
    if start.latest <= stored.created:
        return Verdict.UNCONFIRMED, "it started before this object was made, and holds what an earlier one held, if any"
    if start.earliest >= change.latest:
        return Verdict.UNCONFIRMED, "it started after the change, but perhaps before its Pod's files were updated"
    return Verdict.UNCONFIRMED, "it may have started before or after the change"


def _judge_files(reading: KeyStatus, stored: LiveObject, now: float) -> tuple[Verdict, str]:
    pod, change = reading.pod, reading.change
    if reading.frozen_by:
        return Verdict.UNCONFIRMED, "the kubelet does not update a volume that lacks a required key or object"
    # The mark of a node that has stopped reporting: only the Pod's own condition is changed for it.
    if has_condition(pod, "ContainersReady") and not has_condition(pod, "Ready"):
        return Verdict.UNCONFIRMED, "its node may be out of touch"
    if covers(pod, REFRESHED_FOR, stored, change):
        return Verdict.CURRENT, "its files were refreshed after the change"
    if is_terminating(pod):
        return Verdict.UNCONFIRMED, "the kubelet no longer updates the files of a terminating Pod"
    if now >= change.latest + KUBELET_SECONDS:
        return Verdict.CURRENT, "the kubelet has had time to update its files"
    return Verdict.UNCONFIRMED, "the kubelet may not have updated its files yet"


def _name_was_in_use(reading: KeyStatus, stored: LiveObject, snapshot: Snapshot) -> bool:
    """The kubelet stops watching an immutable object, and keeps it while any Pod on the node names it."""
    workload, namespace = reading.workload, stored.ref.namespace
    node = reading.pod["spec"].get("nodeName")
    for other in snapshot.workloads:
        if stored.ref in other.references:
            for pod in other.pods:
                older = created_at(pod) < stored.created and pod["spec"].get("nodeName") == node
                if older and stored.ref in references(pod, namespace):
                    return True
    # A rolling restart hands the old bytes from Pod to Pod, and leaves no older Pod to see.
    owners = workload.revisions or ([workload.body] if workload.body else [])
    return any(
        created_at(owner) < stored.created
        and stored.ref in references(owner["spec"].get("template") or owner, namespace)
        for owner in owners
    )
