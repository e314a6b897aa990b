"""Objects that resolving would neither change nor remark on. Most are such, and building them is most of a run."""

import re

from keyturn.render.placeholders.annotations import PREFIX
from keyturn.render.placeholders.leftovers import may_hold

# An escape or a tag could hide a placeholder. Aliases, Lists and other document ends have errors of their own.
_SIGNS = ("\\", "!", "*", "\r", "\n...", "\nitems", PREFIX, "checksum")
_KIND = re.compile(r"\nkind: (?!Secret|ConfigMap|List)[A-Z][A-Za-z0-9]+\n")
_VERSION = re.compile(r"\napiVersion: [a-z][-\w./]+\n")


def is_bystander(text: str) -> bool:
    """`text` is one YAML document. In doubt, it is not one."""
    lines = f"\n{text}"
    is_plain = _KIND.search(lines) and _VERSION.search(lines) and not any(map(lines.__contains__, _SIGNS))
    return bool(is_plain) and not may_hold(text)
