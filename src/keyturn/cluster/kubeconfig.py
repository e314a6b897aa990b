"""The kubeconfig files, merged as kubectl merges them.

The official client takes the current context from the last file and not the first, which would be another cluster.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from keyturn.errors import InputError, Location
from keyturn.manifests import files, tree

SERVICE_ACCOUNT_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_SECTIONS = ("cluster", "user", "context")


@dataclass(frozen=True)
class Entry:
    settings: dict[str, Any] = field(repr=False)
    # Paths in the settings are relative to this file.
    file: Path

    def path(self, name: str) -> Path | None:
        return self.file.parent / self.settings[name] if self.settings.get(name) else None


class Context(NamedTuple):
    name: str
    namespace: str
    cluster: Entry
    user: Entry


def context_namespace(kubeconfig: Path | None, context: str | None) -> str:
    """The namespace for objects that name none."""
    found = find_context(kubeconfig, context)
    return found.namespace if found else "default"


def find_context(kubeconfig: Path | None, name: str | None) -> Context | None:
    """With no context at all, a Pod's own service account is used."""
    entries: dict[tuple[str, str], Entry] = {}
    for file in _files(kubeconfig):
        config = tree.parse(files.read_text(file), Location(str(file))).content or {}
        try:
            name = name or config.get("current-context")
            for section in _SECTIONS:
                for entry in config.get(f"{section}s") or ():
                    entries.setdefault((section, entry["name"]), Entry(dict(entry.get(section) or {}), file))
        except (ValueError, TypeError, KeyError, AttributeError):
            raise InputError("not a valid kubeconfig", Location(str(file))) from None
    if not name:
        return _in_cluster()

    def named(section: str, entry: str) -> Entry:
        if (section, entry) not in entries:
            raise InputError(f"the kubeconfig has no {section} named {entry}")
        return entries[section, entry]

    context = named("context", name).settings
    if isinstance(context.get("namespace"), bool):
        raise InputError(f"YAML reads the namespace of context {name} as a boolean; quote it")
    user = named("user", context["user"]) if context.get("user") else Entry({}, Path())
    return Context(name, str(context.get("namespace") or "default"), named("cluster", context.get("cluster", "")), user)


def _files(kubeconfig: Path | None) -> list[Path]:
    if kubeconfig:
        return [kubeconfig]
    names = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    return [path for name in names if name and (path := Path(name).expanduser()).exists()]


def _in_cluster() -> Context | None:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    token = SERVICE_ACCOUNT_FOLDER / "token"
    if not (host and port and token.is_file()):
        return None
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = Entry({"server": server, "certificate-authority": "ca.crt"}, token)
    namespace = (SERVICE_ACCOUNT_FOLDER / "namespace").read_text().strip()
    return Context("in-cluster", namespace, cluster, Entry({"tokenFile": "token"}, token))
