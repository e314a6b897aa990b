"""When a restart may begin, as far as the clock decides: after the fold and the pause period, and in a window."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from keyturn.controller.reload.situation import Situation, cargo
from keyturn.controller.reload.windows import WINDOW, Windows
from keyturn.go.durations import parse_seconds
from keyturn.history import Change, ChangeId
from keyturn.kube.kinds.rolling import RollingWorkload
from keyturn.kube.kinds.workload import Workload
from keyturn.kube.metadata import annotations
from keyturn.kube.well_known import RELOADER_DOMAIN
from keyturn.plan import Options

PAUSE_PERIOD = f"deployment.{RELOADER_DOMAIN}/pause-period"


@dataclass(frozen=True, slots=True)
class RestartTiming:
    options: Options
    # How long a restart waits for further changes.
    fold: float
    # For workloads that name none.
    windows: Windows
    pause_annotation: str = PAUSE_PERIOD

    def folding(self, situation: Situation, changes: Mapping[ChangeId, Change], now: float) -> float:
        """How many more seconds these wait for further changes."""
        workload = situation.workload
        wait = min(situation.found_at(changes)) + self.fold - time.monotonic()
        # Reloader passes over a period that it cannot read.
        period = parse_seconds(annotations(workload.body).get(self.pause_annotation, ""))
        if period and isinstance(workload, RollingWorkload) and workload.has_pause_period:
            wait = max(wait, cargo(changes).changed + period - now)
        return wait

    def opening(self, workload: Workload, now: float) -> float:
        """When its window is next open. Raises InputError if that cannot be read."""
        text = (annotations(workload.template) | annotations(workload.body)).get(WINDOW)
        return (self.windows if text is None else Windows.parse(text)).opening(now)
