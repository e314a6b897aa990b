import json
import time

import pytest

from keyturn.kube.metadata import parse_timestamp
from keyturn.kube.pods import container_statuses
from keyturn.verdicts import last_start
from tests.support.manifests import secret, stream
from tests.support.waiting import eventually


class Site:
    """A namespace, and the commands that a user would run in it."""

    def __init__(self, cluster, keyturn):
        self.cluster = cluster
        self.keyturn = keyturn

    def apply(self, *objects, flags=(), expect=0):
        __tracebackhide__ = True
        result = self.keyturn("apply", "-", "--yes", *flags, input=stream(*objects))
        assert result.returncode == expect, result.stdout + result.stderr
        return result

    def rotate(self, password, *flags, expect=0):
        __tracebackhide__ = True
        return self.apply(secret("db", {"password": password, "user": "app"}), flags=flags, expect=expect)

    def deploy(self, *workloads):
        self.cluster.apply(*workloads)
        waited_for = [body for body in workloads if body["kind"] not in ("Job", "CronJob")]
        self.cluster.wait_ready(*(f"{body['kind']}/{body['metadata']['name']}" for body in waited_for))

    def patch(self, name="db", **values):
        """Change keys as something other than Keyturn."""
        self.cluster.kubectl("patch", "secret", name, "--patch", json.dumps({"stringData": values}))

    def wait_past(self, timestamp, seconds=1):
        """Wait until the second that a timestamp names has ended. Kubernetes cannot order events within one."""
        eventually(lambda: time.time() >= parse_timestamp(timestamp) + seconds)

    def wait_past_starts(self):
        """Wait until whatever is written next is known to come after the start of every container."""
        starts = (last_start(pod, each["name"]) for pod in self.pods() for each in container_statuses(pod))
        latest = max((start.latest for start in starts if start), default=0)
        # Keyturn's idea of the server's time can be a second behind.
        eventually(lambda: time.time() > latest + 1)

    def verdicts(self, *arguments):
        """Each workload's name, with the verdicts of its containers."""
        found = {}
        for consumer in self.keyturn("status", *arguments, "-o", "json").json()["consumers"]:
            found.setdefault(consumer["workload"].partition("/")[2], set()).add(consumer["verdict"])
        return found

    def pods(self):
        """Terminating ones too, until their containers have ended. The object itself can stay for seconds more."""
        return [pod for pod in self.cluster.list("pod") if pod["status"]["phase"] not in ("Succeeded", "Failed")]

    def containers(self):
        """Each app's container ids, which any kind of restart changes."""
        found = {}
        for pod in self.pods():
            ids = {status.get("containerID") for status in pod["status"].get("containerStatuses", ())}
            found.setdefault(pod["metadata"]["labels"]["app"], set()).update(ids)
        return found

    def restarted_since(self, before):
        return {app for app, ids in self.containers().items() if ids != before.get(app)}

    def versions(self):
        bodies = [body for kind in ("secret", "configmap") for body in self.cluster.list(kind)]
        found = {body["metadata"]["uid"]: body["metadata"]["resourceVersion"] for body in bodies}
        workloads = [body for kind in ("deploy", "sts", "ds") for body in self.cluster.list(kind)]
        return found | {body["metadata"]["uid"]: body["metadata"]["generation"] for body in workloads}

    def held(self, app, path=None):
        """What each of the app's Pods has, terminating ones too, in $PASSWORD or in a file."""
        command = ("cat", path) if path else ("sh", "-c", 'printf %s "$PASSWORD"')
        return self.cluster.exec_each(app, *command)


@pytest.fixture
def site(node, keyturn):
    """Its Pods really run, and secret/db holds the password "old"."""
    site = Site(node, keyturn)
    site.rotate("old")
    return site


@pytest.fixture
def api(cluster, keyturn):
    """For tests that need no Pod to run."""
    return Site(cluster, keyturn)
