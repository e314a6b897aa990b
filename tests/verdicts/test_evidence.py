"""Verdicts with no controller, where the cluster's own evidence is all that there is."""

import json
import subprocess
import time
from email.utils import formatdate

import pytest

from tests.support.charts import write_chart
from tests.support.manifests import by_env, container, key_ref, secret, stream, workload
from tests.support.proxy import FaultyProxy
from tests.support.syncs import create, delete, patch
from tests.support.waiting import eventually


def rows(site, *arguments):
    """Each verdict that is not `current`, by workload and key."""
    consumers = site.keyturn("status", *arguments, "-o", "json").json()["consumers"]
    return {(each["workload"], each["key"]): each["verdict"] for each in consumers if each["verdict"] != "current"}


@pytest.mark.parametrize("skew", [-1_200, -120, 120])
def test_a_proxys_clock_plays_no_part(site, tmp_path, skew):
    site.deploy(workload("web", by_env()))
    site.wait_past_starts()
    site.patch(password="edited")

    with FaultyProxy(site.cluster, tmp_path) as proxy:
        proxy.date = lambda: formatdate(time.time() + skew, usegmt=True)
        through = ("--kubeconfig", proxy.kubeconfig)

        assert site.verdicts(*through) == {"web": {"stale"}}
        site.rotate("new", "--adopt", "--strict", *through)

    assert site.held("web") == ["new"]


def test_a_server_that_does_not_tell_its_time_leaves_doubt(site, tmp_path):
    site.deploy(workload("web", by_env()))
    site.wait_past_starts()
    site.patch(password="edited")

    with FaultyProxy(site.cluster, tmp_path) as proxy:
        proxy.fault = lambda method, path, body: (405, {}, {}) if method == "POST" else None
        report = site.keyturn("status", "--kubeconfig", proxy.kubeconfig, "-o", "json").json()

    assert [each["verdict"] for each in report["consumers"]] == ["stale"]
    assert "did not tell its time" in report["notes"][0]


def test_an_adopted_key_that_was_changed_and_changed_back_is_not_current(site):
    site.cluster.apply(secret("foreign", {"password": "good"}))
    site.apply(secret("foreign", {"password": "good"}), flags=["--adopt"])
    site.patch("foreign", password="bad")
    site.deploy(workload("web", by_env("foreign")))

    site.patch("foreign", password="good")

    assert site.verdicts("secret/foreign") == {"web": {"unconfirmed"}}


def test_a_change_through_string_data_that_a_later_apply_leaves_out_is_not_current(site):
    create(site.cluster, secret("foreign", {"password": "old"}))
    site.deploy(workload("web", by_env("foreign")))

    for keys in ({"password": "new"}, {"user": "app"}):
        site.cluster.kubectl("apply", "--server-side", "-f-", input=stream(secret("foreign", {}, stringData=keys)))

    assert site.verdicts("secret/foreign") == {"web": {"unconfirmed"}}


def test_the_holders_of_a_deleted_optional_secret_are_listed(site):
    create(site.cluster, secret("extra", {"token": "t"}))
    by_key = container(env=[key_ref("TOKEN", "extra", "token", optional=True)])
    whole = container(envFrom=[{"secretRef": {"name": "extra", "optional": True}}])
    site.deploy(workload("by-key", {"containers": [by_key]}), workload("whole", {"containers": [whole]}))

    delete(site.cluster, "secret", "extra")

    expected = {("deployment/by-key", "token"): "unconfirmed", ("deployment/whole", "*"): "unconfirmed"}
    assert rows(site) == rows(site, "secret/extra") == expected


def test_a_secret_that_keyturn_makes_again_does_not_hide_what_the_earlier_one_gave(site):
    create(site.cluster, secret("extra", {"token": "t"}))
    by_key = container(env=[key_ref("TOKEN", "extra", "token", optional=True)])
    site.deploy(workload("web", {"containers": [by_key]}))
    delete(site.cluster, "secret", "extra")

    site.apply(secret("extra", {"other": "x"}), flags=["--no-restart"])

    assert rows(site) == {("deployment/web", "token"): "unconfirmed"}


@pytest.mark.parametrize(("name", "key", "verdict"), [("db", "user", "stale"), ("foreign", "*", "unconfirmed")])
def test_the_holder_of_a_key_that_was_removed_is_listed_until_it_is_refreshed(site, name, key, verdict):
    create(site.cluster, secret("foreign", {"password": "old", "user": "app"}))
    made = site.cluster.get("secret", "foreign")["metadata"]["creationTimestamp"]
    site.wait_past(made)
    site.deploy(workload("web", {"containers": [container(envFrom=[{"secretRef": {"name": name}}])]}))
    site.wait_past_starts()
    # A write of Keyturn's shows that the key was still there after the container had started.
    site.apply(secret("db", {"password": "old", "user": "app"}, metadata={"labels": {"team": "a"}}))

    patch(site.cluster, "secret", name, {"data": {"user": None}})

    assert rows(site) == {("deployment/web", key): verdict}
    assert site.keyturn("refresh", f"secret/{name}", "--yes").returncode == 0
    assert rows(site) == {}


def test_a_container_whose_required_key_is_gone_is_stale_and_other_keys_can_still_be_written(site):
    site.deploy(workload("web", by_env(key="user")))

    patch(site.cluster, "secret", "db", {"data": {"user": None}})

    assert rows(site) == {("deployment/web", "user"): "stale"}
    site.apply(secret("db", {"password": "new"}))


def test_a_doubt_names_its_cause_and_the_advice_is_a_probe(site):
    site.cluster.apply(secret("foreign", {"password": "old"}))
    site.deploy(workload("web", {"containers": [container(envFrom=[{"secretRef": {"name": "foreign"}}])]}))
    site.wait_past_starts()
    site.cluster.apply(secret("foreign", {"password": "old"}, metadata={"labels": {"team": "a"}}))

    report = site.keyturn("status").stdout

    assert "kubectl-client-side-apply wrote the object at" in report
    assert "keyturn status secret/foreign" in report
    assert "keyturn refresh" not in report
    assert site.keyturn("status", "secret/foreign", "--probe", "--strict").returncode == 0


def test_status_fails_while_a_new_container_crashes(site):
    picky = ["sh", "-c", '[ "$PASSWORD" = old ] || exit 1; trap exit TERM; sleep 86400 & wait']
    site.deploy(workload("web", by_env(command=picky), strategy={"type": "Recreate"}))

    site.rotate("bad", "--allow-downtime", expect=1)

    result = site.keyturn("status", "-o", "json")
    assert result.returncode == 1
    assert [(each["workload"], each["failed"]) for each in result.json()["undelivered"]] == [("deployment/web", True)]


class Release:
    """A chart whose Secret has the release's version as a label. Only `rolled` has a checksum of the password."""

    def __init__(self, site, folder, program):
        self._site, self._program = site, program
        own = secret("chart", {}, metadata={"labels": {"version": "v{{ .Release.Revision }}"}})
        own["stringData"] = {"password": "{{ .Values.password }}", "user": "app"}
        rolled = workload("rolled", by_env("chart"))
        rolled["spec"]["template"]["metadata"]["annotations"] = {"checksum": "{{ .Values.password | sha256sum }}"}
        whole = {"containers": [container(envFrom=[{"secretRef": {"name": "chart", "optional": True}}])]}
        bodies = own, rolled, workload("whole", whole), workload("user", by_env("chart", "user"))
        self._chart = write_chart(folder / "chart", {f"{n}.yaml": json.dumps(body) for n, body in enumerate(bodies)})

    def upgrade(self, password):
        command = [self._program, "upgrade", "--install", "app", self._chart, f"--set=password={password}"]
        subprocess.run(command, check=True, capture_output=True, timeout=120)
        self._site.cluster.wait_ready("deploy/rolled", "deploy/whole", "deploy/user")
        eventually(lambda: len(self._site.pods()) == 3)
        self._site.wait_past_starts()


@pytest.mark.parametrize("program", ["helm", "helm3"])
def test_helms_history_tells_a_label_edit_from_a_change(site, programs, tmp_path, program):
    release = Release(site, tmp_path, program)
    release.upgrade("old")

    release.upgrade("old")
    assert rows(site) == {}

    release.upgrade("new")
    release.upgrade("new")
    assert rows(site) == {("deployment/whole", "password"): "stale"}


def test_no_release_is_read_where_nothing_is_in_doubt(site, programs, tmp_path):
    Release(site, tmp_path, "helm").upgrade("old")
    site.cluster.kubectl("delete", "deployment", "whole", "--cascade=foreground")

    with FaultyProxy(site.cluster, tmp_path) as proxy:
        assert site.keyturn("status", "--strict", "--kubeconfig", proxy.kubeconfig).returncode == 0

    assert not any("helm" in path for _, path in proxy.requests)


def test_helms_history_says_nothing_of_a_key_that_was_edited_by_hand(site, programs, tmp_path):
    release = Release(site, tmp_path, "helm3")
    release.upgrade("old")
    patch(site.cluster, "secret", "chart", {"stringData": {"user": "other", "password": "bad"}})
    site.deploy(workload("between", by_env("chart")))

    patch(site.cluster, "secret", "chart", {"stringData": {"user": "app", "password": "old"}})

    assert site.verdicts("secret/chart")["between"] == {"unconfirmed"}
