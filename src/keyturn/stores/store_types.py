"""The registry of store types, by the names that AVP_TYPE and keyturn.toml use.

To add a store, write a module beside this one with a subclass of `Store` whose constructor takes the settings, and
give it a line in `STORE_TYPES`. AVP is argocd-vault-plugin, whose names for types and settings Keyturn shares.
"""

import re
from collections.abc import Mapping
from importlib import import_module
from typing import NamedTuple

from keyturn.config import StoreRoute
from keyturn.errors import InputError
from keyturn.stores.store import Store


class StoreType(NamedTuple):
    """Says where a store's class is, and which settings the store takes."""

    # A module of this package. It is given by name so that a run imports only the stores that it uses.
    module: str
    class_name: str
    # A regular expression for the names of the settings that keyturn.toml may give the store.
    settings: str

    def load(self) -> type:
        """Import and return the store's class."""
        store_class: type = getattr(import_module(f"{__package__}.{self.module}"), self.class_name)
        return store_class

    def open(self, settings: Mapping[str, str]) -> Store:
        """Create a store of this type. Raises InputError if the settings are unusable."""
        store: Store = self.load()(settings)
        return store


_VAULT_CLIENT = (
    "(AGENT_|PROXY_)?ADDR|HTTP_PROXY|TOKEN|NAMESPACE|CACERT(_BYTES)?|CAPATH|CLIENT_(CERT|KEY|TIMEOUT)"
    "|TLS_SERVER_NAME|SKIP_VERIFY|MAX_RETRIES"
)
_VAULT_LOGIN = (
    "AUTH_TYPE|KV_VERSION|(K8S_)?MOUNT_PATH|ROLE_ID|SECRET_ID|GITHUB_TOKEN|USERNAME|PASSWORD|K8S_(ROLE|TOKEN_PATH)"
)

STORE_TYPES = {
    "vault": StoreType("vault", "VaultStore", f"VAULT_({_VAULT_CLIENT})|AVP_({_VAULT_LOGIN})"),
    "openbao": StoreType("vault", "OpenBaoStore", f"(VAULT|BAO)_({_VAULT_CLIENT})|AVP_({_VAULT_LOGIN})"),
    "awssecretsmanager": StoreType("aws", "AwsStore", "AWS_.+"),
    "sops": StoreType("sops", "SopsStore", "(SOPS|VAULT|AWS|AZURE|GOOGLE)_.+|GNUPGHOME|KEYTURN_SOPS_ROOT"),
    "kubernetessecret": StoreType("kubernetes", "KubernetesStore", "KEYTURN_(KUBECONFIG|KUBE_CONTEXT)"),
    "file": StoreType("file", "FileStore", "KEYTURN_SECRETS|ANSIBLE_VAULT_PASSWORD_FILE"),
}

# AVP's other backends. A user who names one that is not registered above is told so, since it is no typing mistake.
_OTHER_AVP_BACKENDS = {
    "1passwordconnect",
    "azurekeyvault",
    "delineasecretserver",
    "gcpsecretmanager",
    "ibmsecretsmanager",
    "keepersecretsmanager",
    "yandexcloudlockbox",
}


def check_route(route: StoreRoute) -> None:
    """Raise InputError unless the route names a registered type, and gives it only settings that the type takes.

    A mistyped setting must be refused, because it would leave the environment's setting in force.
    """
    name = route.type
    if name not in STORE_TYPES:
        known = ", ".join(STORE_TYPES)
        if name in _OTHER_AVP_BACKENDS:
            raise InputError(f"Keyturn has no store for AVP's {name} backend; it has {known}")
        raise InputError(f"AVP_TYPE, or a store's type in keyturn.toml, must be one of {known}")
    for setting in route.settings:
        if not re.fullmatch(STORE_TYPES[name].settings, setting):
            raise InputError(f"keyturn.toml gives {setting} to a store of type {name}, which has no such setting")
