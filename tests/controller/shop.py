"""A namespace whose Secrets are changed by something other than Keyturn."""

import copy
import json

from tests.delivery.conftest import Site
from tests.support.controller import has_pending, stored_entries, wait_until_seen
from tests.support.manifests import by_env, secret
from tests.support.waiting import eventually

RELOADER = "reloader.stakater.com"


def annotated(body, annotations):
    body = copy.deepcopy(body)
    body["metadata"].setdefault("annotations", {}).update(annotations)
    return body


def slow_when_stamped(name="db"):
    """As `by_env`, but a Pod of a restart is not ready until `Shop.let_through`, so that a rollout can be caught."""
    stamp = {"fieldRef": {"fieldPath": "metadata.annotations['keyturn.dev/restarted-for']"}}
    command = ["sh", "-c", '[ -z "$STAMP" ] || [ -e /dev/shm/go ]']
    probe = {"exec": {"command": command}, "periodSeconds": 1, "timeoutSeconds": 30}
    pod = by_env(name, readinessProbe=probe)
    pod["containers"][0]["env"].append({"name": "STAMP", "valueFrom": stamp})
    return pod


class Shop(Site):
    def __init__(self, cluster, keyturn):
        super().__init__(cluster, keyturn)
        cluster.apply(secret("db", {"password": "old", "user": "app"}))

    def patch(self, name="db", **values):
        """A value of None removes the key."""
        data = secret(name, {key: value for key, value in values.items() if value is not None})["data"]
        self.merge("secret", name, {"data": dict.fromkeys(values) | data})

    def merge(self, kind, name, patch):
        url = f"{self.cluster._collection(kind)}/{name}?fieldManager=someone"
        return self.cluster.api.request("PATCH", url, patch, {"Content-Type": "application/merge-patch+json"})

    def restarts(self):
        """How often each workload's template has been stamped, where it has."""
        found = {}
        for body in (body for kind in ("deploy", "sts", "ds") for body in self.cluster.list(kind)):
            if stamp := body["spec"]["template"]["metadata"].get("annotations", {}).get("keyturn.dev/restarted-for"):
                found[body["metadata"]["name"]] = json.loads(stamp)["serial"]
        return found

    def wait_tracked(self, *names):
        """Until the controller has saved the present version of these Secrets."""
        __tracebackhide__ = True
        wait_until_seen(self.cluster, *(f"secret/{name}" for name in names))

    def wait_closed(self, running, name="db", changes=1):
        """Until the controller has found so many changes of the Secret, and has nothing left to deliver."""
        __tracebackhide__ = True
        eventually(lambda: running.logs("changed", object=f"secret/{name}")[changes - 1 :])
        self.wait_tracked(name)
        eventually(lambda: not has_pending(self.cluster), 150, describe=lambda: stored_entries(self.cluster))

    def let_through(self, app):
        def stamped():
            pods = [pod for pod in self.cluster.pods(app) if pod["status"]["phase"] == "Running"]
            return [pod for pod in pods if "keyturn.dev/restarted-for" in pod["metadata"].get("annotations", {})]

        for pod in eventually(stamped):
            self.cluster.exec(pod, "touch", "/dev/shm/go")

    def events(self, reason):
        return [event for event in self.cluster.list("event") if event["reason"] == reason]
