"""The systems outside the cluster in which a credential is made, stored, made valid and revoked.

Each is a subclass of `Backend` in a module of its own. A rotation has a list of them, because they combine: hooks can
activate a password that Vault's KV engine stores. `cli.commands.rotate` makes that list from the flags.

- `hooks` runs the user's `--activate` and `--revoke`.
- `vault_kv` writes the value to the KV path that feeds the Secret.
- `vault_dynamic` takes and revokes leases.
"""

from keyturn.rotation.backends.hooks import Hooks
from keyturn.rotation.backends.protocol import Backend, BackendContext, UnfitCredential
from keyturn.rotation.backends.vault_dynamic import VaultDynamic, VaultLeases
from keyturn.rotation.backends.vault_kv import NoStore, VaultKV

__all__ = [
    "Backend",
    "BackendContext",
    "Hooks",
    "NoStore",
    "UnfitCredential",
    "VaultDynamic",
    "VaultKV",
    "VaultLeases",
]
