"""Which store serves each path of a run, and whether the run may read it. Each is imported only when chosen."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from keyturn.config import Config, Indirect, Route, load_config, under_argocd
from keyturn.errors import InputError
from keyturn.manifests import files
from keyturn.stores.once import Once
from keyturn.stores.rules import check_path, check_validation
from keyturn.stores.store import Address, Secret, Store

_CLIENT = (
    "(AGENT_|PROXY_)?ADDR|HTTP_PROXY|TOKEN|NAMESPACE|CACERT(_BYTES)?|CAPATH|CLIENT_(CERT|KEY|TIMEOUT)"
    "|TLS_SERVER_NAME|SKIP_VERIFY|MAX_RETRIES"
)
_LOGIN = "AUTH_TYPE|KV_VERSION|(K8S_)?MOUNT_PATH|ROLE_ID|SECRET_ID|GITHUB_TOKEN|USERNAME|PASSWORD|K8S_(ROLE|TOKEN_PATH)"
# Each type, with the settings that keyturn.toml may give it: a mistyped one would leave the environment's in force.
_TYPES = {
    "vault": f"VAULT_({_CLIENT})|AVP_({_LOGIN})",
    "openbao": f"(VAULT|BAO)_({_CLIENT})|AVP_({_LOGIN})",
    "awssecretsmanager": "AWS_.+",
    "sops": "(SOPS|VAULT|AWS|AZURE|GOOGLE)_.+|GNUPGHOME|KEYTURN_SOPS_ROOT",
    "kubernetessecret": "KEYTURN_(KUBECONFIG|KUBE_CONTEXT)",
    "file": "KEYTURN_SECRETS|ANSIBLE_VAULT_PASSWORD_FILE",
}
_ONLY_IN_AVP = {
    "1passwordconnect",
    "azurekeyvault",
    "delineasecretserver",
    "gcpsecretmanager",
    "ibmsecretsmanager",
    "keepersecretsmanager",
    "yandexcloudlockbox",
}
_VAULT_ADDRESSES = ("VAULT_ADDR", "VAULT_AGENT_ADDR", "BAO_ADDR")


class NoStoreError(InputError):
    """None is set up."""


def open_store(
    secrets_file: Path | None,
    vault_password_file: Path | None,
    kubeconfig: Path | None = None,
    context: str | None = None,
) -> Store:
    """The stores of a command: its secrets file, or else those of keyturn.toml and the environment."""
    flags = {
        "ANSIBLE_VAULT_PASSWORD_FILE": vault_password_file,
        "KEYTURN_KUBECONFIG": kubeconfig,
        "KEYTURN_KUBE_CONTEXT": context,
    }
    settings = os.environ | {name: str(given) for name, given in flags.items() if given}
    return Stores(load_config(), settings, secrets_file)


class Stores(Store):
    """All the stores of one run, as one. It reads an address once, however often it is asked."""

    def __init__(self, config: Config, settings: Mapping[str, str], secrets_file: Path | None = None) -> None:
        self._rules, self._settings = config.paths, settings
        self._project = self._namespace = None
        if under_argocd():
            self._project = os.environ.get("ARGOCD_APP_PROJECT_NAME", "")
            self._namespace = os.environ.get("ARGOCD_APP_NAMESPACE", "")
        if secrets_file:
            routes = [Route("file", settings={"KEYTURN_SECRETS": str(secrets_file)})]
        else:
            ambient = _ambient_type(settings)
            routes = [*([Route(ambient)] if ambient else []), *config.stores]
        self._routes = {route.prefix.lstrip("/"): route for route in routes}
        for route in self._routes.values():
            _check(route)
        self._stores: Once[str, Store] = Once(self._open)
        self._secrets: Once[Address, Secret] = Once(self._read)
        if secrets_file:
            # Its faults are its own, not those of the first placeholder.
            self._stores("")

    def read(self, address: Address) -> Secret:
        version = None if address.version and not address.kv_version and self._is_kv1(address) else address.version
        return self._secrets(Address(address.path, version)).as_kv(address.kv_version)

    def close(self) -> None:
        for store in self._stores.made.values():
            store.close()

    def _prefix(self, address: Address) -> str | None:
        return max(filter(address.path.lstrip("/").startswith, self._routes), key=len, default=None)

    def _is_kv1(self, address: Address) -> bool:
        """As in argocd-vault-plugin, a Vault that is declared to be KV 1 may be asked for versions, to no effect."""
        prefix = self._prefix(address)
        if prefix is None or (route := self._routes[prefix]).type not in ("vault", "openbao"):
            return False
        return _route_settings(route, self._settings).get("AVP_KV_VERSION", "").strip() == "1"

    def _read(self, address: Address) -> Secret:
        store, address = self.route(address)
        return store.read(address)

    def route(self, address: Address) -> tuple[Store, Address]:
        """The store that serves an address, and that store's own name for it."""
        check_path(address.path, self._rules, project=self._project, namespace=self._namespace)
        check_validation(address.path, self._settings)
        path = address.path.lstrip("/")
        prefix = self._prefix(address)
        if prefix is None:
            if self._routes:
                raise InputError(f"no prefix of the [[stores]] in keyturn.toml fits {address.path}")
            raise NoStoreError(
                "a placeholder needs a store: set VAULT_ADDR and VAULT_TOKEN, or AVP_TYPE, "
                "or pass --secrets FILE to any command that takes INPUT"
            )
        if prefix and self._routes[prefix].strip_prefix:
            address = address._replace(path=path.removeprefix(prefix))
        return self._stores(prefix), address

    def _open(self, prefix: str) -> Store:
        route = self._routes[prefix]
        return self.open_route(route, _route_settings(route, self._settings))

    def open_route(self, route: Route, settings: Mapping[str, str]) -> Store:
        match route.type:
            case "vault" | "openbao":
                from keyturn.stores.vault import VaultStore

                return VaultStore(with_bao_names(settings) if route.type == "openbao" else settings)
            case "awssecretsmanager":
                from keyturn.stores.aws import AwsStore

                return AwsStore(settings)
            case "sops":
                from keyturn.stores.sops import SopsStore

                return SopsStore(settings)
            case "kubernetessecret":
                from keyturn.stores.kubernetes import KubernetesStore

                # Argo CD's own namespace holds the credentials of every cluster and repository.
                is_ruled = self._rules.projects or self._rules.namespaces or self._settings.get("AVP_PATH_VALIDATION")
                return KubernetesStore(settings, None if is_ruled else self._namespace)
        from keyturn.stores.file import FileStore

        if not settings.get("KEYTURN_SECRETS"):
            raise InputError("a store of type file needs the setting KEYTURN_SECRETS, which names the file")
        password_file = settings.get("ANSIBLE_VAULT_PASSWORD_FILE")
        return FileStore(Path(settings["KEYTURN_SECRETS"]), Path(password_file) if password_file else None)


def _ambient_type(settings: Mapping[str, str]) -> str:
    if named := settings.get("AVP_TYPE", "").strip():
        return named
    if settings.get("VAULT_ADDR") or settings.get("VAULT_AGENT_ADDR"):
        return "vault"
    return "openbao" if settings.get("BAO_ADDR") else ""


def _check(route: Route) -> None:
    if (name := route.type) in _ONLY_IN_AVP:
        raise InputError(f"Keyturn has no store for AVP's {name} backend; it has {', '.join(_TYPES)}")
    if name not in _TYPES:
        raise InputError(f"AVP_TYPE, or a store's type in keyturn.toml, must be one of {', '.join(_TYPES)}")
    for setting in route.settings:
        if not re.fullmatch(_TYPES[name], setting):
            raise InputError(f"keyturn.toml gives {setting} to a store of type {name}, which has no such setting")


def _route_settings(route: Route, ambient: Mapping[str, str]) -> dict[str, str]:
    own = {name: _setting(name, given, ambient) for name, given in route.settings.items()}
    if any(own[name] != ambient.get(name) for name in _VAULT_ADDRESSES if name in own):
        # Credentials for one server are not sent to another.
        ambient = {name: text for name, text in ambient.items() if not name.startswith(("VAULT_", "BAO_", "AVP_"))}
    return {**ambient, **own}


def _setting(name: str, given: str | int | Indirect, ambient: Mapping[str, str]) -> str:
    if not isinstance(given, Indirect):
        return str(given).lower() if isinstance(given, bool) else str(given)
    if given.file:
        return files.read_text(Path(given.file)).rstrip("\r\n")
    if given.env not in ambient:
        raise InputError(f"keyturn.toml takes {name} from a variable that is not set")
    return ambient[given.env]


def with_bao_names(settings: Mapping[str, str]) -> dict[str, str]:
    """As in OpenBao's own client, BAO_X outranks VAULT_X."""
    return {**settings, **{f"VAULT_{name[4:]}": text for name, text in settings.items() if name.startswith("BAO_")}}
