"""The store of type `kubernetessecret`, which reads Secrets from a cluster. A path is `[NAMESPACE:]NAME`."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from keyturn.cluster.client import Client
from keyturn.cluster.connection import connect
from keyturn.cluster.errors import ApiError
from keyturn.errors import InputError, ServiceError
from keyturn.kube.data import read_data
from keyturn.kube.objects import Object
from keyturn.kube.refs import is_name, is_namespace
from keyturn.kube.resources import SECRET
from keyturn.stores.protocols import NamespacedStore
from keyturn.stores.rules import ForbiddenError
from keyturn.stores.store import Address, Field, NotFoundError, Secret, Store, UnavailableError, refuse_version

# This is argocd-vault-plugin's default.
_DEFAULT_NAMESPACE = "argocd"


class KubernetesStore(Store, NamespacedStore):
    """Reads the Secrets of the cluster that the settings name, or else of the current context or the Pod."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        kubeconfig = settings.get("KEYTURN_KUBECONFIG")
        self._connection = connect(Path(kubeconfig) if kubeconfig else None, settings.get("KEYTURN_KUBE_CONTEXT"))
        self._only_namespace: str | None = None

    def confine_to(self, namespace: str) -> None:
        """Refuse the Secrets of every other namespace from now on."""
        self._only_namespace = namespace

    def read(self, address: Address) -> Secret:
        """Return the keys of the Secret that the path names."""
        refuse_version(address, "Kubernetes")
        namespace, name = address.path.split(":", 1) if ":" in address.path else (_DEFAULT_NAMESPACE, address.path)
        if not is_namespace(namespace) or not is_name(name):
            raise InputError(f"{address.path} does not name a Kubernetes Secret; write [NAMESPACE:]NAME")
        if self._only_namespace not in (None, namespace):
            raise ForbiddenError(
                f"Secret {name} is in namespace {namespace}, and an Application reads only those of its destination "
                "unless [paths] in keyturn.toml or AVP_PATH_VALIDATION says what it may read"
            )
        try:
            body = asyncio.run(self._get(namespace, name))
        except ApiError as error:
            raise ServiceError(error.message) from None
        except ServiceError as error:
            raise UnavailableError(error.message) from None
        if body is None:
            raise NotFoundError(f"namespace {namespace} has no Secret {name}")
        return Secret(
            {key: Field(value) for key, value in read_data(body).items()}, body["metadata"]["resourceVersion"]
        )

    async def _get(self, namespace: str, name: str) -> Object | None:
        async with Client(self._connection) as client:
            return await client.get(SECRET.ref(namespace, name))
