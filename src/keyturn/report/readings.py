"""Containers' verdicts, for `status` and the end of a run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from keyturn.consumers import UnmodelledRead
from keyturn.kube.kinds.workload import Workload
from keyturn.kube.objects import Object
from keyturn.kube.pods import Role
from keyturn.plan import Action, Status
from keyturn.report.terminal import coloured, counted, listed, table
from keyturn.verdicts import WORST_FIRST, Evidence, KeyStatus, Verdict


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
    by_container = defaultdict(list)
    for reading in readings:
        by_container[id(reading.pod), reading.container.name].append(reading)
    if not by_container:
        return "No running container reads it."
    counts = Counter(min((r.verdict for r in each), key=WORST_FIRST.index) for each in by_container.values())
    observed = sum(all(r.evidence is Evidence.OBSERVED for r in each) for each in by_container.values())
    inferred = len(by_container) - observed
    evidence = (
        f"{observed} observed, {inferred} inferred" if observed and inferred else "observed" if observed else "inferred"
    )
    verdicts = ", ".join(f"{counts[verdict]} {coloured(verdict)}" for verdict in WORST_FIRST if counts[verdict])
    return f"{counted(len(by_container), 'container')}: {verdicts} ({evidence})."


def status_lines(status: Status, *, probed: bool) -> list[str]:
    stuck = [
        f"{step.workload.ref.qualified}: {step.reason}"
        for step in status.steps
        if step.held or step.action in (Action.SKIP, Action.BLOCKED, Action.WAIT)
    ]
    lines = (
        [*reading_table(status.readings), "", tally(status.readings)]
        if status.readings
        else ["No running container reads a key."]
    )
    if not probed and any(reading.verdict is Verdict.UNCONFIRMED for reading in status.readings):
        lines.append("--probe reads inside the containers, and settles most doubts.")
    fixable = {r.read.source.object for step in status.steps if step.acts for r in step.due}
    lines += [f"To bring them up to date: keyturn refresh {ref} -n {ref.namespace}" for ref in sorted(fixable)]
    return lines + note_lines([*stuck, *status.notes, *outside_notes(status.outside)])


def status_data(status: Status) -> Object:
    held = {id(r): step.reason for step in status.steps if step.reason for r in step.due}
    return {
        "consumers": [reading_data(reading) | {"obstacle": held.get(id(reading))} for reading in status.readings],
        "outside": outside_data(status.outside),
        "notes": status.notes,
    }
