"""Recognizing what a chart does to a value on purpose, which a repair must not undo.

A token has no punctuation and is not base64, so the probe shows none of these edits.
"""

import json
import re
import string
from collections.abc import Iterable
from urllib.parse import quote_plus

from keyturn.errors import InputError
from keyturn.kube.data import decode_base64
from keyturn.kube.fields import leaves
from keyturn.render.inputs.helm.output import HelmOutput, with_base64_decoded
from keyturn.render.inputs.helm.values import StoredValue
from keyturn.values import Value

# Helm's own quoting escapes these.
_QUOTED = frozenset("\"'\\")
_MIN_DISTINCT_LENGTH = 4


def find_edit(stored: StoredValue, token_field: str, found: str, readings: Iterable[Value], written: str) -> str | None:
    """Return "escapes" or "trims" if the chart does so to a value on purpose, else None.

    `token_field` is the field in the probe, and `found` is the real one. `readings` has what is decoded at the value's
    places there, and `written` is all that Helm printed for the object.
    """
    text = stored.text
    before, after = (with_base64_decoded(field).decode(errors="replace") for field in (token_field, found))
    for mark in set(text).intersection(string.punctuation) - _QUOTED:
        # At either end, the second one may be the template's.
        if text.replace(mark, mark * 2) in after and (mark in text.strip(mark) or mark not in before):
            return "escapes"
    if "%" in (encoded := quote_plus(text)) and encoded.replace("%", "%%") in after:
        return "escapes"
    if text in after:
        return None
    if _QUOTED.isdisjoint(text) and text in after.replace("\\", ""):
        return "escapes"
    # YAML trims too, but only what was spliced in whole. Indentation would hide that of several lines.
    is_spliced = text in written or len(text.strip().splitlines()) > 1
    # `toYaml` drops the line break that ends its last block scalar.
    is_block = re.search(rf"\|[-+\d]*\n\s*{re.escape(text.strip())}", f"{after}\0{written}")
    is_trimmed = any(len(read) < len(stored.value) and read.reveal() in stored.value.reveal() for read in readings)
    return "trims" if is_trimmed and not (is_spliced or is_block) else None


def check_decoded(output: HelmOutput, stored_values: Iterable[StoredValue]) -> None:
    """Raise InputError if the chart decodes a base64 value and splices it in so that YAML reads something else."""
    for stored in stored_values:
        try:
            text = decode_base64(stored.text).decode().strip()
        except ValueError:
            continue
        for object_id, document in (
            output.documents.items() if len(text) >= _MIN_DISTINCT_LENGTH and not stored.is_raw else ()
        ):
            lines = (line for line in output.printed_text(object_id).split("\n") if not line.lstrip().startswith("#"))
            read = (part for path, leaf in leaves(document.body) for part in (*path, leaf))
            if text in "\n".join(lines) and not any(text in str(part) or text == json.dumps(part) for part in read):
                problem = f"the chart decodes {stored.name}, and YAML reads the result as something else"
                raise InputError(f"{problem}; if that is meant, add `| raw` to its placeholder", document.location)
