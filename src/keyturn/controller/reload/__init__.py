"""Delivering each change of a Secret or ConfigMap to the workloads that have opted in, as Reloader does.

`reloading` is the feature. Work flows through its modules in this order:

1. `subscriptions` knows which workloads have opted in, and to which objects.
2. The package `observe` notices when a key of such an object changes, and keeps its history.
3. `reconciler` is woken for each workload that reads the object. It plans as the commands do (`workload_plan`), asks
   `next_action` what to do, and does it.
4. `timing` and `windows` say when a restart may begin, and `reports` tells users what happened.
"""

from keyturn.controller.reload.feature import reloading
from keyturn.controller.reload.timing import RestartTiming
from keyturn.controller.reload.windows import Windows

__all__ = ["RestartTiming", "Windows", "reloading"]
