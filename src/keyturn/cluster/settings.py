"""The settings of a kubeconfig's clusters and users, with the names and types that client-go gives them.

The types are checked because a wrong one is not harmless: the text "false" would switch TLS verification off. Only the
entries of the chosen context are checked, and unknown settings are ignored, as they are by kubectl.
"""

import base64
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from keyturn.cluster.kubeconfig import KubeconfigEntry
from keyturn.manifests import files

_S = TypeVar("_S", bound=Struct)


class _Settings(Struct):
    def __repr__(self) -> str:
        # Many settings are credentials.
        return f"<{type(self).__name__}>"


class _Extension(_Settings):
    name: str = ""
    extension: Any = None


class _Variable(_Settings):
    name: str
    value: str = ""


class _AuthProvider(_Settings):
    name: str = ""
    config: dict[str, Any] | None = None


class ClusterSettings(_Settings, rename="kebab"):
    """Where an API server is, and how to tell that it is the right one."""

    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[_Extension, ...] = ()


class PluginSettings(_Settings, rename="camel"):
    """A user's `exec` setting: the program that prints a credential."""

    command: str = ""
    args: tuple[str, ...] | None = None
    env: tuple[_Variable, ...] | None = None
    api_version: str = ""
    install_hint: str | None = None
    provide_cluster_info: bool | None = None
    interactive_mode: str | None = None


class UserSettings(_Settings, rename="kebab"):
    """How a user proves who they are, and whom they act as."""

    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: PluginSettings | None = None
    auth_provider: _AuthProvider | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}


def read_settings(entry: KubeconfigEntry, shape: type[_S]) -> _S:
    """Return an entry's settings as `shape`. Raises InputError if one has the wrong type."""
    try:
        return msgspec.convert({name: given for name, given in entry.settings.items() if given is not None}, shape)
    except msgspec.ValidationError as error:
        # For these field types, msgspec's message names the types and the setting, and never quotes a value.
        raise entry.error(f"is not valid: {error}") from None


def read_file_setting(entry: KubeconfigEntry, name: str) -> bytes:
    """Return what the setting `NAME-data` holds in base64, or else the file that `NAME` names, or else nothing."""
    try:
        if data := entry.settings.get(f"{name}-data"):
            return base64.b64decode(data)
        return files.read_bytes(entry.resolve(path)) if (path := entry.settings.get(name)) else b""
    except OSError as error:
        # The path is left out, because a key or a token is sometimes pasted where its path belongs.
        raise entry.error(f"names a {name} that cannot be read: {error.strerror}") from None
    except ValueError:
        raise entry.error(f"has a {name} setting that is neither a path nor base64") from None
