"""What counts as an inventory, and the settings with which one is read.

Every command that reads files imports this module, so it needs neither Jinja nor a parsed document.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from keyturn.manifests.ansible_vault import is_encrypted
from keyturn.manifests.tree import MAX_DEPTH

SECTIONS = ("SECRETS", "SECRETS_FILE")
_SECTION_KEY = re.compile(r"""secrets(?:_file)?["']?[ \t]*:""")


@dataclass(frozen=True, slots=True)
class InventorySettings:
    """What the command line says about an inventory."""

    # The end of each Secret's name, and the one key that each Secret has.
    suffix: str = "-secret"
    key: str = "prod"
    # The `-e` arguments as they were typed: `k=v k2=v2`, JSON, YAML or `@file`. They may hold values.
    extra_vars: tuple[str, ...] = field(default=(), repr=False)
    vault_password_file: Path | None = None
    # The processor time that rendering one entry may take.
    max_entry_seconds: float = 5.0


def is_inventory(text: str) -> bool:
    """Whether a file's text is an inventory and not Kubernetes manifests.

    It is one if its first document is a mapping that mentions one of SECTIONS, and does not have both `apiVersion` and
    `kind`. A text that is still encrypted with Ansible Vault counts too.
    """
    if is_encrypted(text):
        return True
    if not _SECTION_KEY.search(text.lower()):
        return False
    has_section = False
    depth = top_nodes = 0
    top_keys = set()
    try:
        for event in yaml.parse(text, yaml.CSafeLoader):
            if isinstance(event, yaml.ScalarEvent):
                has_section |= event.value in SECTIONS
                is_top_key = depth == 1 and top_nodes % 2 == 0
                if is_top_key:
                    # Another letter case counts, so that the reader can say what is wrong.
                    has_section |= event.value.upper() in SECTIONS
                    top_keys.add(event.value.lower())
                    if "kind" in top_keys and "apiversion" in top_keys:
                        return False
            if depth == 1 and isinstance(event, yaml.NodeEvent):
                top_nodes += 1
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            ends_first_document = isinstance(event, yaml.DocumentEndEvent) and top_keys
            if ends_first_document or depth > MAX_DEPTH:
                break
            if depth == 1 and isinstance(event, yaml.SequenceStartEvent):
                return False
    except (yaml.YAMLError, UnicodeError):
        pass  # The reader that gets the text reports this.
    return has_section
