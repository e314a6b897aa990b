"""`keyturn test`: reading Kyverno's `kyverno-test.yaml` files, and running their cases with no cluster."""

from keyturn.policy.testing.runner import UNMATCHED, CaseResult, run_suite
from keyturn.policy.testing.suite import find_suites, read_suites

__all__ = ["UNMATCHED", "CaseResult", "find_suites", "read_suites", "run_suite"]
