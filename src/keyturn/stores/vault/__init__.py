"""Vault and OpenBao."""

from keyturn.stores.vault.kv import VaultStore

__all__ = ["VaultStore"]
