"""The settings that a store is opened with.

Settings are named like environment variables. The ambient ones come from the environment, or from AVP's settings file
or Secret. A `[[stores]]` entry of keyturn.toml can override them for its own store.
"""

from collections.abc import Mapping
from pathlib import Path

from keyturn.config import SettingSource, StoreRoute
from keyturn.errors import InputError
from keyturn.manifests import files

_VAULT_ADDRESSES = ("VAULT_ADDR", "VAULT_AGENT_ADDR", "BAO_ADDR")
_VAULT_PREFIXES = ("VAULT_", "BAO_", "AVP_")


def ambient_type(ambient: Mapping[str, str]) -> str | None:
    """Return the type of store that the ambient settings name or imply, if any."""
    if named := ambient.get("AVP_TYPE", "").strip():
        return named
    if ambient.get("VAULT_ADDR") or ambient.get("VAULT_AGENT_ADDR"):
        return "vault"
    return "openbao" if ambient.get("BAO_ADDR") else None


def route_settings(route: StoreRoute, ambient: Mapping[str, str]) -> dict[str, str]:
    """Return the ambient settings, overridden by the route's own.

    A route that names another Vault inherits no Vault setting, so that one server's credentials never reach another.
    """
    own = {name: _resolve(name, given, ambient) for name, given in route.settings.items()}
    names_another_vault = any(own[name] != ambient.get(name) for name in _VAULT_ADDRESSES if name in own)
    if names_another_vault:
        ambient = {name: text for name, text in ambient.items() if not name.startswith(_VAULT_PREFIXES)}
    return {**ambient, **own}


def ignores_versions(route: StoreRoute, ambient: Mapping[str, str]) -> bool:
    """Whether the route's store is a Vault that is declared to be KV 1, where AVP accepts and ignores a version."""
    is_vault = route.type in ("vault", "openbao")
    return is_vault and route_settings(route, ambient).get("AVP_KV_VERSION", "").strip() == "1"


def _resolve(name: str, given: str | int | SettingSource, ambient: Mapping[str, str]) -> str:
    """Return the text of one setting of keyturn.toml, from the variable or file that it names if it names one."""
    if not isinstance(given, SettingSource):
        return str(given).lower() if isinstance(given, bool) else str(given)
    if given.file:
        return files.read_text(Path(given.file)).rstrip("\r\n")
    if given.env not in ambient:
        raise InputError(f"keyturn.toml takes {name} from a variable that is not set")
    return ambient[given.env]
