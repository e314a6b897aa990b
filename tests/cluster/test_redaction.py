"""A policy may build an address from a Secret's value, so no log line or error shows a look-up's address."""

import asyncio
import json

import pytest

from keyturn.cluster.cache import Cache, Watched
from keyturn.cluster.client import Client
from keyturn.cluster.connection import connect
from keyturn.cluster.errors import Denied
from keyturn.cluster.lookups import wait_on
from keyturn.kube.resources import CONFIG_MAP
from tests.support.policies import policy_text
from tests.support.proxy import RESET

VALUE = "hunter2-s3cret"
VARIABLE = "{{ base64_decode(request.object.data.password) }}"
AS_NAME = f"/api/v1/namespaces/default/configmaps/{VARIABLE}"


@pytest.fixture
def plan(keyturn, proxy, tmp_path):
    """Call it with an apiCall's path, for all that `plan -v` prints about a Secret that holds the value."""

    def run(url_path):
        rule = {
            "context": [{"name": "found", "apiCall": {"urlPath": url_path}}],
            "mutate": {"patchStrategicMerge": {"metadata": {"labels": {"found": "{{ found.kind || 'none' }}"}}}},
        }
        body = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"password": VALUE}}
        (tmp_path / "policy.yaml").write_text(policy_text(json.dumps(rule)))
        flags = ["-v", "--policy", tmp_path / "policy.yaml", "--kubeconfig", proxy.kubeconfig]
        done = keyturn("plan", "-", *flags, input=json.dumps(body))
        return done.stdout + done.stderr

    return run


@pytest.mark.parametrize(
    "url_path",
    [AS_NAME, f"/api/v1/namespaces/{VARIABLE}/configmaps", f"/apis/{VARIABLE}/v1/things", f"/api/v1/{VARIABLE}"],
)
def test_no_part_of_a_lookups_path_is_logged(plan, url_path):
    printed = plan(url_path)

    assert "GET for a policy's look-up: " in printed
    assert VALUE not in printed


@pytest.mark.parametrize("fault", [403, 422, 302, RESET])
def test_a_failed_lookup_names_its_kind_and_not_its_address(plan, proxy, fault):
    quoting = {"message": f'configmaps "{VALUE}" is forbidden', "details": {"causes": [{"field": f"data[{VALUE}]"}]}}
    answer = RESET if fault == RESET else (fault, {"Location": f"/{VALUE}"}, quoting)
    proxy.fault = lambda method, path, body: answer if VALUE in path else None

    printed = plan(AS_NAME)

    assert "a policy cannot get configmaps: " in printed
    assert VALUE not in printed


def test_the_calls_after_a_lookup_are_logged_in_full(plan, cluster):
    assert f"/namespaces/{cluster.namespace}/secrets" in plan(f"/api/v1/namespaces/{VARIABLE}/configmaps")


def test_a_watch_that_a_lookup_starts_hides_the_address_too(proxy, caplog):
    proxy.fault = lambda method, path, body: (403, {}, {})

    async def look_up(client, tasks):
        tasks.append(asyncio.create_task(Cache(client, Watched(CONFIG_MAP), [VALUE]).run()))

    async def control():
        async with Client(connect(proxy.kubeconfig, None)) as client:
            tasks = []
            await asyncio.to_thread(wait_on, asyncio.get_running_loop(), 30, look_up(client, tasks))
            await tasks[0]

    with caplog.at_level("DEBUG", "keyturn"), pytest.raises(Denied) as denied:
        asyncio.run(control())

    assert str(denied.value) == "missing permission: list configmaps for a policy's look-up"
    assert "the watch of ConfigMap is broken" in caplog.text
    assert VALUE not in caplog.text
