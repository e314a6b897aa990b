"""A rotation that a release begins and is killed in, and that today's command takes up."""

import base64
import json

from tests.rotation.conftest import Site
from tests.support.manifests import decoded
from tests.support.proxy import LOSE_ANSWER, RESET, FaultyProxy
from tests.support.waiting import eventually
from tests.upgrade.observing import wait_until_clearly_after

_STEPS = ["issue", "activate", "write", "first", "deliver", "confirm", "revoke", "done"]


class ReleasedSite(Site):
    """A namespace in which the release runs the commands. Its hooks also log their calls."""

    def __init__(self, cluster, release, tmp_path_factory):
        super().__init__(cluster, release, tmp_path_factory.mktemp("backend"))
        self._scratch = tmp_path_factory.mktemp("rotation")
        self._log = self._scratch / "hooks.log"
        self._log.touch()
        logged = f'value=$(cat); echo "%s $value" >> "{self._log}"; %s "{self.folder}/$value"'
        self.hooks = ("--activate", logged % ("activate", "touch"), "--revoke", logged % ("revoke", "rm -f"))

    def hook_calls(self):
        """Each call since the last look, as `activate VALUE` or `revoke VALUE`."""
        calls = self._log.read_text().splitlines()
        self._log.write_text("")
        return calls

    def kill_before(self, step, *flags):
        """Run `rotate`, and kill it when its journal names the step and none of that is done. Returns the journal."""
        self._kill_at_record_of(step, LOSE_ANSWER, flags)
        eventually(lambda: self.journal().get("step") == step, describe=self.journal)
        return self.journal()

    def kill_after(self, step, *flags):
        """Run `rotate`, and kill it when the step is done but its journal does not say so. Returns the journal."""
        self._kill_at_record_of(_STEPS[_STEPS.index(step) + 1], RESET, flags)
        assert self.journal()["step"] == step
        return self.journal()

    def _kill_at_record_of(self, step, fault, flags):
        def strike(method, path, body):
            if "/secrets" not in path or not (method == "DELETE" or b'"state"' in body):
                return None
            state = {} if method == "DELETE" else json.loads(base64.b64decode(json.loads(body)["data"]["state"]))
            if state.get("step", "done") != step:
                return None
            process.kill()
            return fault

        with FaultyProxy(self.cluster, self._scratch) as proxy:
            proxy.fault = strike
            command = ("rotate", "secret/db", "--yes", "--grace", "0", "--kubeconfig", proxy.kubeconfig)
            process = self.keyturn.start(*command, *flags)
            assert process.wait(120) == -9, process.stdout.read() + process.stderr.read()
        self.free_lock()

    def new_values(self):
        """The values that the unfinished rotation is to deliver, by key."""
        journal = self.data("keyturn-rotation-db")
        return {name.removeprefix("new."): value for name, value in journal.items() if name.startswith("new.")}

    def pod_uids(self, app):
        return {pod["metadata"]["uid"] for pod in self.cluster.pods(app)}

    def let_age(self, app):
        """Wait until a change would be known to come after the app's start. Only then does going back spare it."""
        (pod,) = self.cluster.pods(app)
        wait_until_clearly_after(pod["status"]["containerStatuses"][0]["state"]["running"]["startedAt"])


def rotate(keyturn, *flags, expect=0):
    """Run today's `rotate`, and return its report."""
    __tracebackhide__ = True
    done = keyturn("rotate", "secret/db", "--yes", "--grace", "0", "-o", "json", *flags)
    assert done.returncode == expect, done.stdout + done.stderr
    return done.json()


def finish(keyturn, cluster, *flags, end="rotated", expect=0):
    """Take up the rotation with today's command, and check that it ends as told and leaves nothing behind."""
    __tracebackhide__ = True
    passwords = [
        value for name, value in decoded(cluster.get("secret", "keyturn-rotation-db")).items() if "password" in name
    ]
    report = rotate(keyturn, *flags, expect=expect)
    assert report["rotation"] == end, report
    assert report["resumed"]
    marks = {"keyturn.dev/rotating", "reloader.stakater.com/ignore"}
    assert not marks & cluster.get("secret", "db")["metadata"].get("annotations", {}).keys()
    journal = json.dumps(decoded(cluster.get("secret", "keyturn-rotation-db") or {}))
    assert not [password for password in passwords if password in journal + json.dumps(report)]
    return report
