"""The controller's part in policies: generate and mutate-existing rules, run on the state of the cluster.

An object that such a rule matches is its trigger. A trigger is reconciled whenever it changes, and whenever something
changes that its rules read or made. `reconcile.background_rules` is the entry point.
"""

__all__ = ["reconcile"]
