import pytest

from keyturn.config import Config, PathRules
from keyturn.errors import InputError, ServiceError
from keyturn.stores.registry import Stores
from keyturn.stores.rules import ForbiddenError
from keyturn.stores.store import Address, NotFoundError

SETTINGS = {"AVP_TYPE": "kubernetessecret"}


@pytest.fixture
def db(cluster):
    cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "data": {"pw": "/wA="}})
    return Address(f"{cluster.namespace}:db")


def test_reading(cluster, db):
    stores = Stores(Config(), SETTINGS)
    assert stores.read(db)["pw"].value.reveal() == b"\xff\0"
    assert stores.read(db).version == cluster.get("secret", "db")["metadata"]["resourceVersion"]
    with pytest.raises(NotFoundError, match="namespace argocd"):
        stores.read(Address("db"))
    with pytest.raises(InputError, match="does not name"):
        stores.read(Address("a:../b"))
    with pytest.raises(ServiceError, match="missing permission: get secrets"):
        Stores(Config(), SETTINGS | {"KEYTURN_KUBECONFIG": str(cluster.user([]))}).read(db)


def test_the_commands_kubeconfig_picks_the_cluster(cluster, db, keyturn):
    manifest = f"apiVersion: v1\nkind: Secret\nmetadata: {{name: a}}\nstringData:\n  a: <path:{db.path}#pw>\n"
    result = keyturn("plan", "-", "--kubeconfig", cluster.user([]), input=manifest, env=SETTINGS)
    assert "missing permission: get secrets named db" in result.stderr


def test_an_application_reads_only_its_destination_unless_a_rule_says_more(cluster, db, monkeypatch):
    monkeypatch.setenv("ARGOCD_APP_NAME", "shop")
    monkeypatch.setenv("ARGOCD_APP_NAMESPACE", cluster.namespace)
    assert "pw" in Stores(Config(), SETTINGS).read(db)
    monkeypatch.setenv("ARGOCD_APP_NAMESPACE", "other")
    with pytest.raises(ForbiddenError):
        Stores(Config(), SETTINGS).read(db)
    assert "pw" in Stores(Config(paths=PathRules(namespaces={"other": [f"{cluster.namespace}:*"]})), SETTINGS).read(db)
