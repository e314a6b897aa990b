"""Credential plugins: the programs, such as `aws eks get-token` or `kubelogin`, that a kubeconfig's `exec` names.

A plugin is told what is wanted in the variable KUBERNETES_EXEC_INFO, and prints an ExecCredential. Its standard error
is the user's, since that is where it says how to log in. Its standard output holds the credential, and is never shown.
The protocol is described at https://kubernetes.io/docs/reference/access-authn-authz/authentication/.
"""

import base64
import math
import os
import shutil
import subprocess
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any

import msgspec

from keyturn.cluster.credentials import Credential, bearer
from keyturn.cluster.kubeconfig import KubeContext
from keyturn.cluster.settings import ClusterSettings, PluginSettings, read_file_setting
from keyturn.cluster.tls import ClientCertificate
from keyturn.errors import InputError, Location, ServiceError
from keyturn.manifests import files, tree

_API_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_INTERACTIVE_MODES = ("Never", "IfAvailable", "Always")
# The name of the cluster's extension that holds settings for the plugin.
_EXTENSION = "client.authentication.k8s.io/exec"
_STDIN = 0


class _Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str = ""
    status: _Status | None = None


@dataclass(frozen=True)
class CredentialPlugin:
    """A plugin, with all that it is given. Equal plugins print the same user's credential."""

    # The words by which errors name the plugin.
    title: str
    api_version: str
    interactive_mode: str
    install_hint: str
    command: tuple[str, ...] = field(repr=False)
    variables: tuple[tuple[str, str], ...] = field(repr=False)
    # The cluster's description in JSON, or nothing if the plugin does not ask for it.
    cluster_info: bytes = field(repr=False)

    def run(self, _previous: Credential | None = None) -> Credential:
        """Run the plugin, for as long as it takes, and return its credential. Raises ServiceError if it gives none."""
        # A pipe or a file on standard input holds Keyturn's own input, of which a plugin must get nothing.
        is_interactive = self.interactive_mode != "Never" and os.isatty(_STDIN)
        if self.interactive_mode == "Always" and not is_interactive:
            raise self._error("needs a terminal (interactiveMode: Always), and standard input is not one")
        environment = {**os.environ, **dict(self.variables), "KUBERNETES_EXEC_INFO": self._request(is_interactive)}
        stdin = None if is_interactive else subprocess.DEVNULL
        # As in Go, the program is sought on Keyturn's PATH, even if the plugin is given another.
        program = shutil.which(self.command[0])
        try:
            finished = subprocess.run(
                self.command, executable=program, env=environment, stdin=stdin, stdout=subprocess.PIPE
            )
        except FileNotFoundError:
            raise self._error(f"is not installed\n{self.install_hint}".rstrip()) from None
        except OSError as error:
            raise self._error(f"cannot be run: {error.strerror}") from None
        except ValueError:
            raise self._error("has an argument or a variable that no program can be given") from None
        if finished.returncode:
            raise self._error(f"failed with exit status {finished.returncode}")
        return self._credential(self._status(finished.stdout))

    def _request(self, is_interactive: bool) -> str:
        spec: dict[str, Any] = {"interactive": is_interactive}
        if self.cluster_info:
            spec["cluster"] = msgspec.Raw(self.cluster_info)
        return msgspec.json.encode({"kind": "ExecCredential", "apiVersion": self.api_version, "spec": spec}).decode()

    def _status(self, output: bytes) -> _Status:
        try:
            # client-go takes YAML as well as JSON.
            printed = tree.parse(files.decode(output, self.title), Location(self.title)).content
            answer = msgspec.convert(printed, _ExecCredential)
        except (InputError, msgspec.ValidationError):
            raise self._error("did not print an ExecCredential") from None
        if answer.api_version != self.api_version:
            raise self._error(f"did not answer in {self.api_version}, the apiVersion that the kubeconfig asks for")
        return answer.status or _Status()

    def _credential(self, status: _Status) -> Credential:
        chain, key = (status.client_certificate_data or "").encode(), (status.client_key_data or "").encode()
        if not (status.token or chain or key):
            raise self._error("gave neither a token nor a client certificate")
        expires = status.expiration_timestamp.timestamp() if status.expiration_timestamp else math.inf
        try:
            authorization = bearer(status.token) if status.token else ""
        except ValueError:
            raise self._error("gave a token that is not one line of text") from None
        if not (chain or key):
            return Credential(authorization, None, expires)
        try:
            return Credential(authorization, ClientCertificate(chain, key), min(expires, _not_after(chain)))
        except (OSError, ValueError):
            raise self._error("did not give a client certificate and its key in PEM") from None

    def _error(self, problem: str) -> ServiceError:
        return ServiceError(f"{self.title} {problem}")


def read_plugin(context: KubeContext, settings: PluginSettings, cluster: ClusterSettings) -> CredentialPlugin:
    """Return the plugin that the context's user names. Raises InputError if its settings cannot be used."""
    user, mode = context.user, settings.interactive_mode or "IfAvailable"
    if not settings.command:
        raise user.error("has an exec plugin with no command")
    if settings.api_version not in _API_VERSIONS:
        raise user.error(f"has an exec plugin whose apiVersion is not {' or '.join(_API_VERSIONS)}")
    if mode not in _INTERACTIVE_MODES:
        raise user.error(f"has an exec plugin whose interactiveMode is not one of {', '.join(_INTERACTIVE_MODES)}")
    is_path = os.sep in settings.command
    return CredentialPlugin(
        title=f"the credential plugin {settings.command} of context {context.name}",
        api_version=settings.api_version,
        interactive_mode=mode,
        # Control characters could rewrite what the terminal shows.
        install_hint="".join(each for each in settings.install_hint or "" if each.isprintable() or each in "\n\t"),
        command=(str(user.resolve(settings.command)) if is_path else settings.command, *(settings.args or ())),
        variables=tuple((variable.name, variable.value) for variable in settings.env or ()),
        cluster_info=_cluster_info(context, cluster) if settings.provide_cluster_info else b"",
    )


def _cluster_info(context: KubeContext, cluster: ClusterSettings) -> bytes:
    authority = read_file_setting(context.cluster, "certificate-authority")
    optional = {
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(authority).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = next((each.extension for each in cluster.extensions if each.name == _EXTENSION), None)
    given = {name: setting for name, setting in optional.items() if setting}
    return msgspec.json.encode({"server": cluster.server, **given, "config": config})


def _not_after(chain: bytes) -> float:
    """Return when the first certificate of a chain expires."""
    # Few plugins give certificates, and this import takes as long as several calls.
    from cryptography import x509

    return x509.load_pem_x509_certificate(chain).not_valid_after_utc.timestamp()
