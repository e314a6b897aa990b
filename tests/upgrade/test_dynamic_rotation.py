"""Rotations of a lease from Vault's database engine that a release left unfinished, and leases that it left in use."""

import pytest

from tests.support.manifests import by_env, workload
from tests.support.waiting import eventually
from tests.upgrade.rotations import ReleasedSite, finish, rotate

URL = "postgres://<username>:<password>@db/shop"


class DynamicSite(ReleasedSite):
    """The release has put a first lease into secret/db, with the user under a key of another name and in a URL."""

    def __init__(self, cluster, release, database, tmp_path_factory):
        super().__init__(cluster, release, tmp_path_factory)
        self.database = database
        self.flags = ("--dynamic", database.path, "--username-key", "user", "--template", f"url={URL}")
        self.rotate(*self.flags)
        self.first_values = self.data()

    def assert_only_credential_is(self, values):
        __tracebackhide__ = True
        user, password = values["user"], values["password"]
        assert self.data() == {"user": user, "password": password, "url": f"postgres://{user}:{password}@db/shop"}
        eventually(lambda: self.database.users() == {user}, describe=self.database.users)
        eventually(lambda: len(self.database.leases()) == 1, describe=self.database.leases)
        assert self.database.postgres.accepts(user, password)


@pytest.fixture
def site(cluster, release, database, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("VAULT_TOKEN", database.token())
    return DynamicSite(cluster, release, database, tmp_path_factory)


def test_a_lease_that_the_release_never_recorded_is_revoked(site, keyturn):
    journal = site.kill_after("issue", *site.flags)
    assert journal["strays"] and "new_lease" not in journal
    earlier_users = site.database.users()
    assert len(earlier_users) == 2

    finish(keyturn, site.cluster, *site.flags)

    assert site.data()["user"] not in earlier_users
    site.assert_only_credential_is(site.data())


@pytest.mark.parametrize("step", ["write", "revoke"])
def test_a_killed_rotation_is_finished_with_the_same_lease(site, keyturn, step):
    site.kill_before(step, *site.flags)
    new = site.new_values()

    assert finish(keyturn, site.cluster, *site.flags)["revoked"]

    site.assert_only_credential_is(new)


def test_the_workload_that_had_moved_is_not_restarted_again(node, site, keyturn):
    site.deploy(workload("a", by_env()), workload("b", by_env()))
    site.kill_before("deliver", *site.flags, "--first", "a")
    new, moved = site.new_values(), site.pod_uids("a")
    assert site.generations() == {"a": 2, "b": 1}

    finish(keyturn, site.cluster, *site.flags, "--first", "a")

    assert site.pod_uids("a") == moved
    assert site.generations() == {"a": 2, "b": 2}
    assert site.held("a") == site.held("b") == {new["password"]}
    site.assert_only_credential_is(new)


def test_a_secret_that_holds_an_ended_lease_gets_the_replacement_that_the_release_issued(site, keyturn):
    ended = site.kill_before("deliver", *site.flags)["new_lease"]["id"]
    site.database.vault.request("PUT", "sys/leases/revoke", {"lease_id": ended, "sync": True})
    assert site.kill_before("write", *site.flags)["lapsed"]
    replacement = site.new_values()
    assert site.data() not in (site.first_values, replacement)

    finish(keyturn, site.cluster, *site.flags)

    site.assert_only_credential_is(replacement)


def test_abort_revokes_the_new_lease_and_the_next_rotation_revokes_the_old(site, keyturn):
    site.kill_before("confirm", *site.flags)

    finish(keyturn, site.cluster, *site.flags, "--abort", end="restored")

    site.assert_only_credential_is(site.first_values)
    assert rotate(keyturn, *site.flags)["revoked"]
    assert site.data() != site.first_values
    site.assert_only_credential_is(site.data())


def test_a_rotation_on_its_way_back_revokes_the_new_lease(site, keyturn):
    site.kill_before("deliver", *site.flags)
    assert site.kill_before("write", *site.flags, "--abort")["back"]

    finish(keyturn, site.cluster, *site.flags, end="restored", expect=1)

    site.assert_only_credential_is(site.first_values)


def test_the_lease_of_a_finished_rotation_is_revoked_by_the_next(site, keyturn):
    report = rotate(keyturn, *site.flags)

    assert report["revoked"] and not report["resumed"]
    assert site.data() != site.first_values
    site.assert_only_credential_is(site.data())


def test_another_lease_in_the_same_secret_outlives_the_rotation_and_is_not_forgotten(site, keyturn):
    admin = ("--dynamic", site.database.path, "--username-key", "admin", "--password-key", "admin-password")
    assert site.kill_before("write", *admin)["kept"]
    admin_user = site.new_values()["admin"]

    finish(keyturn, site.cluster, *admin)

    assert site.database.users() == {site.first_values["user"], admin_user}
    rotate(keyturn, *site.flags)
    assert site.database.users() == {site.data()["user"], admin_user}
