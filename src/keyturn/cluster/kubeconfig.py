"""Choosing a context from the kubeconfig files, which are merged as kubectl merges them.

The first file that sets the current context, or that has an entry of some name, wins. Entries are never mixed.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from keyturn.errors import InputError, Location
from keyturn.manifests import files, tree

_POD_TOKEN = Path("/var/run/secrets/kubernetes.io/serviceaccount/token")
_POD_NAMESPACE = _POD_TOKEN.with_name("namespace")
_SECTIONS = ("cluster", "user", "context")


@dataclass(frozen=True)
class KubeconfigEntry:
    """One named cluster, user or context, with its settings as they were written."""

    section: str
    name: str
    file: Path
    settings: dict[str, Any] = field(repr=False)

    def resolve(self, path: str) -> Path:
        """Return the file that a setting names. A relative path starts at the folder of the entry's kubeconfig."""
        return self.file.absolute().parent / path

    def error(self, problem: str) -> InputError:
        """Return an error that names the file and the entry. `problem` continues the sentence, as "has no server"."""
        return InputError(f"{self.section} {self.name} {problem}", Location(str(self.file)))

    def reread(self) -> "KubeconfigEntry":
        """Return the entry as its file has it now, or this one if the file has lost it or was a pipe."""
        entries = _read([self.file]).entries if self.file.is_file() else {}
        return entries.get((self.section, self.name), self)


class KubeContext(NamedTuple):
    """A cluster, the user to sign in as, and the namespace for objects that name none."""

    name: str
    namespace: str
    cluster: KubeconfigEntry
    user: KubeconfigEntry


class _Merged(NamedTuple):
    current_context: str
    # The keys are a section and a name.
    entries: dict[tuple[str, str], KubeconfigEntry]

    def entry(self, section: str, name: str) -> KubeconfigEntry:
        if (section, name) not in self.entries:
            raise InputError(f"the kubeconfig has no {section} named {name}")
        return self.entries[section, name]


def context_namespace(kubeconfig: Path | None, context: str | None) -> str:
    """Return the namespace for objects that name none, without a call to the cluster."""
    found = find_context(kubeconfig, context)
    return found.namespace if found else "default"


def find_context(kubeconfig: Path | None, name: str | None) -> KubeContext | None:
    """Return the context of this name, or else the current one, or else that of the Pod which Keyturn runs in.

    Returns None if there is none of these. Without `kubeconfig`, the files are those in KUBECONFIG or ~/.kube/config.
    """
    merged = _read([kubeconfig] if kubeconfig else _default_files())
    name = name or merged.current_context
    if not name:
        return _in_cluster() if _is_in_pod() else None
    context = merged.entry("context", name)
    namespace, user_name = context.settings.get("namespace"), context.settings.get("user")
    if isinstance(namespace, bool):
        raise InputError(f"YAML reads the namespace of context {name} as a boolean; quote it")
    user = merged.entry("user", str(user_name)) if user_name else KubeconfigEntry("user", "", context.file, {})
    cluster = merged.entry("cluster", str(context.settings.get("cluster", "")))
    return KubeContext(name, str(namespace or _fallback_namespace()), cluster, user)


def _default_files() -> list[Path]:
    names = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    return [path for name in names if name and (path := Path(name).expanduser()).exists()]


def _read(kubeconfigs: Iterable[Path]) -> _Merged:
    current_context = ""
    entries: dict[tuple[str, str], KubeconfigEntry] = {}
    for file in kubeconfigs:
        config = tree.parse(files.read_text(file), Location(str(file))).content or {}
        try:
            current_context = current_context or str(config.get("current-context") or "")
            for section in _SECTIONS:
                for listed in config.get(f"{section}s") or ():
                    entry = KubeconfigEntry(section, str(listed["name"]), file, dict(listed.get(section) or {}))
                    entries.setdefault((section, entry.name), entry)
        except (ValueError, TypeError, KeyError, AttributeError):
            raise InputError("not a valid kubeconfig", Location(str(file))) from None
    return _Merged(current_context, entries)


def _is_in_pod() -> bool:
    """Whether Keyturn runs in a Pod that has a service account's token."""
    has_server = bool(os.environ.get("KUBERNETES_SERVICE_HOST") and os.environ.get("KUBERNETES_SERVICE_PORT"))
    return has_server and _POD_TOKEN.is_file()


def _fallback_namespace() -> str:
    """Return the namespace of a context that names none. In a Pod, kubectl and Helm take the Pod's, for any cluster."""
    if not _is_in_pod():
        return "default"
    mounted = files.read_text(_POD_NAMESPACE).strip() if _POD_NAMESPACE.is_file() else ""
    return os.environ.get("POD_NAMESPACE") or mounted or "default"


def _in_cluster() -> KubeContext:
    """Describe the Pod's own service account as a context."""
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    name = "in-cluster"
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = KubeconfigEntry("cluster", name, _POD_TOKEN, {"server": server, "certificate-authority": "ca.crt"})
    user = KubeconfigEntry("user", name, _POD_TOKEN, {"tokenFile": _POD_TOKEN.name})
    return KubeContext(name, _fallback_namespace(), cluster, user)
