"""What a chart does to a value on purpose. A token has no punctuation and is not base64, so it shows none of this."""

import json
import re
import string
from collections.abc import Iterable
from urllib.parse import quote_plus

from keyturn.errors import InputError
from keyturn.kube.data import decode_base64
from keyturn.kube.fields import leaves
from keyturn.render.inputs.helm.outputs import Output, unfolded
from keyturn.render.inputs.helm.values import Insert
from keyturn.values import Value

# Helm's own quoting escapes these.
_QUOTED = frozenset("\"'\\")
_DISTINCT = 4


def find_edit(insert: Insert, frame: str, found: str, readings: Iterable[Value], written: str) -> str | None:
    """What the chart does to a value that did not survive, if a repair would undo that.

    `frame` is the field with tokens, `found` the real one, `readings` what is decoded at the value's places there,
    and `written` all that Helm printed for the object.
    """
    text = insert.text
    before, after = (unfolded(field).decode(errors="replace") for field in (frame, found))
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
    is_trimmed = any(len(read) < len(insert.value) and read.reveal() in insert.value.reveal() for read in readings)
    return "trims" if is_trimmed and not (is_spliced or is_block) else None


def check_decoded(output: Output, inserts: Iterable[Insert]) -> None:
    """What `b64dec` gives may be spliced in without quotes, like any value."""
    for insert in inserts:
        try:
            text = decode_base64(insert.text).decode().strip()
        except ValueError:
            continue
        for owner, document in output.documents.items() if len(text) >= _DISTINCT and not insert.is_raw else ():
            lines = (line for line in output.written(owner).split("\n") if not line.lstrip().startswith("#"))
            read = (part for path, leaf in leaves(document.body) for part in (*path, leaf))
            if text in "\n".join(lines) and not any(text in str(part) or text == json.dumps(part) for part in read):
                problem = f"the chart decodes {insert.name}, and YAML reads the result as something else"
                raise InputError(f"{problem}; if that is meant, add `| raw` to its placeholder", document.location)
