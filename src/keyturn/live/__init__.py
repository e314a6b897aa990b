"""Reading a live cluster for the pure packages. Nothing here changes the cluster.

`read_snapshot` gathers what a plan needs, and `plan_live` plans from it, with a look inside the containers if the user
asked for one. `plan_input`, `plan_refresh`, `read_status` and `read_for_check` do that for one command each.
"""

from keyturn.live.check import read_for_check
from keyturn.live.planning import plan_input, plan_live, plan_refresh, read_status, require_namespace
from keyturn.live.probe import probe
from keyturn.live.snapshot import read_object, read_objects, read_snapshot
from keyturn.live.workloads import WorkloadList, list_workloads, read_workload

__all__ = [
    "WorkloadList",
    "list_workloads",
    "plan_input",
    "plan_live",
    "plan_refresh",
    "probe",
    "read_for_check",
    "read_object",
    "read_objects",
    "read_snapshot",
    "read_status",
    "read_workload",
    "require_namespace",
]
