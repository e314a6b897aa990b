"""Rotations of a static value, with hooks and a Vault KV path, that a release left unfinished."""

import pytest

from tests.support.manifests import by_env, secret, workload
from tests.upgrade.rotations import ReleasedSite, finish, rotate


class StaticSite(ReleasedSite):
    """The release has rendered secret/db from a KV path, whose field has another name than the Secret's key."""

    def __init__(self, cluster, release, vault, tmp_path_factory):
        super().__init__(cluster, release, tmp_path_factory)
        self.vault, self.path = vault, f"{vault.kv2}/data/db"
        vault.put(self.path, {"pw": self.old, "port": "5432"})
        self.apply(secret("db", {}, stringData={"password": f"<path:{self.path}#pw>"}))
        # The path is not among these, so a rerun knows it only from the journal.
        self.flags = ("--generate", *self.hooks)

    def assert_only_value_is(self, value, kv_version):
        __tracebackhide__ = True
        stored = self.vault.request("GET", self.path)["data"]
        assert stored["data"] == {"pw": value, "port": "5432"}
        assert stored["metadata"]["version"] == kv_version
        assert self.data() == {"password": value}
        assert self.valid() == {value}


@pytest.fixture
def site(cluster, release, vault, tmp_path_factory):
    return StaticSite(cluster, release, vault, tmp_path_factory)


@pytest.mark.parametrize(
    ("when", "step", "hooks_left"),
    [
        ("before", "issue", ["activate", "revoke"]),
        ("after", "activate", ["activate", "revoke"]),
        ("before", "write", ["revoke"]),
        ("after", "write", ["revoke"]),
        ("before", "revoke", ["revoke"]),
        ("after", "revoke", ["revoke"]),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, list) else value,
)
def test_a_killed_rotation_is_finished_with_the_same_new_value(site, keyturn, when, step, hooks_left):
    kill = site.kill_before if when == "before" else site.kill_after
    kill(step, *site.flags)
    new = site.new_values()["password"]
    site.hook_calls()

    assert finish(keyturn, site.cluster, *site.flags)["revoked"]

    site.assert_only_value_is(new, kv_version=2)
    assert site.hook_calls() == [f"{hook} {new if hook == 'activate' else site.old}" for hook in hooks_left]


def test_a_rotation_is_not_finished_without_the_hooks_that_it_began_with(site, keyturn):
    site.kill_before("write", *site.flags)

    refused = keyturn("rotate", "secret/db", "--yes", "--grace", "0", "--generate")

    assert refused.returncode == 2, refused.stdout + refused.stderr
    assert "--revoke" in refused.stderr
    assert site.data() == {"password": site.old}


def test_the_workload_that_had_moved_is_not_restarted_again(node, site, keyturn):
    site.deploy(workload("a", by_env()), workload("b", by_env()))
    site.kill_after("first", *site.flags, "--first", "b")
    new, moved = site.new_values()["password"], site.pod_uids("b")
    assert site.generations() == {"a": 1, "b": 2}

    report = finish(keyturn, site.cluster, *site.flags, "--first", "b")

    assert report["first"] == "deployment/b"
    assert site.pod_uids("b") == moved
    assert site.generations() == {"a": 2, "b": 2}
    assert site.held("a") == site.held("b") == {new}
    site.assert_only_value_is(new, kv_version=2)


def test_the_reader_of_a_copy_that_the_release_found_still_holds_the_revocation(node, site, keyturn):
    site.apply(secret("copy", {"password": site.old}))
    site.deploy(workload("reader", by_env("copy")))
    site.rotate(*site.flags, expect=1)
    assert site.journal()["step"] == "confirm"
    new = site.new_values()["password"]
    # From here on, only the journal says that this Secret once had the old value.
    site.cluster.apply(secret("copy", {"password": new}))

    report = rotate(keyturn, *site.flags, expect=1)

    assert [holder["object"] for holder in report["holders"]] == ["deployment/reader"]
    assert site.valid() == {site.old, new}
    assert keyturn("refresh", "secret/copy", "--yes").returncode == 0
    finish(keyturn, site.cluster, *site.flags)
    site.assert_only_value_is(new, kv_version=2)


def test_abort_takes_back_only_the_workload_that_had_moved(node, site, keyturn):
    site.deploy(workload("a", by_env()), workload("b", by_env()))
    site.let_age("b")
    site.kill_before("deliver", *site.flags, "--first", "a")
    new, unmoved = site.new_values()["password"], site.pod_uids("b")
    site.hook_calls()

    finish(keyturn, site.cluster, *site.flags, "--first", "a", "--abort", end="restored")

    assert site.pod_uids("b") == unmoved
    assert site.generations() == {"a": 3, "b": 1}
    assert site.held("a") == site.held("b") == {site.old}
    site.assert_only_value_is(site.old, kv_version=3)
    assert site.hook_calls() == [f"activate {site.old}", f"revoke {new}"]


def test_abort_before_the_write_retires_the_new_value_and_writes_nothing(site, keyturn):
    site.kill_after("activate", *site.flags)
    assert len(site.valid()) == 2

    finish(keyturn, site.cluster, *site.flags, "--abort", end="restored")

    site.assert_only_value_is(site.old, kv_version=1)


def test_abort_is_refused_once_the_release_may_have_revoked(site, keyturn):
    site.kill_after("revoke", *site.flags)
    new = site.new_values()["password"]

    refused = keyturn("rotate", "secret/db", "--yes", "--grace", "0", *site.flags, "--abort")

    assert refused.returncode == 2, refused.stdout + refused.stderr
    site.assert_only_value_is(new, kv_version=2)


@pytest.mark.parametrize("step", ["activate", "revoke"])
def test_a_rotation_on_its_way_back_ends_at_the_old_value(site, keyturn, step):
    site.kill_before("deliver", *site.flags)
    new = site.new_values()["password"]
    assert site.kill_before(step, *site.flags, "--abort")["back"]
    site.hook_calls()

    # Without --abort, only the journal says which way the rotation is going. To have gone back is then a failure.
    report = finish(keyturn, site.cluster, *site.flags, end="restored", expect=1)

    assert "aborted" in report["back"]
    site.assert_only_value_is(site.old, kv_version=3)
    assert site.hook_calls() == [f"activate {site.old}"] * (step == "activate") + [f"revoke {new}"]


def test_a_rotation_on_its_way_back_spares_the_workload_that_never_moved(node, site, keyturn):
    site.deploy(workload("a", by_env()), workload("b", by_env()))
    site.let_age("b")
    flags = (*site.flags, "--first", "a")
    site.kill_before("deliver", *flags)
    assert site.kill_before("first", *flags, "--abort")["back"]
    assert site.data() == {"password": site.old}
    unmoved = site.pod_uids("b")

    finish(keyturn, site.cluster, *flags, "--abort", end="restored")

    assert site.pod_uids("b") == unmoved
    assert site.generations() == {"a": 3, "b": 1}
    assert site.held("a") == site.held("b") == {site.old}
    site.assert_only_value_is(site.old, kv_version=3)
