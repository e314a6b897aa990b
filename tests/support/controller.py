"""Runs `keyturn controller` from a kubeconfig, confined to a test's namespace."""

import json
import signal
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from tests.support.manifests import decoded
from tests.support.waiting import eventually


def stored_entries(cluster, namespace=None):
    """The text of each entry in the state of the test's namespace, from all of its pages."""
    first = decoded_entries(cluster.get("secret", "keyturn-fingerprint-key", namespace))
    pages = range(1, int(first.pop("pages", 0)) + 1)
    for page in pages:
        first |= decoded_entries(cluster.get("secret", f"keyturn-history-{page}", namespace))
    return first


def decoded_entries(page):
    return decoded({"data": {name: text for name, text in (page or {}).get("data", {}).items() if name != "key"}})


def histories(cluster, namespace=None):
    """The stored history of each object, by a name such as `secret/db`."""
    entries = stored_entries(cluster, namespace).items()
    return {"/".join(name.split(".", 2)[1:]): json.loads(text) for name, text in entries if name.startswith("history.")}


def has_pending(cluster):
    """Whether the controller has saved a change that it has yet to deliver."""
    return any("p" in change[3] for history in histories(cluster).values() for change in history["changes"])


def wait_until_seen(cluster, *names):
    """Wait until the controller has saved the present version of each object, or that it is missing."""
    __tracebackhide__ = True

    def is_seen(name):
        history, body = histories(cluster).get(name), cluster.get(*name.split("/"))
        return history and (
            str(history["version"]) == body["metadata"]["resourceVersion"] if body else not history["uid"]
        )

    eventually(lambda: all(map(is_seen, names)), 120, describe=lambda: stored_entries(cluster))


class Controller:
    """One process. `namespaces` defaults to the test's own; it is never all, as tests share the cluster."""

    def __init__(self, keyturn, cluster, log_file, *flags, namespaces=None, kubeconfig=None, env=None):
        self.log_file = log_file
        scope = ["--namespaces", ",".join(namespaces or [cluster.namespace])]
        scope += ["--kubeconfig", kubeconfig or cluster.kubeconfig, "--listen", "127.0.0.1:0"]
        with log_file.open("w") as log:
            self.process = keyturn.start("controller", *scope, *flags, env=env, stdout=log, stderr=log)

    @property
    def text(self):
        return self.log_file.read_text()

    def logs(self, message="", **fields):
        """The entries whose message contains `message`, and that have these fields."""
        entries = [json.loads(line) for line in self.text.split("\n")[:-1] if line.startswith("{")]
        return [entry for entry in entries if message in entry["message"] and fields.items() <= entry.items()]

    def wait_for(self, message="", timeout=90, **fields):
        __tracebackhide__ = True

        def logged():
            has_ended = self.process.poll() is not None
            if not (found := self.logs(message, **fields)) and has_ended:
                raise RuntimeError(f"the controller ended:\n{self.text}")
            return found

        return eventually(logged, timeout, describe=lambda: f"no {message!r} {fields} in:\n{self.text}")[-1]

    def get(self, path):
        """The status and text of a probe."""
        url = f"http://127.0.0.1:{self.wait_for('listening')['port']}{path}"
        try:
            with build_opener(ProxyHandler({})).open(url, timeout=60) as response:
                return response.status, response.read().decode()
        except HTTPError as error:
            with error:
                return error.code, error.read().decode()

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        samples = (s for family in text_string_to_metric_families(self.get("/metrics")[1]) for s in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    def stop(self):
        """As Kubernetes would. Gives the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait(60)
