"""Getting a token, by AVP's settings. None is kept on disk, where a run for another role could pick it up."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path

import msgspec

from keyturn.errors import InputError
from keyturn.manifests import files
from keyturn.stores.json_fields import MALFORMED
from keyturn.stores.store import UnavailableError
from keyturn.stores.vault.api import Api, header_setting

_POD_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"


class _Auth(msgspec.Struct):
    client_token: str


class _LoggedIn(msgspec.Struct):
    auth: _Auth


@dataclass(frozen=True, eq=False)
class Login:
    method: str
    path: str
    body: Mapping[str, str] = field(repr=False)
    # The settings that a refusal is most likely about.
    suspects: str

    def token(self, api: Api) -> str:
        status, body = api.call("POST", self.path, body=self.body)
        if status != HTTPStatus.OK:
            raise UnavailableError(
                f"{api.name} refused the {self.method} login at {self.path} (HTTP {status}): check {self.suspects}"
            )
        try:
            if token := msgspec.json.decode(body, type=_LoggedIn).auth.client_token:
                return token
        except MALFORMED:
            pass
        raise UnavailableError(f"{api.name} gave no token for the {self.method} login; it may want a second factor")


def login_path(mount: str) -> str:
    mount = mount.strip().strip("/")
    return f"{mount}/login" if "auth" in mount.split("/") else f"auth/{mount}/login"


def credentials(settings: Mapping[str, str]) -> str | Login:
    """A token, or the way to get one."""
    method = settings.get("AVP_AUTH_TYPE", "").strip() or "token"

    def needed(name: str) -> str:
        if not settings.get(name, "").strip():
            raise InputError(f"the {method} login to Vault needs {name}")
        # Of these, only a password can end in a space.
        return settings[name] if name == "AVP_PASSWORD" else settings[name].strip()

    def path(default: str, setting: str = "AVP_MOUNT_PATH") -> str:
        return login_path(settings.get(setting) or settings.get("AVP_MOUNT_PATH") or default)

    match method:
        case "token":
            if token := header_setting(settings, "VAULT_TOKEN"):
                return token
            raise InputError("VAULT_TOKEN is not set; set it, choose a login with AVP_AUTH_TYPE, or use a secrets file")
        case "approle":
            body = {"role_id": needed("AVP_ROLE_ID"), "secret_id": needed("AVP_SECRET_ID")}
            return Login(method, path("approle"), body, "AVP_ROLE_ID, AVP_SECRET_ID and AVP_MOUNT_PATH")
        case "github":
            body = {"token": needed("AVP_GITHUB_TOKEN")}
            return Login(method, path("github"), body, "AVP_GITHUB_TOKEN and AVP_MOUNT_PATH")
        case "userpass":
            user, body = needed("AVP_USERNAME"), {"password": needed("AVP_PASSWORD")}
            return Login(method, f"{path('userpass')}/{user}", body, "AVP_USERNAME, AVP_PASSWORD and AVP_MOUNT_PATH")
        case "k8s":
            role, jwt = needed("AVP_K8S_ROLE"), files.read_text(Path(settings.get("AVP_K8S_TOKEN_PATH") or _POD_TOKEN))
            suspects = "AVP_K8S_ROLE, the ServiceAccounts bound to it, and AVP_K8S_MOUNT_PATH"
            return Login(method, path("kubernetes", "AVP_K8S_MOUNT_PATH"), {"role": role, "jwt": jwt.strip()}, suspects)
    raise InputError("AVP_AUTH_TYPE must be token, approle, k8s, userpass or github")
