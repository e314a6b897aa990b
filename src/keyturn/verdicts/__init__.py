"""TODO"""

from keyturn.verdicts.inference import KUBELET_SECONDS, WORST_FIRST, Evidence, Histories, KeyStatus, Verdict, assess

__all__ = ["KUBELET_SECONDS", "WORST_FIRST", "Evidence", "Histories", "KeyStatus", "Verdict", "assess"]
