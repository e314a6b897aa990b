"""The engine's look-ups against the real API server."""

import pytest

from keyturn.cli.flags.cluster import Target
from keyturn.cluster.errors import NotFound
from keyturn.cluster.lookups import Lookups
from tests.support.manifests import secret

RBAC = "rbac.authorization.k8s.io/v1"


@pytest.fixture
def lookups(cluster):
    with Target(None, None, cluster.kubeconfig).connect() as session:
        yield Lookups(session.client, session.run)


def test_any_kind_and_version_is_read(cluster, lookups):
    cluster.apply(secret("db", {"a": "b"}))

    (found,) = lookups.list("v1", "secrets", cluster.namespace)
    assert found == lookups.get("v1", "secrets", cluster.namespace, "db")
    assert lookups.get("v1", "namespaces", "", cluster.namespace)["kind"] == "Namespace"
    assert lookups.list("autoscaling/v2", "horizontalpodautoscalers", cluster.namespace) == []
    assert lookups.get("v1", "secrets", cluster.namespace, "other") is None
    with pytest.raises(NotFound):
        lookups.list("v1", "secerts", cluster.namespace)


def test_naming_a_namespace_reaches_nothing_outside_it(cluster, lookups):
    assert lookups.get(RBAC, "clusterroles", "", "view")
    assert lookups.get(RBAC, "clusterroles", cluster.namespace, "view") is None
    assert lookups.get("v1", "namespaces", cluster.namespace, "default") is None
    with pytest.raises(NotFound):
        lookups.list(RBAC, "clusterroles", cluster.namespace)
