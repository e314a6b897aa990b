"""Vault and OpenBao, which share one HTTP API.

`VaultStore` and `OpenBaoStore` read secrets. Rotation does more: it opens one path with `place`, and then changes a
KV 2 secret with `writes`, or issues and revokes dynamic credentials with `leases`.
"""

from keyturn.stores.vault.kv import OpenBaoStore, VaultStore

__all__ = ["OpenBaoStore", "VaultStore", "leases", "place", "writes"]
