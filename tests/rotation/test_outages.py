"""A rotation waits for an API server that is away, and never goes back because of one."""

import pytest

from tests.support.manifests import by_env, workload
from tests.support.proxy import RESET, STALL, Outage


def restart(method, path):
    return method == "PATCH" and "/deployments/" in path


@pytest.fixture
def flags(site, proxy, hurried):
    site.seed()
    return ("--generate", "--no-store", *site.hooks, "--kubeconfig", proxy.kubeconfig)


def test_an_outage_that_outlasts_the_lock_is_waited_out(node, site, proxy, flags):
    site.deploy(workload("web", by_env()))
    proxy.fault = Outage(restart, (RESET, 12))

    assert "waiting for the API server" in site.rotate(*flags).stderr

    assert site.valid() == site.held("web") == {site.data()["password"]} != {site.old}
    assert site.generations() == {"web": 2}


def test_a_save_of_the_journal_is_waited_for(site, proxy, flags):
    proxy.fault = Outage(lambda method, path: method == "PATCH" and "keyturn-rotation" in path, (RESET, 4))

    assert "waiting for the API server" in site.rotate(*flags).stderr

    assert site.valid() == {site.data()["password"]} != {site.old}


def test_a_canary_that_was_not_seen_leaves_the_rotation_unfinished_and_not_turned_back(node, site, proxy, flags):
    site.deploy(workload("web", by_env()))
    proxy.fault = Outage(restart, (STALL, 3600))

    done = site.rotate(*flags, "--timeout", "8s", expect=1)

    assert "the time ran out" in done.stdout and "going back" not in done.stderr
    assert site.journal()["step"] == "first" and len(site.valid()) == 2
    proxy.fault = lambda method, path, body: None
    site.free_lock()
    site.rotate(*flags)
    assert site.valid() == site.held("web") != {site.old}
    assert site.generations() == {"web": 2}
