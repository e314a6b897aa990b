"""Who reads which key of a Secret or ConfigMap, and how. Pure: no files and no network."""

from keyturn.consumers.containers import Container, Read, containers, reads
from keyturn.consumers.declared import declared_workloads
from keyturn.consumers.described import AVP_PATH, FILLED_LATER, Described, Flaw, describe, is_unresolved
from keyturn.consumers.environment import MAX_VARIABLE_BYTES, Argument, Part, Unknown, Unresolved, Variable, content
from keyturn.consumers.faults import Fault, Rule
from keyturn.consumers.mounts import Mount
from keyturn.consumers.objects import Catalog
from keyturn.consumers.opt_in import ON_CHANGE_VALUES, on_change
from keyturn.consumers.outside import UnmodelledRead, unmodelled_reads
from keyturn.consumers.reloader import AnnotationNames, Reloader, entries, is_literal, matches
from keyturn.consumers.volumes import Entry, File

__all__ = [
    "AVP_PATH",
    "FILLED_LATER",
    "MAX_VARIABLE_BYTES",
    "ON_CHANGE_VALUES",
    "AnnotationNames",
    "Argument",
    "Catalog",
    "Container",
    "Described",
    "Entry",
    "Fault",
    "File",
    "Flaw",
    "Mount",
    "Part",
    "Read",
    "Reloader",
    "Rule",
    "Unknown",
    "UnmodelledRead",
    "Unresolved",
    "Variable",
    "containers",
    "content",
    "declared_workloads",
    "describe",
    "entries",
    "is_literal",
    "is_unresolved",
    "matches",
    "on_change",
    "reads",
    "unmodelled_reads",
]
