"""Whether each container holds the present value of each key that it reads. It calls no server.

`assess` gives one `KeyStatus` for each read in a snapshot: `current`, `stale`, or `unconfirmed` where there is doubt.
It infers that from when the key changed and when the container started (`inference`, `starts`), unless the snapshot
has a look inside the container (`probes`). A status never changes afterwards, and `Summary` is the one way to count
statuses by container.
"""

from keyturn.verdicts.assess import assess
from keyturn.verdicts.inference import KUBELET_SECONDS
from keyturn.verdicts.probes import compare_probe, path_to_probe
from keyturn.verdicts.status import WORST_FIRST, KeyStatus, Summary, Verdict, worst_verdict

__all__ = [
    "KUBELET_SECONDS",
    "WORST_FIRST",
    "KeyStatus",
    "Summary",
    "Verdict",
    "assess",
    "compare_probe",
    "path_to_probe",
    "worst_verdict",
]
