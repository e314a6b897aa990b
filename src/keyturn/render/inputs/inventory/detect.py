"""Tell an inventory from Kubernetes manifests without loading either."""

import re

import yaml

from keyturn.manifests.ansible_vault import is_encrypted
from keyturn.manifests.tree import MAX_DEPTH

SECTIONS = ("SECRETS", "SECRETS_FILE")
_SECTION_KEY = re.compile(r"""secrets(?:_file)?["']?[ \t]*:""")


def is_inventory(text: str) -> bool:
    """True if the first document is a mapping that names a section and lacks the two fields of every object."""
    if is_encrypted(text):
        return True
    if not _SECTION_KEY.search(text.lower()):
        return False
    found = False
    depth = position = 0
    top_keys = set()
    try:
        for event in yaml.parse(text, yaml.CSafeLoader):
            if isinstance(event, yaml.ScalarEvent):
                found |= event.value in SECTIONS
                if depth == 1 and position % 2 == 0:
                    # Another letter case counts, so that the reader can say what is wrong.
                    found |= event.value.upper() in SECTIONS
                    top_keys.add(event.value.lower())
                    if "kind" in top_keys and "apiversion" in top_keys:
                        return False
            if depth == 1 and isinstance(event, yaml.NodeEvent):
                position += 1
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > MAX_DEPTH or (isinstance(event, yaml.DocumentEndEvent) and top_keys):
                break
            if depth == 1 and isinstance(event, yaml.SequenceStartEvent):
                return False
    except (yaml.YAMLError, UnicodeError):
        pass  # The reader that gets the text reports this.
    return found
