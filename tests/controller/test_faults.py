"""Nothing is lost and nothing restarts twice, whatever happens to the leader, the watch or the API server."""

import asyncio
import json
import re
import secrets
import signal
import time
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from keyturn.cluster.cache import Cache
from keyturn.cluster.client import Client
from keyturn.cluster.connection import connect
from keyturn.controller.framework.manager import SECRETS
from keyturn.timings import Timings
from testbed import certificates, serve
from testbed.api import Api
from testbed.ports import reserved_port
from testbed.processes import Servers
from testbed.state import State
from tests.controller.shop import slow_when_stamped
from tests.support.controller import has_pending
from tests.support.manifests import by_env, secret, workload
from tests.support.proxy import LOSE_ANSWER, RESET, FaultyProxy
from tests.support.syncs import patch
from tests.support.waiting import eventually

MERGE = {"Content-Type": "application/merge-patch+json"}


def test_the_next_leader_finishes_a_rollout_before_it_begins_another(shop, controller):
    shop.deploy(*(workload(name, slow_when_stamped(), on_change="auto") for name in ("a", "b")))
    flags = ("--leader-elect", "--lease-name=lease", "--lease-duration=10m", "--fold=0", "--max-rollouts=1")
    first = controller(*flags)
    second = controller(*flags, until="standing by")
    shop.wait_tracked("db")
    shop.patch(password="new")
    (begun,) = eventually(shop.restarts)
    first.kill()
    # A Lease that was short from the start could run out while its holder lives.
    patch(shop.cluster, "lease", "lease", {"spec": {"leaseDurationSeconds": 1}})
    second.wait_for("running")
    eventually(lambda: second.metric("keyturn_rollouts", state="waiting") == 1)
    assert shop.restarts() == {begun: 1}
    for name in (begun, *{"a", "b"} - {begun}):
        shop.let_through(name)
        second.wait_for(reason="Restarted", object=f"deployment/{name}")
    shop.wait_closed(first)
    assert shop.restarts() == {"a": 1, "b": 1}
    assert shop.held("a") == shop.held("b") == ["new"]


def test_an_expired_watch_a_lost_answer_and_an_outage_in_mid_rollout(shop, controller, tmp_path):
    shop.deploy(workload("web", slow_when_stamped(), on_change="auto"))
    with FaultyProxy(shop.cluster, tmp_path) as proxy:
        running = controller("--fold=0", kubeconfig=proxy.kubeconfig)
        shop.wait_tracked("db")
        gone = (200, {}, {"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}})
        lost = []

        def expiring(method, path, body):
            if method == "PATCH" and "/deployments/" in path and not lost:
                lost.append(path)
                return LOSE_ANSWER
            # No watch of Secrets gets through, so only a new list can find the change.
            return gone if "/secrets?" in path and "watch=true" in path else None

        proxy.fault = expiring
        proxy.cut_watches()
        shop.patch(password="new")
        eventually(lambda: len(shop.cluster.pods("web")) == 2)
        proxy.fault = lambda method, path, body: RESET
        proxy.cut_watches()
        running.wait_for(reason="Interrupted")
        shop.let_through("web")
        proxy.fault = lambda method, path, body: None
        shop.wait_closed(running)
    assert lost
    assert shop.restarts() == {"web": 1}
    assert shop.held("web") == ["new"]
    assert not running.logs(reason="Failed")


def test_a_silent_watch_is_given_up(cluster, tmp_path):
    stalled = []

    def stall(method, path, body):
        if "watch=true" in path and not stalled:
            stalled.append(path)
            cluster.apply(secret("db", {"password": "marker"}))
            time.sleep(600)

    async def first_change(kubeconfig):
        client = Client(connect(kubeconfig, None), Timings(watch=0.6))
        await client.open()
        cache, seen = Cache(client, SECRETS, [cluster.namespace]), asyncio.Queue()
        cache.subscribe(lambda old, new: seen.put_nowait(new))
        task = asyncio.create_task(cache.run())
        try:
            return await asyncio.wait_for(seen.get(), 60)
        finally:
            task.cancel()
            await client.close()

    with FaultyProxy(cluster, tmp_path) as proxy:
        proxy.fault = stall
        found = asyncio.run(first_change(proxy.kubeconfig))
    assert found["metadata"]["name"] == "db"
    # Not in `data`, nor in what kubectl last applied.
    assert secret("db", {"password": "marker"})["data"]["password"] not in json.dumps(found)


class OwnServer:
    """An API server and its etcd, with nothing else: the test plays the kubelet."""

    def __init__(self, folder, port, etcd_port, peer_port):
        self._port, self._etcd_port = port, etcd_port
        self.state = State(folder, f"https://127.0.0.1:{self._port}", secrets.token_hex(16), "", "", "none")
        certificates.write(folder, ["127.0.0.1"])
        self.state.save()
        self.api = Api(self.state.server, self.state.token, self.state.ca_file)
        self._servers = Servers(folder)
        serve.start_etcd(self._servers, self._etcd_port, peer_port)

    def start(self):
        serve.start_api_server(self._servers, self.state, self._port, self._etcd_port)
        self._servers.wait_for("kube-apiserver", lambda: self.api.request("GET", "/readyz"))

    def kill(self, *programs):
        for program in programs or list(self._servers._running):
            process = self._servers._running.pop(program)
            process.kill()
            process.wait()


@pytest.fixture
def own_server(programs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        server = OwnServer(tmp_path, *(stack.enter_context(reserved_port()) for _ in range(3)))
        stack.callback(server.kill)
        server.start()
        yield server


def test_a_real_restart_of_the_api_server(own_server, controller):
    api, core, sets = own_server.api, "/api/v1/namespaces/shop", "/apis/apps/v1/namespaces/shop/statefulsets"
    api.request("POST", "/api/v1/namespaces", {"metadata": {"name": "shop"}})
    api.request("POST", f"{core}/serviceaccounts", {"metadata": {"name": "default"}})
    for name in ("before", "after"):
        api.request("POST", f"{core}/secrets", secret(name, {"password": "old"}))
        made = api.request("POST", sets, workload(name, by_env(name), "StatefulSet", on_change="auto"))
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": made["metadata"]["uid"]}
        owned = {"ownerReferences": [owner | {"controller": True}]}
        api.request("POST", f"{core}/pods", workload(name, by_env(name) | {"nodeName": "node"}, "Pod", metadata=owned))
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        container = {"name": "app", "state": {"running": {"startedAt": now}}}
        status = {"phase": "Running", "startTime": now, "containerStatuses": [container]}
        api.request("PATCH", f"{core}/pods/{name}/status", {"status": status}, MERGE)

    def restarts():
        stamps = {body["metadata"]["name"]: json.dumps(body["spec"]) for body in api.request("GET", sets)["items"]}
        return {name: int(found[1]) for name, text in stamps.items() if (found := re.search(r'serial\\":(\d+)', text))}

    def rotate(name):
        api.request("PATCH", f"{core}/secrets/{name}", {"stringData": {"password": "new"}}, MERGE)

    flags = ("--leader-elect", "--lease-duration=6s", "--fold=0")
    running = controller(*flags, namespaces=["shop"], kubeconfig=own_server.state.kubeconfig)
    eventually(lambda: json.dumps(api.request("GET", f"{core}/secrets")).count('"history.secret.') == 2)
    rotate("before")
    eventually(restarts)
    own_server.kill("kube-apiserver")
    # A stall may have cost it a term already.
    eventually(lambda: running.metric("keyturn_leader") == 0)
    running.wait_for("lost the lease")
    terms = len(running.logs("running"))
    # Held, so that the change is always one that it has to catch up on.
    running.process.send_signal(signal.SIGSTOP)
    own_server.start()
    rotate("after")
    running.process.send_signal(signal.SIGCONT)
    eventually(lambda: len(running.logs("running")) > terms, 120)
    eventually(lambda: running.metric("keyturn_rollouts", state="running"))
    # A change from before the new term waits for the rollout that was under way, so let that one finish.
    api.request("DELETE", f"{core}/pods/before?gracePeriodSeconds=0")
    finished = dict.fromkeys(("replicas", "readyReplicas", "availableReplicas", "updatedReplicas"), 1)
    api.request("PATCH", f"{sets}/before/status", {"status": finished | {"observedGeneration": 2}}, MERGE)
    eventually(lambda: "after" in restarts(), 120)
    assert restarts() == {"before": 1, "after": 1}


def test_an_owner_that_rewrites_the_secret_whole_is_not_fought(shop, controller):
    shop.deploy(workload("web", by_env(), on_change="auto"))
    running = controller("--fold=0")
    shop.wait_tracked("db")

    def rewrite(password):
        body = secret("db", {"password": password, "user": "app"})
        url = f"/api/v1/namespaces/{shop.cluster.namespace}/secrets/db?fieldManager=owner"
        return shop.cluster.api.request("PUT", url, body)["metadata"]["resourceVersion"]

    reads = running.metric("keyturn_reconciles_total", reconciler="objects")
    version = rewrite("old")
    eventually(lambda: running.metric("keyturn_reconciles_total", reconciler="objects") > reads)
    assert shop.cluster.get("secret", "db")["metadata"]["resourceVersion"] == version
    rewrite("new")
    running.wait_for("changed")
    version = rewrite("new")
    shop.wait_closed(running)
    assert shop.cluster.get("secret", "db")["metadata"]["resourceVersion"] == version
    assert shop.restarts() == {"web": 1}


def test_losing_the_state_is_no_change_even_if_the_secret_goes_with_it_and_comes_back(shop, controller):
    shop.deploy(workload("web", by_env(), on_change="auto"))
    running = controller("--fold=0")
    shop.wait_tracked("db")

    shop.cluster.kubectl("delete", "secret", "--all")
    shop.wait_tracked("db")
    shop.cluster.apply(secret("db", {"password": "old", "user": "app"}))
    shop.wait_tracked("db")
    eventually(lambda: not has_pending(shop.cluster))

    assert not running.logs("changed")
    assert shop.restarts() == {}
    assert shop.verdicts() == {"web": {"current"}}


def test_memory_does_not_grow_with_secrets_that_nobody_reads(cluster, controller):
    def resident():
        running = controller()
        try:
            return running.metric("process_resident_memory_bytes")
        finally:
            running.stop()

    empty = resident()
    for number in range(30):
        body = secret(f"bulk-{number}", {"blob": secrets.token_bytes(500_000)})
        cluster.api.request("POST", f"/api/v1/namespaces/{cluster.namespace}/secrets", body)
    assert 0 < resident() < empty + 8e6


def test_a_missing_permission_is_named(cluster, controller):
    rules = [{"apiGroups": ["", "apps"], "resources": ["*"], "verbs": ["get", "list"]}]
    running = controller(kubeconfig=cluster.user(rules), until=None)
    assert running.process.wait(90) == 2
    assert "error: missing permission: watch " in running.text
