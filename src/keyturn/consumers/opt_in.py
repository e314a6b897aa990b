"""What a workload declares about changes."""

from keyturn.kube.kinds.workload import Workload
from keyturn.kube.metadata import annotations
from keyturn.kube.well_known import ON_CHANGE

ON_CHANGE_VALUES = ("auto", "refresh", "restart", "ignore")


def on_change(workload: Workload) -> str:
    """Return what the workload declares in `keyturn.dev/on-change`, on itself or else on its Pods."""
    for holder in (workload.body, workload.template, *workload.pods[:1]):
        if ON_CHANGE in annotations(holder):
            return str(annotations(holder)[ON_CHANGE]).strip().lower()
    return "auto"
