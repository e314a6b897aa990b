"""The testbed's PostgreSQL and its Python image."""

from tests.support.manifests import container, workload

LOGIN = "import psycopg, sys; print(psycopg.connect(sys.argv[1]).execute('select current_user').fetchone()[0])"


def test_postgres_checks_passwords_and_vault_reaches_it(postgres, vault):
    assert (postgres.accepts(postgres.user, postgres.password), postgres.failed_logins()) == (True, 0)
    assert (postgres.accepts(postgres.user, "wrong"), postgres.failed_logins()) == (False, 1)
    mount = f"{vault.kv1}-database"
    vault.request("POST", f"sys/mounts/{mount}", {"type": "database"})
    url = f"postgresql://{postgres.user}:{postgres.password}@{postgres.host}:{postgres.port}/{postgres.database}"
    vault.request("POST", f"{mount}/config/db", {"plugin_name": "postgresql-database-plugin", "connection_url": url})
    assert postgres.sql("select count(*) > 1 from pg_stat_activity where backend_type = 'client backend'") == "t"
    vault.request("DELETE", f"sys/mounts/{mount}")


def test_a_locked_down_pod_runs_keyturn_and_reaches_postgres(node, python_image, postgres):
    locked = {"runAsUser": 1000, "runAsNonRoot": True, "readOnlyRootFilesystem": True}
    app = container(image=python_image("psycopg[binary]"), securityContext=locked)
    node.apply(workload("app", {"containers": [app]}, "Pod"))
    node.wait_ready("pod/app")
    assert node.exec("app", "keyturn", "--version").startswith(b"keyturn ")
    node.exec("app", "python", "-c", "import aiohttp, cryptography.x509, ctypes, re2, ssl, yaml.cyaml")
    login = f"host={postgres.host} port={postgres.port} user={postgres.user} password={postgres.password}"
    assert node.exec("app", "python", "-c", LOGIN, login) == b"postgres\n"
