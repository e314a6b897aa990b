"""The report of `keyturn test`, as text and as JSON."""

from collections.abc import Sequence
from typing import Any

from keyturn.policy.testing import UNMATCHED, CaseResult
from keyturn.report.terminal import coloured, counted, table


def case_lines(cases: Sequence[CaseResult]) -> list[str]:
    """Return a table of the cases, then the cause of each failure, and then the totals."""
    lines = table([(_verdict(case), f"{case.policy}/{case.rule}", case.resource, case.actual) for case in cases])
    for case in cases:
        if not case.is_ok:
            cause = f": {case.message}" if case.message else ""
            lines.append(f"{case.location}: {case.resource}: expected {case.expected}, got {case.actual}{cause}")
    counts = _counts(cases)
    apart = f", {counts[UNMATCHED]} skipped because the rule never matched" if counts[UNMATCHED] else ""
    return [*lines, f"{counted(len(cases), 'case')}: {counts['passed']} passed, {counts['failed']} failed{apart}"]


def case_data(cases: Sequence[CaseResult]) -> dict[str, Any]:
    """Return the cases and their totals, for `-o json`."""
    rows = [
        {
            "file": case.location.file,
            "line": case.location.line,
            "policy": case.policy,
            "rule": case.rule,
            "resource": case.resource,
            "expected": case.expected,
            "actual": case.actual,
            "ok": case.is_ok,
            "message": case.message,
        }
        for case in cases
    ]
    return {"cases": rows, "summary": _counts(cases)}


def _verdict(case: CaseResult) -> str:
    return coloured("failed" if not case.is_ok else "skipped" if case.actual == UNMATCHED else "passed")


def _counts(cases: Sequence[CaseResult]) -> dict[str, int]:
    failed = sum(not case.is_ok for case in cases)
    unmatched = sum(case.is_ok and case.actual == UNMATCHED for case in cases)
    return {"passed": len(cases) - failed - unmatched, "failed": failed, UNMATCHED: unmatched}
