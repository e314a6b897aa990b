"""The findings of `check`, as text and as JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence

from keyturn.checks.findings import Finding, Severity
from keyturn.checks.run import CheckReport
from keyturn.report.terminal import coloured, counted


def sentence(finding: Finding) -> str:
    """Return a finding and its fix as one text that stands alone, for the formats that show only one."""
    name = finding.object if finding.location else finding.object.qualified
    return f"{name}: {finding.problem.message}; {finding.problem.fix}"


def finding_lines(report: CheckReport) -> Iterator[str]:
    """Yield the findings and a summary. Each opens with FILE:LINE, which editors and CI logs turn into a link."""
    words = {severity: coloured(severity.value) for severity in Severity}
    for ref, location, problem in report.findings:
        place, name = (location, f"{ref}: ") if location else (ref.qualified, "")
        yield _one_line(f"{place}: {words[problem.severity]} [{problem.rule}] {name}{problem.message}")
        yield _one_line(f"    fix: {problem.fix}")
    if report.findings:
        yield ""
    checked = f"{counted(report.workloads, 'workload')} among {counted(report.objects, 'object')}"
    ignored = f" ({report.ignored} ignored)" if report.ignored else ""
    yield f"Checked {checked}: {_tally(report.findings)}{ignored}."


def findings_data(report: CheckReport) -> dict[str, object]:
    """Return the report as JSON data."""
    return {"findings": list(map(_data, report.findings)), "ignored": report.ignored, "skipped": report.skipped}


def _data(finding: Finding) -> dict[str, object]:
    ref, location, problem = finding
    return {
        "rule": problem.rule,
        "severity": problem.severity.value,
        "file": location.file if location else None,
        "line": location.line if location else None,
        "message": sentence(finding),
        "fix": problem.fix,
        "namespace": ref.namespace,
        "object": str(ref),
        "about": str(problem.about) if problem.about else None,
        "key": problem.key,
    }


def _tally(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.problem.severity for finding in findings)
    return ", ".join(counted(counts[severity], severity) for severity in Severity if counts[severity]) or "no findings"


def _one_line(text: str) -> str:
    """Escape line breaks, so that a name with one in it cannot pass for another finding."""
    return text.replace("\n", "\\n")
