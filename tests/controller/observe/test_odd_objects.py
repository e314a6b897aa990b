"""No object's content may stall the controller. Each case would take minutes if its cost were quadratic."""

import pytest

from tests.controller.shop import annotated
from tests.support.controller import wait_until_seen
from tests.support.manifests import by_env, container, key_ref, secret, workload
from tests.support.syncs import create, patch

RELOAD = "secret.reloader.stakater.com/reload"


def odd(pod=None, **annotations):
    return annotated(workload("odd", pod or by_env(), on_change="auto", replicas=0), annotations)


CASES = {
    "unclosed references": [
        odd({"containers": [container(env=[key_ref("P", "db", "password"), {"name": "A", "value": "$(" * 50_000}])]})
    ],
    "many patterns": [odd(**{RELOAD: ",".join(f"a{n}.*" for n in range(20_000))})],
    "many names": [
        odd(
            **{
                RELOAD: ",".join(f"a{n}" for n in range(2_000)),
                "secrets.exclude.reloader.stakater.com/reload": "b," * 50_000,
            }
        )
    ],
    "a newer record": [
        odd(by_env("newer")),
        annotated(secret("newer", {"password": "x"}), {"keyturn.dev/keys": '{"format": 9}'}),
    ],
}


@pytest.mark.parametrize("bodies", CASES.values(), ids=CASES)
def test_other_changes_are_still_found(cluster, controller, bodies):
    create(cluster, secret("db", {"password": "old"}), workload("web", by_env(), on_change="auto", replicas=0), *bodies)
    running = controller()
    wait_until_seen(cluster, "secret/db")

    patch(cluster, "secret", "db", {"stringData": {"password": "new"}})

    assert running.wait_for("changed", object="secret/db")["keys"] == ["password"]
    assert running.get("/healthz") == (200, "ok\n")
    assert not running.logs(level="error")
