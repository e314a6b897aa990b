"""The error rules, as a plan applies them to a workload whose objects it is about to change."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from keyturn.checks.files import unreadable_mode
from keyturn.checks.ignores import covers, ignored_rules
from keyturn.checks.scope import CheckedPod, CheckScope
from keyturn.consumers import Catalog
from keyturn.kube.kinds import Workload
from keyturn.kube.refs import KeyRef, Ref


class Breakage(NamedTuple):
    """Something that is wrong for a workload after a change of `object`."""

    object: Ref
    message: str
    stops_start: bool
    # Whether the change causes the fault, or writes the key concerned and leaves the fault in place.
    is_caused: bool


def breakages(workload: Workload, before: Catalog, after: Catalog, changed: Collection[KeyRef]) -> list[Breakage]:
    """Return what is wrong for a workload and its running Pods once the keys `changed` are written.

    A subPath that names no file counts, because it may be harmless in a manifest but not as the result of a change. An
    ignore annotation excuses only an unreadable file, which the program may not need.
    """
    earlier, later = _pods(workload, before), _pods(workload, after)
    # A workload that lacked the whole object is no worse off for lacking one of its keys.
    known = {(fault.object, fault.key) for pod in earlier for each in pod.containers for fault in each.faults}
    found = {}
    for fault in (fault for pod in later for each in pod.containers for fault in each.faults):
        is_new = known.isdisjoint({(fault.object, fault.key), (fault.object, None)})
        is_caused = is_new or KeyRef(fault.object, fault.key or "") in changed
        found[fault.message] = Breakage(fault.object, fault.message, fault.stops_start, is_caused)
    if not covers([*ignored_rules(workload.body), *ignored_rules(workload.template)], "unreadable-mode"):
        excused = {ref for ref, _ in _unreadable(earlier)} | {ref for ref, key in known if key is None}
        for ref, message in _unreadable(later):
            found[message] = Breakage(ref, message, False, ref not in excused)
    return list(found.values())


def _pods(workload: Workload, catalog: Catalog) -> list[CheckedPod]:
    return [CheckedPod(workload, body, CheckScope(catalog)) for body in (workload.template, *workload.pods)]


def _unreadable(pods: list[CheckedPod]) -> Iterator[tuple[Ref, str]]:
    return ((problem.about, problem.message) for pod in pods for problem in unreadable_mode(pod) if problem.about)
