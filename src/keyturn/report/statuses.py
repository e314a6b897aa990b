"""Containers' verdicts, for `status` and the end of a run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from keyturn.consumers import UnmodelledRead
from keyturn.kube.kinds.workload import Workload
from keyturn.kube.objects import Object
from keyturn.kube.pods import Role
from keyturn.plan import Action, StatusReport
from keyturn.report.terminal import coloured, counted, listed, table
from keyturn.verdicts import WORST_FIRST, KeyStatus, Summary, Verdict


def how(reading: KeyStatus) -> str:
    return f"{reading.read.via} (init)" if reading.container.role is Role.INIT else reading.read.via


def reading_data(reading: KeyStatus) -> Object:
    return {
        "namespace": reading.workload.ref.namespace,
        "workload": str(reading.workload.ref),
        "pod": reading.pod_name,
        "container": reading.container.name,
        "object": str(reading.read.source.object),
        "key": reading.read.source.key,
        "via": reading.read.via,
        "verdict": reading.verdict,
        "evidence": reading.evidence,
        "reason": reading.reason,
    }


def outside_data(outside: Iterable[tuple[Workload, UnmodelledRead]]) -> list[Object]:
    return [
        {
            "namespace": workload.ref.namespace,
            "workload": str(workload.ref),
            "via": read.via,
            "object": read.object and str(read.object),
        }
        for workload, read in outside
    ]


def outside_notes(outside: Iterable[tuple[Workload, UnmodelledRead]]) -> Iterator[str]:
    users = defaultdict(list)
    for workload, read in outside:
        users[read, workload.ref.namespace].append(str(workload.ref))
    for (read, namespace), names in users.items():
        using = f", which uses {read.object}" if read.object else ""
        yield f"outside Keyturn's model, so not followed: {listed(names)} in {namespace}, through {read.via}{using}"


def note_lines(notes: Iterable[str]) -> list[str]:
    lines = [f"Note: {note}" for note in dict.fromkeys(notes)]
    return ["", *lines] if lines else []


def reading_table(readings: Sequence[KeyStatus], indent: str = "") -> list[str]:
    """One row for the keys that a container has from one object in the same state."""
    rows: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for reading in sorted(readings, key=lambda reading: WORST_FIRST.index(reading.verdict)):
        place = (
            reading.workload.ref.namespace,
            reading.pod_name,
            reading.container.name,
            str(reading.read.source.object),
        )
        why = "" if reading.verdict is Verdict.CURRENT else reading.reason
        rows[*place, how(reading), coloured(reading.verdict), reading.evidence, why].append(reading.read.source.key)
    cells = [("NAMESPACE", "POD", "CONTAINER", "OBJECT", "KEY", "VIA", "VERDICT", "EVIDENCE", "WHY")]
    lines = [list(cells[0]), *([*row[:4], listed(keys, 3), *row[4:]] for row, keys in rows.items())]
    first = 0 if len({row[0] for row in rows}) > 1 else 1
    last = None if any(row[-1] for row in rows) else -1
    return table([line[first:last] for line in lines], indent)


def tally(readings: Iterable[KeyStatus]) -> str:
    """Each container counts once, by its worst verdict."""
    summary = Summary(readings)
    if not summary.containers:
        return "No running container reads it."
    counts, observed = summary.counts, summary.observed
    inferred = len(summary.containers) - observed
    evidence = (
        f"{observed} observed, {inferred} inferred" if observed and inferred else "observed" if observed else "inferred"
    )
    verdicts = ", ".join(f"{counts[verdict]} {coloured(verdict)}" for verdict in WORST_FIRST if counts[verdict])
    return f"{counted(len(summary.containers), 'container')}: {verdicts} ({evidence})."


def status_lines(status: StatusReport, *, probed: bool) -> list[str]:
    stuck = [
        f"{step.workload.ref.qualified}: {step.reason}"
        for step in status.steps
        if step.to_evict or step.action in (Action.SKIP, Action.BLOCKED, Action.WAIT)
    ]
    lines = (
        [*reading_table(status.statuses), "", tally(status.statuses)]
        if status.statuses
        else ["No running container reads a key."]
    )
    if not probed and any(reading.verdict is Verdict.UNCONFIRMED for reading in status.statuses):
        lines.append("--probe reads inside the containers, and settles most doubts.")
    fixable = {r.read.source.object for step in status.steps if step.acts for r in step.to_update}
    lines += [f"To bring them up to date: keyturn refresh {ref} -n {ref.namespace}" for ref in sorted(fixable)]
    return lines + note_lines([*stuck, *status.notes, *outside_notes(status.unmodelled)])


def status_data(status: StatusReport) -> Object:
    held = {id(r): step.reason for step in status.steps if step.reason for r in step.to_update}
    return {
        "consumers": [reading_data(reading) | {"obstacle": held.get(id(reading))} for reading in status.statuses],
        "outside": outside_data(status.unmodelled),
        "notes": status.notes,
    }
