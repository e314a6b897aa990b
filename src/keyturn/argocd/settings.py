"""AVP's settings: from a Secret or a file, from the environment, and from an Application as far as it is allowed."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from keyturn.argocd.settings_file import read_settings_file
from keyturn.config import Config, load_config, under_argocd
from keyturn.errors import InputError
from keyturn.stores.registry import Stores
from keyturn.stores.rules import matches
from keyturn.stores.store import Address, Store

_FROM_APPLICATION = "ARGOCD_ENV_"
# AVP exports these for its SDKs, so that a file or Secret outranks the environment. For the rest it is the reverse.
_EXPORTED = ("VAULT_", "BAO_", "AWS_", "AZURE_", "GOOGLE_", "SOPS_")
_SETTINGS = (*_EXPORTED, "AVP_", "KEYTURN_")
# They change neither who reads nor what may be read.
_HARMLESS = {"AVP_KV_VERSION", "AVP_PATH_PREFIX"}
_DEFAULTS = {"AVP_AUTH_TYPE": "token", "AVP_KV_VERSION": "2"}
_AWS_REGION = "us-east-2"


def store_opener(config_path: Path | None, secret_name: str | None, warn: Callable[[str], None]) -> Callable[[], Store]:
    """Bad settings fail here, whatever the input. Nothing logs in until a path is read."""
    # Argo CD may be the caller even where its variables were dropped, so the working folder is never trusted.
    config = load_config(in_working_folder=False)
    asked = {
        name.removeprefix(_FROM_APPLICATION).upper(): text
        for name, text in os.environ.items()
        if name.startswith(_FROM_APPLICATION) and name.removeprefix(_FROM_APPLICATION).upper().startswith(_SETTINGS)
    }
    if wanted := asked.pop("AVP_SECRET", ""):
        secret_name = _allowed("AVP_SECRET", wanted, secret_name or "", config)
    if config_path and secret_name:
        warn("with a settings file, the settings Secret is not read")
    settings = _merged(_from_file(config_path) if config_path else _from_secret(secret_name) if secret_name else {})
    settings |= {name: _allowed(name, text, settings.get(name, ""), config) for name, text in asked.items()}
    if settings.get("AVP_TYPE", "").strip() == "awssecretsmanager" and not settings.get("AWS_REGION"):
        settings["AWS_REGION"] = _AWS_REGION
    # The AWS SDK looks for some settings, such as a role to assume, nowhere else.
    os.environ.update({name: text for name, text in settings.items() if name.startswith("AWS_")})
    stores = Stores(config, settings)
    return lambda: stores


def _merged(stored: Mapping[str, str]) -> dict[str, str]:
    settings = {name: text for name, text in os.environ.items() if text}
    for name, text in stored.items():
        if "\0" in text:
            raise InputError("a setting holds a NUL character")
        if name.startswith(_EXPORTED) or (name.startswith(_SETTINGS) and name not in settings):
            settings[name] = text
    return _DEFAULTS | settings


def _allowed(name: str, text: str, current: str, config: Config) -> str:
    """A setting that is not allowed is an error: to pass over it could serve another team's or stage's value."""
    project, namespace = os.environ.get("ARGOCD_APP_PROJECT_NAME"), os.environ.get("ARGOCD_APP_NAMESPACE")
    if text.strip() == current.strip():
        return current
    patterns = config.argocd.allow_env.get(name)
    if name in _HARMLESS or matches(text, patterns or (), project=project, namespace=namespace):
        return text
    problem = "which the administrator has not allowed" if patterns is None else "to a value that it may not have"
    raise InputError(
        f"the Application sets {name} (as {_FROM_APPLICATION}{name}), {problem}: "
        "remove it from plugin.env, or see [argocd.allow_env] in keyturn.toml"
    )


def _from_file(path: Path) -> dict[str, str]:
    if under_argocd() and not path.is_absolute():
        raise InputError("under Argo CD, --config-path must be absolute: the working folder is the Application's")
    return read_settings_file(path)


def _from_secret(name: str) -> dict[str, str]:
    from keyturn.stores.kubernetes import KubernetesStore

    secret = KubernetesStore(os.environ).read(Address(name))
    try:
        # Stripped, since `echo | base64` leaves a line end, and AVP drops it.
        return {key.upper(): field.value.reveal().decode().strip() for key, field in secret.items()}
    except UnicodeDecodeError:
        raise InputError(f"a setting in Secret {name} is not UTF-8 text") from None
