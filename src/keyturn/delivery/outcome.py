"""What a run did and did not do."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeAlias

from keyturn.cluster.client import Client
from keyturn.errors import KeyturnError
from keyturn.kube.refs import Ref
from keyturn.plan import Diff, Plan, Step
from keyturn.verdicts import KeyStatus, Verdict

# Told what is happening to which object, as it happens.
Progress: TypeAlias = Callable[[Ref | None, str], None]


class StepState(StrEnum):
    DONE = "done"
    SKIPPED = "skipped"
    # Nothing is wrong with the new value, but some Pods could not be replaced.
    BLOCKED = "blocked"
    FAILED = "failed"
    NOT_STARTED = "not started"


@dataclass(slots=True)
class StepResult:
    step: Step
    state: StepState
    detail: str = ""


@dataclass
class Delivery:
    """What the steps of one run share."""

    client: Client
    plan: Plan
    progress: Progress
    deadline: float
    # Workloads whose new Pods look unwell. While there is one, no further rollout starts.
    troubled: set[Ref] = field(default_factory=set)

    def note_health(self, ref: Ref, is_well: bool) -> None:
        (self.troubled.discard if is_well else self.troubled.add)(ref)

    @property
    def time_left(self) -> float:
        return self.deadline - time.monotonic()


@dataclass(repr=False)
class Outcome:
    plan: Plan
    written: list[Diff] = field(default_factory=list)
    # Sent, with no answer that says whether they landed.
    unsure: list[Diff] = field(default_factory=list)
    results: list[StepResult] = field(default_factory=list)
    # As last seen.
    readings: list[KeyStatus] = field(default_factory=list)
    # What cut the run short.
    error: KeyturnError | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def unwritten(self) -> list[Diff]:
        written = {found.ref for found in self.written + self.unsure}
        return [found for found in self.plan.writes if found.ref not in written]

    @property
    def behind(self) -> list[KeyStatus]:
        return [reading for reading in self.readings if reading.verdict is not Verdict.CURRENT]

    @property
    def delivered(self) -> bool:
        """Every step finished, and no container is known to be stale but those skipped by choice."""
        skipped = {result.step.workload.ref for result in self.results if result.state is StepState.SKIPPED}
        stale = [reading for reading in self.readings if reading.verdict is Verdict.STALE and self.plan.is_due(reading)]
        return (
            self.error is None
            and all(result.state in (StepState.DONE, StepState.SKIPPED) for result in self.results)
            and all(reading.workload.ref in skipped for reading in stale)
        )

    @property
    def beyond_doubt(self) -> bool:
        """What --strict asks for: nothing skipped, unconfirmed or outside the model."""
        outside = any(read.object in self.plan.scope.objects for _, read in self.plan.outside)
        return (
            self.delivered and not self.behind and not outside and all(r.state is StepState.DONE for r in self.results)
        )
