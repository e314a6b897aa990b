"""Reloader's annotations and flags."""

import json
import signal
import time
from datetime import datetime

import pytest

from tests.controller.shop import RELOADER, annotated
from tests.support.controller import has_pending, histories, wait_until_seen
from tests.support.manifests import by_env, config_map, container, secret, workload
from tests.support.syncs import patch
from tests.support.waiting import eventually

AUTO, SEARCH, RELOAD = f"{RELOADER}/auto", f"{RELOADER}/search", f"secret.{RELOADER}/reload"
EXCLUDE = f"secrets.exclude.{RELOADER}/reload"
NOTHING = {"containers": [container()]}


def on_template(body, annotations):
    body["spec"]["template"]["metadata"]["annotations"] = annotations
    return body


def test_annotations_decide_who_restarts(shop, controller):
    restarted = [
        annotated(workload("auto", by_env(), "DaemonSet"), {AUTO: "true"}),
        on_template(workload("typed", by_env(), "StatefulSet"), {f"secret.{RELOADER}/auto": "T"}),
        annotated(workload("named", NOTHING), {RELOAD: "other, db", AUTO: "false"}),
        annotated(workload("pattern", NOTHING), {RELOAD: ".*", f"deployment.{RELOADER}/pause-period": "3s"}),
    ]
    spared = [
        annotated(workload("unmatched", by_env()), {SEARCH: "true"}),
        annotated(workload("excluded", by_env()), {RELOAD: "db", EXCLUDE: "db"}),
        on_template(annotated(workload("overruled", by_env()), {AUTO: "false"}), {AUTO: "true"}),
    ]
    shop.deploy(*restarted, *spared)
    running = controller("--fold=0")
    shop.wait_tracked("db")
    changed = time.time()
    shop.patch(password="new")
    shop.wait_closed(running)
    # The server gives the time of a change in whole seconds.
    paused = running.wait_for(reason="Restarting", object="deployment/pattern")
    assert datetime.fromisoformat(paused["time"]).timestamp() >= int(changed) + 3
    assert shop.restarts() == {body["metadata"]["name"]: 1 for body in restarted}
    assert shop.held("auto") == shop.held("typed") == ["new"]


def reading_everything(name, annotations):
    names = ("plain", "labelled", "matching", "ignored")
    sources = [{"secretRef": {"name": each}, "prefix": each} for each in names]
    pod = {"containers": [container(envFrom=[*sources, {"configMapRef": {"name": "settings"}}])]}
    return annotated(workload(name, pod), annotations)


def objects():
    return [
        secret("plain", {"a": "1"}),
        secret("labelled", {"a": "1"}, metadata={"labels": {"reload": "yes"}}),
        annotated(secret("matching", {"a": "1"}), {f"{RELOADER}/match": "true"}),
        annotated(secret("ignored", {"a": "1"}), {f"{RELOADER}/ignore": "true"}),
        config_map("settings", {"a": "1"}),
    ]


def restarted(cluster):
    """The objects for which the workload `web` has been restarted."""
    marks = cluster.get("deployment", "web")["spec"]["template"]["metadata"].get("annotations", {})
    stamp = json.loads(marks.get("keyturn.dev/restarted-for", "{}"))
    return {name.partition("/")[2] for name in stamp.get("objects", ())}


@pytest.mark.parametrize(
    ("annotations", "flags", "expected"),
    [
        ({SEARCH: "true"}, [], {"matching"}),
        ({}, ["--auto-reload-all", "--resources-to-ignore=configMaps"], {"plain", "labelled", "matching"}),
        ({AUTO: "true"}, ["--resources-to-ignore=secrets", "--ignored-workload-types=jobs,cronjobs"], {"settings"}),
        ({"my/auto": "true"}, ["--auto-annotation=my/auto", "--resource-label-selector=reload:yes"], {"labelled"}),
    ],
)
def test_flags_decide_what_is_delivered(node, controller, annotations, flags, expected):
    node.apply(*objects(), reading_everything("web", annotations))
    node.wait_ready("deployment/web")
    running = controller(*flags, "--fold=1s")
    eventually(lambda: running.metric("keyturn_reconciles_total", reconciler="workloads", result="ok"))
    watched = [body for body in objects() if f"ignore={body['kind']}s".lower() not in " ".join(flags).lower()]

    # The changes then reach the controller together, and share one restart.
    running.process.send_signal(signal.SIGSTOP)
    for body in objects():
        patch(node, body["kind"], body["metadata"]["name"], {"data": {"a": "Mg=="}})
    running.process.send_signal(signal.SIGCONT)

    wait_until_seen(node, *(f"{body['kind'].lower()}/{body['metadata']['name']}" for body in watched))
    eventually(lambda: not has_pending(node), 120)
    assert restarted(node) == expected


def test_namespace_flags_and_a_label_that_comes_later(cluster, controller):
    chosen, later, ignored = cluster.namespace, cluster.new_namespace(), cluster.new_namespace()
    for namespace in (chosen, later, ignored):
        bodies = secret("db", {"password": "old"}), annotated(workload("web", by_env(), replicas=0), {AUTO: "true"})
        cluster.apply(*(body | {"metadata": body["metadata"] | {"namespace": namespace}} for body in bodies))
    cluster.kubectl("label", "namespace", chosen, ignored, "reload=yes")
    flags = "--namespace-selector=reload in (yes,also)", f"--namespaces-to-ignore={ignored}"
    controller(*flags, namespaces=[chosen, later, ignored])
    eventually(lambda: histories(cluster, chosen))
    assert not histories(cluster, later)
    cluster.kubectl("label", "namespace", later, "reload=also")
    eventually(lambda: histories(cluster, later))
    assert not cluster.get("secret", "keyturn-fingerprint-key", ignored)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--namespaces=", "names none"),
        ("--resources-to-ignore=pods", "takes secrets or configmaps"),
        ("--namespace-selector=a b", "not a label selector"),
        ("--restart-window=03:00-04:00 Mars/Olympus", "no time zone Mars/Olympus"),
    ],
)
def test_a_bad_flag_is_refused(keyturn, flag, cause):
    result = keyturn("controller", flag)
    assert result.returncode == 2
    assert cause in result.stderr
