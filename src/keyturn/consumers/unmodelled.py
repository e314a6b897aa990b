"""Ways of getting a secret that Keyturn can notice in a Pod, but cannot follow."""

from collections.abc import Iterator
from typing import NamedTuple

from keyturn.kube.metadata import annotations
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref, core_ref


class UnmodelledRead(NamedTuple):
    """A way of getting a secret, such as a CSI volume, of which Keyturn cannot tell which value arrives."""

    via: str
    # The Secret involved, where the Pod names one.
    object: Ref | None = None


def unmodelled_reads(pod: Object, namespace: str) -> Iterator[UnmodelledRead]:
    """Yield the Vault Agent injector if the Pod uses it, and each volume whose driver needs or serves a secret."""
    if str(annotations(pod).get("vault.hashicorp.com/agent-inject")).lower() in ("true", "t", "1"):
        yield UnmodelledRead("the Vault Agent injector")
    for volume in (pod.get("spec") or {}).get("volumes") or ():
        for plugin, settings in volume.items():
            if plugin == "secret" or not isinstance(settings, dict):
                continue
            selector = settings.get("nodePublishSecretRef") or settings.get("secretRef") or {}
            via = f"{'CSI' if plugin == 'csi' else plugin} volume {volume.get('name')}"
            if name := selector.get("name") or settings.get("secretName"):
                yield UnmodelledRead(via, core_ref("Secret", namespace, name))
            elif "secret" in settings.get("driver", "") or "vault" in settings.get("driver", ""):
                yield UnmodelledRead(via)
