"""The controller's flags for what it writes from elsewhere: SecretSyncs, Argo CD's refresh and policies."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from keyturn.cli.flags.common import FILE, group, switch
from keyturn.cli.flags.delivery import duration
from keyturn.errors import InputError
from keyturn.kube.refs import is_namespace

if TYPE_CHECKING:
    from keyturn.controller.framework import Feature


@dataclass(frozen=True, slots=True)
class SyncFlags:
    """The values of the flags, under the flags' own names."""

    no_secret_sync: bool
    vault_audience: str
    argocd_namespace: str | None
    argocd_application_namespace: tuple[str, ...]
    argocd_destination: tuple[str, ...]
    argocd_interval: float
    policy: tuple[Path, ...]

    def features(self, home: str) -> "list[Feature]":
        """Return the controller's features that the flags switch on. `home` is the controller's own namespace.

        Raises InputError for settings that could never work.
        """
        from keyturn.config import load_config

        config = load_config()
        found: list[Feature] = []
        if not self.no_secret_sync:
            from keyturn.controller.secret_sync import secret_syncs

            if not self.vault_audience.strip():
                raise InputError("--vault-audience is empty, and such a token would be good for the API server itself")
            found.append(secret_syncs(self.vault_audience))
        if self.argocd_namespace:
            from keyturn.controller.argocd import Installation, hard_refresh

            others = frozenset(self.argocd_application_namespace)
            if not all(map(is_namespace, {self.argocd_namespace, *others - {"*"}})):
                raise InputError("--argocd-namespace and --argocd-application-namespace each take a namespace's name")
            if config.paths.projects is None and config.paths.namespaces is None:
                raise InputError(
                    "--argocd-namespace needs [paths.projects] or [paths.namespaces] in keyturn.toml,"
                    " to say which paths an Application may have looked up"
                )
            argocd = Installation(self.argocd_namespace, others, frozenset(self.argocd_destination))
            found.append(hard_refresh(argocd, self.argocd_interval))
        elif self.argocd_application_namespace:
            raise InputError("--argocd-application-namespace needs --argocd-namespace")
        if self.policy:
            from keyturn.controller.policies.reconcile import background_rules

            found.append(background_rules(self.policy, home))
        return found


sync_flags = group(
    "sync_options",
    SyncFlags,
    switch("--no-secret-sync", "Leave SecretSyncs alone."),
    click.Option(
        ["--vault-audience"],
        default="vault",
        show_default=True,
        metavar="TEXT",
        help="The audience of the tokens with which ServiceAccounts log in to Vault.",
    ),
    click.Option(
        ["--argocd-namespace"],
        metavar="NAME",
        help="Argo CD's own. Hard-refresh an Application when a secret that it rendered has a new version.",
    ),
    click.Option(
        ["--argocd-application-namespace"],
        multiple=True,
        metavar="NAME",
        help="Another namespace that holds Applications, or * for all.",
    ),
    click.Option(
        ["--argocd-destination"],
        multiple=True,
        default=("in-cluster", "https://kubernetes.default.svc"),
        metavar="NAME|URL",
        help="What Argo CD calls this cluster. [default: in-cluster, and its URL]",
    ),
    click.Option(
        ["--argocd-interval"],
        type=duration,
        default="1m",
        show_default=True,
        metavar="DURATION",
        help="How often versions are looked up.",
    ),
    click.Option(
        ["--policy"],
        type=FILE,
        multiple=True,
        metavar="PATH",
        help="Run the generate and mutate-existing rules in this file or folder.",
    ),
)
