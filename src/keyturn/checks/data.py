"""Rules about what a Secret or ConfigMap holds."""

import json
import re
from collections.abc import Iterator

from keyturn.checks.findings import ERROR, WARNING, Problem
from keyturn.checks.scope import CheckedObject, CheckScope
from keyturn.kube.data import DATA_FIELDS, is_key
from keyturn.kube.objects import at, mapping, text
from keyturn.kube.well_known import LAST_APPLIED

# The API server's limit on the sum of an object's decoded values.
_MAX_BYTES = 2**20
# The names of keys that hold a credential, and any name that is spelled like a variable.
_CREDENTIAL = re.compile(
    r"(?i:(?<!ht)(?<!pg)pass(?:word|wd|phrase)?|pwd|secret|token|user(?:name)?|(?<![.])key|key.?id|dsn|ur[il])\Z"
    r"|\A[A-Z][A-Z0-9_]*\Z"
)
_ONE_LINE = re.compile(rb"[^\r\n]+[\r\n]+")


def invalid_data(checked: CheckedObject, scope: CheckScope) -> Iterator[Problem]:
    """Report each entry that the API server would refuse, unless a later step may still fill it in."""
    for entry in checked.invalid_entries:
        if entry.is_pending and not scope.rendered:
            continue
        key = str(entry.field[-1]) if len(entry.field) > 1 and is_key(str(entry.field[-1])) else None
        rule, fix = "invalid-data", "correct the entry"
        if entry.message.endswith("base64"):
            plain = "stringData" if checked.ref.kind == "Secret" else "data"
            rule, fix = "bad-base64", f"encode it with `printf %s VALUE | base64 -w0`, or move it to {plain}"
        problem, _, advice = entry.message.partition("; ")
        yield Problem(rule, ERROR, entry.field, f"the API server refuses it: {problem}", advice or fix, key=key)


def object_too_large(checked: CheckedObject, _scope: CheckScope) -> Iterator[Problem]:
    """Report an object whose values are together larger than the API server allows."""
    if checked.contents and (size := sum(map(len, checked.contents.data.values()))) > _MAX_BYTES:
        message = f"it holds {size:,} bytes, and the API server refuses more than {_MAX_BYTES:,}"
        yield Problem("object-too-large", ERROR, (), message, "split it, and join the parts in a projected volume")


def trailing_newline(checked: CheckedObject, _scope: CheckScope) -> Iterator[Problem]:
    """Report a credential that ends with a line break.

    A file rightly ends with one, so only a value of one line under a credential's name counts.
    """
    if checked.ref.kind != "Secret" or not checked.contents:
        return
    for key, value in checked.contents.data.items():
        data = value.reveal()
        if data.endswith((b"\n", b"\r")) and _CREDENTIAL.search(key) and _ONE_LINE.fullmatch(data):
            section = "stringData" if key in mapping(checked.body, "stringData") else "data"
            fix = "write `|-` and not `|`" if section == "stringData" else "encode it with `printf %s` and not `echo`"
            message = f"key {key} ends with a line break, which most programs take as part of the value"
            yield Problem("trailing-newline", WARNING, (section, key), message, fix, key=key)


def last_applied_value(checked: CheckedObject, scope: CheckScope) -> Iterator[Problem]:
    """Report a Secret whose values `kubectl apply` has copied into an annotation."""
    field = ("metadata", "annotations", LAST_APPLIED)
    if checked.ref.kind != "Secret" or not (written := text(checked.body, *field)):
        return
    try:
        applied = json.loads(written)
    except (ValueError, RecursionError):
        return
    if any(at(applied, section) and any(mapping(applied, section).values()) for section in DATA_FIELDS["Secret"]):
        message = "its last-applied-configuration holds values, which outlive a rotation and travel with its metadata"
        ref = checked.ref
        command = f"run `kubectl annotate -n {ref.namespace} {ref} {LAST_APPLIED}-`"
        fix = f"{command if scope.live else 'remove the annotation'}, and apply with --server-side from now on"
        yield Problem("last-applied-value", WARNING, field, message, fix)
