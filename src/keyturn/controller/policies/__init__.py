"""Generate and mutate-existing rules, run on the cluster's state: one turn for each trigger."""

__all__ = ["reconcile"]
