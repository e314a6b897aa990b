"""argocd-vault-plugin's annotations, which say how an object's placeholders are read."""

from typing import NamedTuple

from keyturn import go
from keyturn.kube.metadata import annotations
from keyturn.kube.objects import Object

PREFIX = "avp.kubernetes.io/"


class Scope(NamedTuple):
    # Where `<KEY>` is looked up. With None, it is not a placeholder.
    path: str | None = None
    version: str | None = None
    kv_version: str | None = None
    ignore: bool = False
    remove_missing: bool = False


def scope_of(body: Object, enclosing: Object | None = None) -> Scope:
    """An item of a List has the annotations of the `enclosing` List, where it has none of its own."""
    notes = {**annotations(enclosing), **annotations(body)} if enclosing else annotations(body)

    def setting(name: str) -> str:
        return str(notes.get(PREFIX + name) or "").strip()

    # The controller resolves these. Here, the values would land in an object that is not secret.
    if body.get("kind") == "SecretSync" and str(body.get("apiVersion")).startswith("keyturn.dev/"):
        return Scope(ignore=True)
    if not any(name.startswith(PREFIX) for name in notes):
        return Scope()
    return Scope(
        setting("path") if f"{PREFIX}path" in notes else None,
        setting("secret-version") or None,
        setting("kv-version") or None,
        setting("ignore") in go.TRUE,
        setting("remove-missing") in go.TRUE,
    )
