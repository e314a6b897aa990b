"""Quick tests on the text of a document, which spare the work of parsing or walking one that has no placeholders.

Most documents have none, and building and walking their objects would be most of a run. Each test errs on the safe
side: a document that it cannot judge gets the full treatment.
"""

import re

from keyturn.manifests.document import Document
from keyturn.render.formats.finder import HoleFinder
from keyturn.render.placeholders.annotations import PREFIX
from keyturn.render.placeholders.leftovers import may_hold

# An escape or a tag could hide a placeholder. Aliases, Lists and other document ends have errors of their own, and
# argocd-vault-plugin's annotations and checksums have warnings.
_NEEDS_PARSING = ("\\", "!", "*", "\r", "\n...", "\nitems", PREFIX, "checksum")
_KIND = re.compile(r"\nkind: (?!Secret|ConfigMap|List)[A-Z][A-Za-z0-9]+\n")
_VERSION = re.compile(r"\napiVersion: [a-z][-\w./]+\n")


def passes_through(text: str) -> bool:
    """Whether resolving is sure to leave this YAML document unchanged and to say nothing about it."""
    lines = f"\n{text}"
    is_plain = _KIND.search(lines) and _VERSION.search(lines) and not any(map(lines.__contains__, _NEEDS_PARSING))
    return bool(is_plain) and not may_hold(text)


def may_have_holes(document: Document, finder: HoleFinder) -> bool:
    """Whether the fields of a parsed document need to be searched one by one."""
    source = document.source
    # The text tells about the object only if the object is unchanged, and no escape could hide anything in the text.
    if not source or source.data is not document.body or "\\" in source.text:
        return True
    return finder.may_hold(source.text)
