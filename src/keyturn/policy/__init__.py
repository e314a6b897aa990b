"""Kyverno's ClusterPolicy and Policy, run as functions of objects.

The engine is synchronous and changes none of its arguments. It reads other objects only through `lookups.Cluster`,
which its caller supplies. Other packages import the modules below directly:

- `load` checks policy files and compiles them into the `rules.Policies` that everything else takes.
- `engine` answers one `request` with `results`: it mutates, validates, generates and patches other objects.
- `simulate` runs all of those over a list of documents, for `--policy`, and `testing` runs `kyverno-test.yaml`.
- `nondeterminism` keeps the results of random() and the clock from changing at each run.
- `objects` knows how the API server stores an object, and `ownership` marks a generated one.

Rules are built on `variables`, which fills in `{{ ... }}` with the expressions of `jmespath`. `redact` keeps secret
values out of their messages.
"""

__all__ = [
    "engine",
    "load",
    "lookups",
    "nondeterminism",
    "objects",
    "ownership",
    "request",
    "results",
    "rules",
    "simulate",
    "testing",
]
