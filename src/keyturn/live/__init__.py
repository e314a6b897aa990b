"""TODO"""

from keyturn.live.audit import audit
from keyturn.live.planning import check_permissions, observe, plan_input, plan_refresh
from keyturn.live.probe import look
from keyturn.live.snapshot import read_objects, read_snapshot
from keyturn.live.status import read_status
from keyturn.live.workloads import WorkloadList, list_workloads, read_workload

__all__ = [
    "WorkloadList",
    "audit",
    "check_permissions",
    "list_workloads",
    "look",
    "observe",
    "plan_input",
    "plan_refresh",
    "read_objects",
    "read_snapshot",
    "read_status",
    "read_workload",
]
