"""Verdicts from reading inside containers. Values are compared here and go no further."""

import asyncio
import re
from collections.abc import Iterable, Sequence

from keyturn.cluster.client import Client
from keyturn.cluster.exec import ReadFailure, read_file
from keyturn.consumers import Catalog, File, Part, Variable, content
from keyturn.kube.pods import Role
from keyturn.kube.refs import KeyRef
from keyturn.values import Value
from keyturn.verdicts import Evidence, KeyStatus, Verdict

# A process that exec starts gets the environment that its container started with.
_ENVIRONMENT = "/proc/self/environ"


async def probe(client: Client, readings: Iterable[KeyStatus], catalog: Catalog) -> None:
    """Replace each inference that a look inside can settle."""
    for reading, seen in await look(client, readings, catalog):
        if isinstance(seen, ReadFailure):
            if reading.verdict is not Verdict.STALE:
                reading.likely_current = reading.verdict is Verdict.CURRENT
                reading.verdict, reading.reason = Verdict.UNCONFIRMED, f"the probe failed: {seen.value}"
        elif seen is False:
            reading.verdict, reading.evidence, reading.reason = (
                Verdict.STALE,
                Evidence.OBSERVED,
                "it holds another value",
            )
        elif seen and _process_has_what_we_saw(reading):
            reading.verdict, reading.evidence, reading.reason = Verdict.CURRENT, Evidence.OBSERVED, "it holds the value"
        elif seen and reading.verdict is Verdict.UNCONFIRMED:
            reading.evidence = Evidence.OBSERVED
            reading.reason = "the file holds the value, but the process may have read an earlier one"


async def look(
    client: Client, readings: Iterable[KeyStatus], catalog: Catalog
) -> list[tuple[KeyStatus, bool | ReadFailure | None]]:
    """For each running container, whether it has the key's present value. None where a look cannot tell."""
    places = [
        (reading, (reading.workload.ref.namespace, reading.pod_name, reading.container.name, _path(reading)))
        for reading in readings
        if reading.running and reading.container.role is not Role.INIT and getattr(reading.read.into, "certain", True)
    ]
    distinct = list({place for _, place in places})
    files = dict(zip(distinct, await asyncio.gather(*(read_file(client, *place) for place in distinct)), strict=True))
    return [(reading, _compare(reading, files[place], catalog)) for reading, place in places]


def _path(reading: KeyStatus) -> str:
    into = reading.read.into
    return into.path if isinstance(into, File) else _ENVIRONMENT


def _process_has_what_we_saw(reading: KeyStatus) -> bool:
    could_have_changed = reading.container.follows(reading.read) and not reading.cached
    return not could_have_changed or reading.rereads or reading.verdict is Verdict.CURRENT


def _compare(reading: KeyStatus, found: Value | ReadFailure, catalog: Catalog) -> bool | ReadFailure | None:
    """Removing a key can uncover another, so what is expected comes from the container as it should be now."""
    into = reading.read.into
    if isinstance(into, File):
        file = reading.container.files.get(into.path)
        expected = content(file.source, catalog) if file else None
        if isinstance(found, Value):
            return found.reveal() == expected
        return expected is None if found is ReadFailure.ABSENT else found
    if isinstance(found, ReadFailure):
        return ReadFailure.FAILED if found is ReadFailure.ABSENT else found
    entries = (entry.partition(b"=") for entry in found.reveal().split(b"\0"))
    actual = {name: text for name, _, text in entries}.get(into.name.encode())
    return _compare_variable(reading.container.variables.get(into.name), actual, reading.read.source, catalog)


def _compare_variable(variable: Variable | None, actual: bytes | None, key: KeyRef, catalog: Catalog) -> bool | None:
    if variable is None:
        # The image may set a variable of the same name.
        return True if actual is None else None
    if actual is None or _fits(variable.parts, actual, catalog):
        return actual is not None
    # Of several keys in one variable, blame this one only if no value of the others would explain it.
    others = {part for part in variable.keys if part != key}
    return None if _fits([None if part in others else part for part in variable.parts], actual, catalog) else False


def _fits(parts: Sequence[Part | None], actual: bytes, catalog: Catalog) -> bool:
    """Parts that are not known match anything."""
    pieces = [b""]
    for part in parts:
        known = None if part is None else content(part, catalog)
        if known is None:
            pieces.append(b"")
        else:
            pieces[-1] += known
    if len(pieces) == 1:
        return actual == pieces[0]
    # Atomic groups take each middle piece at its first place, which keeps the match linear.
    first, *middle, last = map(re.escape, pieces)
    pattern = first + b"".join(b"(?>.*?" + piece + b")" for piece in middle) + b".*" + last
    return re.fullmatch(pattern, actual, re.DOTALL) is not None
