"""Signing in as a kubeconfig's user: where the credential comes from, and whom the user acts as.

The order is client-go's. A token, a password or a client certificate in the kubeconfig is used if there is one. Only
otherwise is a credential plugin run.
"""

import base64
import time
from dataclasses import replace
from functools import cache, partial
from urllib.parse import quote

import msgspec

from keyturn.cluster.credentials import Credential, CredentialCache, bearer
from keyturn.cluster.kubeconfig import KubeconfigEntry, KubeContext
from keyturn.cluster.plugin import CredentialPlugin, read_plugin
from keyturn.cluster.settings import ClusterSettings, UserSettings, read_file_setting, read_settings
from keyturn.cluster.tls import ClientCertificate
from keyturn.errors import InputError, ServiceError
from keyturn.manifests import files

# The kubelet replaces a Pod's token minutes before it expires, so reading files this often is soon enough.
_REREAD_SECONDS = 30
# What took the place of each auth-provider that kubectl has dropped.
_SUCCESSORS = {"azure": "kubelogin", "gcp": "gke-gcloud-auth-plugin"}


class _Claims(msgspec.Struct):
    exp: float


def user_credentials(context: KubeContext, user: UserSettings, cluster: ClusterSettings) -> CredentialCache:
    """Return the credentials of the context's user. Raises InputError if the settings contradict each other."""
    has_token, has_password = bool(user.token or user.token_file), bool(user.username or user.password)
    if has_token and has_password:
        raise context.user.error("has both a token and a username or password; keep one")
    if user.exec and user.auth_provider:
        raise context.user.error("has both exec and auth-provider; keep one")
    if user.auth_provider and not (has_token or has_password):
        if (name := user.auth_provider.name) != "oidc":
            successor = f" such as {_SUCCESSORS[name]}" if name in _SUCCESSORS else ""
            raise context.user.error(
                f"has the auth-provider {name}, which is not supported; use a credential plugin{successor}"
            )
        return CredentialCache(partial(_oidc_credential, context))
    if user.exec and not (has_token or has_password or _has_certificate(user)):
        return _plugin_credentials(read_plugin(context, user.exec, cluster))
    return CredentialCache(partial(_stored_credential, context.user, user))


def impersonation_headers(entry: KubeconfigEntry, user: UserSettings) -> list[tuple[str, str]]:
    """Return the headers that make the server treat each call as that of the user whom `as` names."""
    if not user.as_user:
        if user.as_uid or user.as_groups or user.as_user_extra:
            raise entry.error("has as-uid, as-groups or as-user-extra, but no `as`")
        return []
    headers = [("Impersonate-User", user.as_user)]
    headers += [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, texts in user.as_user_extra.items():
        # Keys such as example.com/team hold characters that a header's name cannot. The server decodes them.
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", text) for text in texts]
    if not all(text.isprintable() for _, text in headers):
        raise entry.error("has a line break or a control character in the identity to act as")
    return headers


@cache
def _plugin_credentials(plugin: CredentialPlugin) -> CredentialCache:
    """Share a plugin's credential within the process, so that a command and its store need only one login."""
    return CredentialCache(plugin.run)


def _stored_credential(entry: KubeconfigEntry, user: UserSettings, previous: Credential | None) -> Credential:
    """Read the credential from the kubeconfig and the files that it names."""
    try:
        credential = Credential(_authorization(entry, user), _certificate(entry, user))
    except InputError:
        # A file that is just being replaced may be missing, empty, or not match its partner yet.
        if previous is None:
            raise
        credential = previous
    return replace(credential, expires=time.time() + _REREAD_SECONDS)


def _authorization(entry: KubeconfigEntry, user: UserSettings) -> str:
    if user.username:
        return "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
    if not (user.token or user.token_file):
        return ""
    try:
        # The file comes first, as it is the one that can be renewed. A token beside it stands in while it is missing.
        is_from_file = user.token_file and (not user.token or entry.resolve(user.token_file).exists())
        token = files.decode(read_file_setting(entry, "tokenFile"), user.token_file) if is_from_file else user.token
        return bearer(token)
    except ValueError:
        raise entry.error("has a token that is empty or not one line of text") from None


def _has_certificate(user: UserSettings) -> bool:
    return bool(user.client_certificate or user.client_certificate_data)


def _certificate(entry: KubeconfigEntry, user: UserSettings) -> ClientCertificate | None:
    if not _has_certificate(user):
        return None
    try:
        return ClientCertificate(read_file_setting(entry, "client-certificate"), read_file_setting(entry, "client-key"))
    except OSError:
        raise entry.error("needs a client-certificate and its unencrypted client-key, both in PEM") from None


def _oidc_credential(context: KubeContext, previous: Credential | None) -> Credential:
    """Return the ID token that kubectl has stored in the kubeconfig. Raises ServiceError if it has expired.

    The refresh token is never used. Many providers accept each one only once, so using it without rewriting the
    kubeconfig would log the user out of kubectl.
    """
    # kubectl may have stored a new token since the command started.
    entry = context.user.reread() if previous else context.user
    user = read_settings(entry, UserSettings)
    token = str((user.auth_provider.config or {}).get("id-token") or "") if user.auth_provider else ""
    try:
        authorization, expires = (bearer(token), _expiry(token)) if token else ("", 0)
    except ValueError:
        raise entry.error("has an id-token that is not a JSON Web Token with an expiry") from None
    if expires <= time.time():
        raise ServiceError(
            f"the OIDC id-token of context {context.name} {'has expired' if token else 'is missing'}; to renew it, "
            f"run a kubectl command with the same kubeconfig, such as: kubectl --context {context.name} version"
        )
    return Credential(authorization, _certificate(entry, user), expires)


def _expiry(token: str) -> float:
    """Return when a JSON Web Token expires. Checking its signature is the server's job."""
    _header, claims, _signature = token.split(".")
    return msgspec.json.decode(base64.urlsafe_b64decode(f"{claims}=="), type=_Claims).exp
