"""`--policy`: running policies over a list of documents, to give what a cluster with those policies would hold."""

from keyturn.policy.simulate.simulation import apply_policies

__all__ = ["apply_policies"]
