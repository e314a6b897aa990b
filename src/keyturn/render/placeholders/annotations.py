"""Reads argocd-vault-plugin's annotations, which say how the placeholders of one object are resolved."""

from collections import ChainMap
from typing import NamedTuple

from keyturn import go
from keyturn.kube.metadata import annotations
from keyturn.kube.objects import Object

PREFIX = "avp.kubernetes.io/"


class AvpSettings(NamedTuple):
    """What an object's `avp.kubernetes.io/` annotations say. The defaults are those of an object with none."""

    # The path at which `<KEY>` is looked up. If it is None, `<KEY>` is ordinary text.
    path: str | None = None
    version: str | None = None
    kv_version: str | None = None
    ignore: bool = False
    remove_missing: bool = False


def avp_settings(body: Object, enclosing: Object | None = None) -> AvpSettings:
    """Return the settings of an object. An item of a List takes those that it lacks from the `enclosing` List."""
    notes = ChainMap(annotations(body), annotations(enclosing)) if enclosing else annotations(body)

    def setting(name: str) -> str:
        return str(notes.get(PREFIX + name) or "").strip()

    # The controller resolves a SecretSync's placeholders. Here, the values would land in an object that is not secret.
    if body.get("kind") == "SecretSync" and str(body.get("apiVersion")).startswith("keyturn.dev/"):
        return AvpSettings(ignore=True)
    if not enclosing and not any(name.startswith(PREFIX) for name in notes):
        return AvpSettings()
    return AvpSettings(
        setting("path") if f"{PREFIX}path" in notes else None,
        setting("secret-version") or None,
        setting("kv-version") or None,
        setting("ignore") in go.TRUE,
        setting("remove-missing") in go.TRUE,
    )
