"""The verdict on one container's copy of one key, and the summary of many such verdicts."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from keyturn.consumers import Container, Fault, File, Read
from keyturn.history import NO_KEY, NO_OBJECT, Change, Timeline
from keyturn.kube.kinds import Workload
from keyturn.kube.objects import Object
from keyturn.kube.pods import Role
from keyturn.kube.refs import Ref
from keyturn.snapshot import ReadId
from keyturn.verdicts.starts import Start


class Verdict(StrEnum):
    """Whether a container holds a key's present value. Any doubt makes it `UNCONFIRMED`."""

    CURRENT = "current"
    STALE = "stale"
    UNCONFIRMED = "unconfirmed"


WORST_FIRST = (Verdict.STALE, Verdict.UNCONFIRMED, Verdict.CURRENT)


class Evidence(StrEnum):
    """Whether a verdict rests on times and stamps, or on a look inside the container."""

    INFERRED = "inferred"
    OBSERVED = "observed"


class KeyStatus(Struct, frozen=True, eq=False):
    """The verdict on one read of one key by one container. Offline, the Pod template stands for the Pods."""

    workload: Workload
    pod: Object
    container: Container
    read: Read
    # The key's last change.
    change: Change
    # Whether the process takes up a changed file by itself.
    rereads: bool = False
    # None if the container has never run, or is starting and will have the present value.
    start: Start | None = None
    verdict: Verdict = Verdict.STALE
    reason: str = "the key is about to change"
    evidence: Evidence = Evidence.INFERRED
    # The changes whose values the container may hold, and those that it may have got as it started.
    possible: Timeline = ()
    started_with: Timeline = ()
    # Whether a delivery that has begun is meant for this read.
    is_pending: bool = True
    # The node may be serving an earlier immutable object of this name, which no restart cures.
    node_may_cache: bool = False
    # A probe was made and showed nothing to be wrong, but could not show that all is right, as when the image has no
    # `cat`. That is reported as doubt, and is no reason to restart.
    likely_current: bool = False

    def __repr__(self) -> str:
        # The Pod is left out, as its spec may hold values.
        return f"<{self.read.source.key} in container {self.container.name}: {self.verdict}>"

    @property
    def object(self) -> Ref:
        """The Secret or ConfigMap that the key is in."""
        return self.read.source.object

    @property
    def pod_name(self) -> str:
        """The name of the container's Pod."""
        return str(self.pod["metadata"]["name"])

    @property
    def read_id(self) -> ReadId:
        """The identity of this read, which stays the same from one snapshot to the next."""
        return ReadId(self.pod["metadata"]["uid"], self.container.name, self.read.source, self.read.place)

    @property
    def is_running(self) -> bool:
        """Whether the kubelet reports the container as running."""
        return self.start is not None and self.start.running

    @property
    def is_debugger(self) -> bool:
        """Whether the container is ephemeral. That is someone's debugging shell, and no reason for a restart."""
        return self.container.role is Role.EPHEMERAL

    @property
    def needs_what_is_gone(self) -> bool:
        """Whether the container could not start again, for want of this key or its object."""
        if self.change.value == NO_OBJECT:
            return not self.read.into.optional
        return self.change.value == NO_KEY and self.read.requires_key

    @property
    def volume_fault(self) -> Fault | None:
        """The missing key or object, if any, that keeps the kubelet from updating every file of this read's volume."""
        into = self.read.into
        return self.container.mounts.frozen.get(into.volume) if isinstance(into, File) else None


def worst_verdict(verdicts: Iterable[Verdict | None]) -> Verdict | None:
    """Return the worst of the verdicts, or None if there is none."""
    return min(filter(None, verdicts), key=WORST_FIRST.index, default=None)


class Summary:
    """Statuses counted by container. A container that reads several keys counts once, with its worst verdict.

    A container that has not started holds nothing, and is left out.
    """

    def __init__(self, statuses: Iterable[KeyStatus]) -> None:
        by_container: dict[tuple[int, str], list[KeyStatus]] = defaultdict(list)
        for status in statuses:
            if status.start:
                by_container[id(status.pod), status.container.name].append(status)
        # The status with the worst verdict, for each container.
        self.containers = [
            min(each, key=lambda status: WORST_FIRST.index(status.verdict)) for each in by_container.values()
        ]
        # How many containers have each verdict.
        self.counts = Counter(status.verdict for status in self.containers)
        # How many containers have had every one of their keys looked at.
        self.observed = sum(all(s.evidence is Evidence.OBSERVED for s in each) for each in by_container.values())

    @property
    def verdict(self) -> Verdict:
        """The worst verdict of any container. With no container, nobody is behind."""
        return worst_verdict(self.counts) or Verdict.CURRENT

    def workloads_behind(self) -> dict[Ref, Verdict]:
        """Return the worst verdict of each workload that has a container which is not current."""
        worst_last = sorted(self.containers, key=lambda status: -WORST_FIRST.index(status.verdict))
        return {status.workload.ref: status.verdict for status in worst_last if status.verdict is not Verdict.CURRENT}
