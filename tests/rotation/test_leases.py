"""Dynamic credentials from a real Vault and PostgreSQL, and runs that are killed."""

import base64
import json

import pytest

from keyturn.rotation.templates import fill_templates
from keyturn.values import Value
from tests.support.database import CREATE
from tests.support.manifests import by_env, secret, workload
from tests.support.proxy import LOSE_ANSWER, RESET, FaultyProxy
from tests.support.waiting import eventually


def has_one_credential(site, database):
    __tracebackhide__ = True
    data = site.data()
    eventually(lambda: database.users() == {data["username"]} and len(database.leases()) == 1)
    return database.postgres.accepts(data["username"], data["password"])


def test_a_token_that_would_expire_before_its_lease_is_refused(site, database):
    """external-secrets/external-secrets#2198: credentials die with the token that issued them."""
    site.seed()
    flags = ("--dynamic", database.path)
    assert "check the mount and the role" in site.rotate("--dynamic", f"{database.path}x", expect=2).stderr
    for env in ({"VAULT_TOKEN": database.token(ttl=300)}, database.approle(token_max_ttl=300)):
        assert "would take with it a lease of 600 s" in site.rotate(*flags, env=env, expect=1).stdout
        assert site.data()["password"] == site.old
        assert not database.leases() and not database.users() and not site.journal()
    # One that can be renewed for long enough will do, and outlives the run.
    login = database.approle(token_ttl=60, token_max_ttl=3600)
    site.rotate(*flags, env=login)
    assert has_one_credential(site, database)
    accessor = {"accessor": site.journal()["kept"][0]["accessor"]}
    assert database.vault.request("POST", "auth/token/lookup-accessor", accessor)["data"]["ttl"] > 600


def test_a_revocation_that_the_database_refuses_is_not_called_done(site, database):
    flags = ("--dynamic", database.path)
    site.rotate(*flags)
    database.postgres.sql(f'create table t (); alter table t owner to "{site.data()["username"]}"')
    assert "has not managed to revoke" in site.rotate(*flags, "--timeout", "1", expect=1).stdout
    database.postgres.sql("drop table t")
    site.rotate(*flags)
    assert has_one_credential(site, database)


def test_a_kill_while_vault_issues_leaves_no_lease(site, database):
    waiting = "begin while not exists (select from gate) loop perform pg_sleep(0.2); end loop; end"
    database.postgres.sql(f"create table gate (); create function pass() returns void language plpgsql as '{waiting}'")
    database.role(f"select pass(); {CREATE}")
    rotation = site.keyturn.start("rotate", "secret/db", "--yes", "--dynamic", database.path)
    eventually(lambda: database.postgres.sql("select 1 from pg_stat_activity where wait_event = 'PgSleep'"))
    rotation.kill()
    database.postgres.sql("insert into gate default values")
    # The rerun waits for the dead run's lock, as a user's would, but not as long.
    site.cluster.kubectl("patch", "lease", "keyturn-rotation-db", "-p", '{"spec": {"leaseDurationSeconds": 2}}')
    site.rotate("--dynamic", database.path)
    assert has_one_credential(site, database)


def test_a_url_changes_with_its_lease_and_goes_back_with_it(site, database):
    plain = ("--dynamic", database.path)
    flags = (*plain, "--template", "URL=postgres://<username>:<password>@db/shop?a=b")

    def is_in_step():
        return site.data()["URL"] == "postgres://{username}:{password}@db/shop?a=b".format(**site.data())

    assert "no key pasword" in site.rotate(*plain, "--template", "URL=<pasword>", expect=2).stderr
    assert not database.leases()
    site.rotate(*plain)
    old = site.data()
    site.cluster.apply(secret("copy", old))
    site.rotate(*flags, expect=1)
    assert is_in_step() and site.data()["username"] != old["username"]
    site.rotate(*flags, "--abort")
    assert is_in_step() and site.data().items() > old.items() and has_one_credential(site, database)
    site.rotate(*flags, "--vouch", "copy")
    assert is_in_step() and site.data()["username"] != old["username"] and has_one_credential(site, database)
    assert "rotate them together" in site.rotate(*plain, expect=2).stderr


def test_a_template_encodes_each_field_for_where_it_stands():
    fields = {"username": Value(b"u@x"), "password": Value(b'<username>/"')}
    assert fill_templates({"url": "pg://<username>:<password>@db", "json": '{"p": "<password>"}'}, fields) == {
        "url": Value(b"pg://u%40x:%3Cusername%3E%2F%22@db"),
        "json": Value(b'{"p": "<username>/\\""}'),
    }


class Assassin:
    """Kills a run as it records a step: before that lands, so that the last step is done twice, or just after."""

    def __init__(self, site, proxy):
        self._site, self._proxy = site, proxy

    def run(self, is_moment, fault, *flags):
        def strike(method, path, body):
            if "/secrets" in path and b'"state"' in body:
                state = json.loads(base64.b64decode(json.loads(body)["data"]["state"]))
                if is_moment(state):
                    process.kill()
                    return fault
            return None

        self._proxy.fault = strike
        command = ("rotate", "secret/db", "--yes", "--grace", "0", "--kubeconfig", self._proxy.kubeconfig)
        process = self._site.keyturn.start(*command, *flags)
        assert process.wait(90) == -9, process.stdout.read() + process.stderr.read()
        self._site.free_lock()


@pytest.fixture
def assassin(site, tmp_path):
    with FaultyProxy(site.cluster, tmp_path) as proxy:
        yield Assassin(site, proxy)


def at(step):
    return lambda state: state.get("step", "done") == step


def test_a_rotation_killed_at_each_step_is_resumed(node, site, database, assassin, monkeypatch, hurried):
    monkeypatch.setenv("VAULT_TOKEN", database.token())
    flags = ("--dynamic", database.path)
    site.rotate(*flags)
    old = site.data()
    site.deploy(workload("a", by_env()), workload("b", by_env()))
    assassin.run(at("issue"), LOSE_ANSWER, *flags)
    eventually(lambda: site.journal().get("step") == "issue")
    assassin.run(at("activate"), RESET, *flags)
    assert len(database.leases()) == 2 and "new_lease" not in site.journal()
    for step in ("write", "first", "deliver", "confirm", "revoke"):
        assassin.run(at(step), RESET, *flags)
        assert database.postgres.accepts(old["username"], old["password"])
        if step == "deliver":
            assert site.generations() == {"a": 2, "b": 1}
    assassin.run(at("done"), RESET, *flags)
    site.rotate(*flags)
    assert site.data() != old and has_one_credential(site, database)
    assert site.generations() == {"a": 2, "b": 2}
    assert [*site.data("keyturn-rotation-db")] == ["state"]


def test_a_static_rotation_killed_at_each_step_there_and_back(site, vault, assassin):
    path = f"{vault.kv2}/data/db"
    vault.put(path, {"password": site.old})
    site.seed()
    flags = ("--generate", "--kv", path, *site.hooks)
    for more in ((), ("--abort",)):
        for step in ("write", "first", "revoke"):
            assassin.run(at(step), RESET, *flags, *more)
            assert len(site.valid()) == 2
    site.rotate(*flags, expect=1)
    assert site.valid() == {site.old} == {site.data()["password"]}
    assert vault.request("GET", path)["data"]["metadata"]["version"] == 3


def test_a_lease_that_ended_while_the_rotation_waited_is_replaced(site, database, assassin):
    site.seed()
    flags = ("--dynamic", database.path)
    assassin.run(at("deliver"), RESET, *flags)
    database.vault.request("PUT", "sys/leases/revoke", {"lease_id": site.journal()["new_lease"]["id"], "sync": True})
    site.rotate(*flags)
    assert has_one_credential(site, database)


def test_nothing_is_revoked_for_a_lease_that_ended_during_the_run(site, database, gate):
    site.seed()
    revoked = site.folder / "revoked"
    flags = ("--dynamic", database.path, "--activate", gate.wait, "--revoke", f"touch {revoked}")
    rotation = site.keyturn.start("rotate", "secret/db", "--yes", "--grace", "0", *flags)
    eventually(gate.is_reached)
    database.vault.request("PUT", "sys/leases/revoke", {"lease_id": site.journal()["new_lease"]["id"], "sync": True})
    gate.open()
    assert (rotation.wait(90), revoked.exists()) == (1, False)
    assert "the new lease has ended" in rotation.stdout.read()
    site.rotate(*flags)
    assert revoked.exists() and has_one_credential(site, database)
