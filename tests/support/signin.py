"""Kubeconfigs and credential plugins for tests, and asking the API server who is calling."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager

from keyturn.cluster.connection import connect
from keyturn.cluster.transport import Transport
from keyturn.kube.resources import Resource

EXEC_V1 = "client.authentication.k8s.io/v1"
_REVIEW = Resource("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews", False)
_PLUGIN = """\
import json, os, pathlib, sys

folder = pathlib.Path(__file__).parent
run = {
    "info": json.loads(os.environ["KUBERNETES_EXEC_INFO"]),
    "args": sys.argv[1:],
    "variable": os.environ.get("FOR_PLUGIN"),
    "stdin": "terminal" if os.isatty(0) else sys.stdin.read(),
}
with (folder / "runs").open("a") as runs:
    print(json.dumps(run), file=runs)
answers = json.loads((folder / "answers").read_text())
answer = answers[min(len((folder / "runs").read_text().splitlines()), len(answers)) - 1]
credential = {"apiVersion": run["info"]["apiVersion"], "kind": "ExecCredential", "status": answer}
print(answer if isinstance(answer, str) else json.dumps(credential))
"""


def write_config(path, name="one", cluster=None, user=None, namespace=None):
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
        "clusters": [{"name": name, "cluster": cluster or {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": name, "user": user or {}}],
    }
    path.write_text(json.dumps(config))
    return path


class Plugin:
    """A credential plugin, named ./plugin for a kubeconfig in the same folder."""

    def __init__(self, folder):
        self.path = folder / "plugin"

    def answering(self, *answers, **settings):
        """Return a user's settings. Each answer is one run's status, or its whole output; the last one repeats."""
        self.path.with_name("answers").write_text(json.dumps(answers))
        return self._install(f"#!{sys.executable} -IS\n{_PLUGIN}", settings)

    def running(self, script, **settings):
        """Return the settings of a user whose plugin is a shell script."""
        return self._install(f"#!/bin/sh\n{script}\n", settings)

    def take_runs(self):
        """Return what each run was given, and start again at the first answer."""
        file = self.path.with_name("runs")
        runs = [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []
        file.unlink(missing_ok=True)
        return runs

    def _install(self, program, settings):
        self.path.write_text(program)
        self.path.chmod(0o700)
        return {"exec": {"apiVersion": EXEC_V1, "command": "./plugin", "interactiveMode": "Never", **settings}}


def kubectl_review(config, **options):
    """Run kubectl so that it makes exactly one call, which asks who is calling."""
    path = f"/apis/{_REVIEW.api_version}/{_REVIEW.plural}"
    body = config.with_name("review.json")
    body.write_text("{}")
    command = ["kubectl", f"--kubeconfig={config}", "create", f"--raw={path}", f"--filename={body}"]
    stdin = {} if "input" in options else {"stdin": subprocess.DEVNULL}
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **stdin | options)


def kubectl_identity(config):
    done = kubectl_review(config)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["status"]["userInfo"]


@asynccontextmanager
async def opened(config):
    transport = Transport(connect(config, None))
    await transport.open()
    try:
        yield transport
    finally:
        await transport.close()


async def ask_identity(transport):
    return (await transport.request(_REVIEW.permission("create"), body={}))["status"]["userInfo"]


def keyturn_identity(config):
    async def ask():
        async with opened(config) as transport:
            return await ask_identity(transport)

    return asyncio.run(ask())


def agreed_name(config):
    """Return the user's name, once Keyturn and kubectl are seen to sign in as the same user."""
    identity = keyturn_identity(config)
    assert identity == kubectl_identity(config)
    return identity["username"]
