"""How consumers stand at one moment. It is apart from `status`, so that offline reports load no HTTP client."""

from dataclasses import dataclass

from keyturn.consumers import UnmodelledRead
from keyturn.kube.kinds.workload import Workload
from keyturn.kube.refs import Ref
from keyturn.plan.steps import Step
from keyturn.verdicts import KeyStatus, Verdict


@dataclass(repr=False)
class Status:
    readings: list[KeyStatus]
    # What a refresh would do, which says why a workload stays behind.
    steps: list[Step]
    outside: list[tuple[Workload, UnmodelledRead]]
    notes: list[str]
    # The objects asked about.
    objects: frozenset[Ref]
    # A running container requires a key or an object that is gone, so nothing says what it holds.
    orphaned: bool = False

    @property
    def is_stale(self) -> bool:
        return any(reading.verdict is Verdict.STALE for reading in self.readings)

    @property
    def beyond_doubt(self) -> bool:
        outside = any(read.object in self.objects for _, read in self.outside)
        return (
            not outside and not self.orphaned and all(reading.verdict is Verdict.CURRENT for reading in self.readings)
        )
