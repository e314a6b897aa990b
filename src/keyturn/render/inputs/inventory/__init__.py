"""Secrets from an Ansible inventory's `SECRETS` and `SECRETS_FILE` variables."""

from pathlib import Path

from keyturn.manifests.document import Document
from keyturn.render.inputs.inventory.detect import is_inventory
from keyturn.render.inputs.inventory.settings import InventorySettings

__all__ = ["InventorySettings", "is_inventory", "read_inventory"]


def read_inventory(text: str, name: str, folder: Path, settings: InventorySettings) -> list[Document]:
    """A Namespace for each one that a present entry needs, then a Secret per entry. `folder` holds the inventory."""
    # Jinja takes tens of milliseconds to import, which other inputs should not pay.
    from keyturn.render.inputs.inventory.entries import read_documents

    return read_documents(text, name, folder, settings)
