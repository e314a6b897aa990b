"""What a look inside a container proves. `live.probe` does the looking, and values go no further than this module."""

import re
from collections.abc import Iterable, Sequence

import msgspec

from keyturn.consumers import Catalog, File, Part, Variable, content
from keyturn.history import ANY_KEY
from keyturn.kube.pods import Role
from keyturn.kube.refs import KeyRef
from keyturn.snapshot import ProbeResult
from keyturn.values import Value
from keyturn.verdicts.status import Evidence, KeyStatus, Verdict
from keyturn.wording import listed

# A process that exec starts gets the environment that its container started with.
_ENVIRONMENT = "/proc/self/environ"
_SET_BY_RUNTIME = ("HOME", "HOSTNAME", "PATH", "TERM")


def path_to_probe(status: KeyStatus) -> str | None:
    """Return the file in the container that shows this read, or None if no file can."""
    into = status.read.into
    if not status.is_running or status.container.role is Role.INIT or status.read.is_by_annotation:
        return None
    if isinstance(into, File):
        return into.path if into.certain and status.read.source.key != ANY_KEY else None
    return _ENVIRONMENT


def probe_could_settle(status: KeyStatus) -> bool:
    """Whether a probe could show that the container holds the value. It cannot show when a process read a file."""
    may_have_read_once = status.container.follows(status.read) and not status.rereads and not status.node_may_cache
    return path_to_probe(status) is not None and not may_have_read_once


def compare_probe(status: KeyStatus, found: Value | None, catalog: Catalog) -> ProbeResult:
    """Compare what was found at `path_to_probe`, or None for no such file, with what should be there.

    Removing a key can uncover another one, so what is expected comes from the container as it should be now.
    """
    into = status.read.into
    if isinstance(into, File):
        file = status.container.files.get(into.path)
        expected = content(file.source, catalog) if file else None
        return ProbeResult(expected == (None if found is None else found.reveal()))
    if found is None:
        return ProbeResult(None, "it could not be read")
    entries = (entry.partition(b"=") for entry in found.reveal().split(b"\0"))
    environment = {name.decode(errors="replace"): text for name, _, text in entries if name}
    if status.read.source.key == ANY_KEY:
        return _look_for_leftovers(status, environment)
    actual = environment.get(into.name)
    return ProbeResult(_has_key(status.container.variables.get(into.name), actual, status.read.source, catalog))


def with_probe(status: KeyStatus, probe: ProbeResult | None) -> KeyStatus:
    """Return the status with what a probe adds to the inferred verdict."""
    if probe is None:
        return status
    if probe.failure and status.verdict is not Verdict.STALE:
        was_current = status.verdict is Verdict.CURRENT
        reason = f"the probe failed: {probe.failure}"
        return msgspec.structs.replace(status, verdict=Verdict.UNCONFIRMED, reason=reason, likely_current=was_current)
    if probe.remark and status.verdict is Verdict.UNCONFIRMED:
        return msgspec.structs.replace(status, reason=probe.remark, likely_current=True)
    if probe.has_value is False:
        return _observed(status, Verdict.STALE, "it holds another value")
    if probe.has_value and _process_has_what_was_seen(status):
        return _observed(status, Verdict.CURRENT, "it holds the value")
    if probe.has_value and status.verdict is Verdict.UNCONFIRMED:
        reason = "the file holds the value, but the process may have read an earlier one"
        return _observed(status, Verdict.UNCONFIRMED, reason)
    return status


def _look_for_leftovers(status: KeyStatus, names: Iterable[str]) -> ProbeResult:
    """Look for variables that `envFrom` may have made from keys which are gone, and whose names are not known."""
    prefix, environment = status.read.place.removesuffix(ANY_KEY), status.container.environment
    unexplained = sorted(
        name
        for name in names
        if name.startswith(prefix)
        and name not in environment.variables
        and name not in _SET_BY_RUNTIME
        and not environment.may_come_from_a_service(name)
    )
    if not unexplained:
        return ProbeResult(True)
    shown = listed(unexplained, 3)
    return ProbeResult(
        None, remark=f"no key sets its variable {shown}: that comes from its image, or from a removed key"
    )


def _observed(status: KeyStatus, verdict: Verdict, reason: str) -> KeyStatus:
    return msgspec.structs.replace(status, verdict=verdict, reason=reason, evidence=Evidence.OBSERVED)


def _process_has_what_was_seen(status: KeyStatus) -> bool:
    """Whether the process must have what the probe saw. A mounted file may have changed after the process read it."""
    file_could_have_changed = status.container.follows(status.read) and not status.node_may_cache
    return not file_could_have_changed or status.rereads or status.verdict is Verdict.CURRENT


def _has_key(variable: Variable | None, actual: bytes | None, key: KeyRef, catalog: Catalog) -> bool | None:
    """Whether the `actual` text of a variable has the key's present value. None if that cannot be told."""
    if variable is None:
        # The variable should be gone, but the image may set one of the same name.
        return True if actual is None else None
    if actual is None:
        return False
    if _fits(variable.parts, actual, catalog):
        return True
    # Of several keys in one variable, blame this one only if no value of the others would explain the difference.
    others = {part for part in variable.keys if part != key}
    return None if _fits([None if part in others else part for part in variable.parts], actual, catalog) else False


def _fits(parts: Sequence[Part | None], actual: bytes, catalog: Catalog) -> bool:
    """Whether the parts spell `actual`. A part that is None or is not known matches any text."""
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
