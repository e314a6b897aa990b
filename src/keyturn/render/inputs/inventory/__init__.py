"""Ansible inventories as input: the variables `SECRETS` and `SECRETS_FILE` list the Secrets to make.

Each Secret gets the bytes that Ansible would give it, or the inventory is refused. Ansible need not be installed.

- `definition` recognizes an inventory, and has the settings with which one is read.
- `nodes` and `tree` read Ansible's YAML. `variables` reads one source of variables, and `precedence` merges them.
- `entries` makes a Secret of each entry. `renderer` gives it the value of a variable, and `secret_files` that of a
  file.
- `jinja` and `filters` are Ansible's template language, which runs under `limits`. `messages` words its errors.
"""

from pathlib import Path

from keyturn.manifests.document import Document
from keyturn.render.inputs.inventory.definition import InventorySettings, is_inventory

__all__ = ["InventorySettings", "is_inventory", "read_inventory"]


def read_inventory(text: str, name: str, folder: Path, settings: InventorySettings) -> list[Document]:
    """Return a Namespace for each one that the entries need, and then a Secret for each entry.

    `text` is the content of the file `name`, which is in `folder`. Raises InputError if an entry cannot be rendered as
    Ansible would render it.
    """
    # Jinja takes tens of milliseconds to import, which other inputs should not pay.
    from keyturn.render.inputs.inventory.entries import read_documents

    return read_documents(text, name, folder, settings)
