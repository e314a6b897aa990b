"""When a restart may begin, as far as the clock decides: after the debounce and pause periods, and inside a window."""

from dataclasses import dataclass

from keyturn.consumers import ReloaderSettings
from keyturn.controller.reload.windows import Windows
from keyturn.go import parse_seconds
from keyturn.kube.kinds import RollingWorkload, Workload
from keyturn.kube.metadata import annotations
from keyturn.kube.well_known import RESTART_WINDOW


@dataclass(frozen=True, slots=True)
class RestartTiming:
    """The controller's settings for when it restarts."""

    # How long a restart waits for further changes, so that several lead to one rollout. The flag is `--fold`.
    debounce: float
    # For workloads that name no window of their own.
    windows: Windows

    def window_opens_at(self, workload: Workload, now: float) -> float:
        """Return when the workload's window is next open. Raises InputError if its annotation cannot be read."""
        text = (annotations(workload.template) | workload.annotations).get(RESTART_WINDOW)
        return (self.windows if text is None else Windows.parse(text)).next_opening(now)


def pause_period(workload: Workload, reloader: ReloaderSettings) -> float:
    """Return the seconds for which Reloader's `pause-period` holds back a restart after a change.

    As in Reloader, a period that Go cannot parse, such as `1d`, counts as none.
    """
    if not (isinstance(workload, RollingWorkload) and workload.has_pause_period):
        return 0
    return parse_seconds(workload.annotations.get(reloader.names.pause_period, "")) or 0
