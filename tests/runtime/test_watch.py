"""Callbacks and `async for`."""

import asyncio
import os
import shutil
import subprocess
import sys
import threading
from queue import Queue

import pytest

from keyturn.runtime import Mount, linux, watch
from keyturn.runtime.timings import RuntimeTimings
from testbed.tools import REPOSITORY
from tests.support.volume import Volume
from tests.support.waiting import eventually

FORKING = """
import os, queue, sys
from keyturn.runtime import Mount
from tests.support.volume import Volume
volume, calls = Volume(sys.argv[1], {"password": "old"}), queue.SimpleQueue()
Mount(volume).watch(calls.put)
if child := os.fork():
    volume.write({"password": "new"})
os.write(1, calls.get(timeout=60)["password"].reveal() + b" ")
sys.exit(child and os.wait()[1])
"""


class Calls(Queue):
    def __call__(self, snapshot):
        self.put(snapshot["password"].reveal_text())

    def next(self):
        return self.get(timeout=60)


class CountingMount(Mount):
    looks = 0

    def snapshot(self):
        self.looks += 1
        return super().snapshot()


def start_watch(mount, callback, keys=None, **timings):
    return watch.Watch(mount, callback, keys, mount.snapshot(), RuntimeTimings(**timings))


@pytest.fixture
def calls():
    return Calls()


@pytest.mark.parametrize("inotify", [True, False])
def test_only_changes_of_the_chosen_keys_call_back(volume, calls, inotify, monkeypatch):
    if inotify and sys.platform == "linux":
        poll = 3600
    else:
        poll = 0.01
        monkeypatch.setattr(linux, "_libc", None)
    mount, any_key = Mount(volume), Calls()
    with start_watch(mount, calls, "password", poll=poll), start_watch(mount, any_key, poll=poll):
        volume.write({"user": "other", "password": "hunter-1"})
        assert any_key.next() == "hunter-1"
        volume.write({"user": "other", "password": "hunter-2"})
        assert calls.next() == any_key.next() == "hunter-2"
    volume.write({"password": "hunter-3"})
    eventually(lambda: not [thread for thread in threading.enumerate() if str(volume) in thread.name])
    assert calls.empty()


def test_a_watch_is_limited_to_the_keys_that_it_is_given(volume, calls):
    mount, any_key = Mount(volume), Calls()
    with mount.watch(calls, keys=["password"]), mount.watch(any_key):
        volume.write({"user": "other", "password": "hunter-1"})
        assert any_key.next() == "hunter-1"
        volume.write({"user": "other", "password": "hunter-2"})
        assert calls.next() == "hunter-2"


def test_a_change_before_the_watch_began_counts_with_since(volume, calls):
    mount = Mount(volume)
    first = mount.snapshot()
    volume.write({"password": "hunter-2"})
    with mount.watch(calls, since=first):
        assert calls.next() == "hunter-2"


def test_a_blocked_callback_holds_up_no_other_and_then_gets_the_newest(volume, calls):
    mount, release, others = Mount(volume), threading.Event(), Calls()
    with mount.watch(lambda snapshot: (calls(snapshot), release.wait())), mount.watch(others):
        for password in "abc":
            volume.write({"password": password})
            assert others.next() == password
            eventually(lambda: calls.qsize() == 1)
        release.set()
        assert [calls.next(), calls.next()] == ["a", "c"]


@pytest.mark.parametrize("error", [ValueError, SystemExit])
def test_a_callback_that_raises_is_called_again_and_its_text_withheld(volume, calls, caplog, error):
    mount, failures = CountingMount(volume), [error]

    def fail_once(snapshot):
        if failures:
            raise failures.pop()(snapshot["password"].reveal_text())
        calls(snapshot)

    with start_watch(mount, fail_once, poll=0.01, first_retry=0):
        volume.write({"password": "hunter-2"})
        assert calls.next() == "hunter-2"
        looks = mount.looks
        eventually(lambda: mount.looks > looks + 2)
        assert calls.empty()
    assert f"{error.__name__} at " in caplog.text
    assert "hunter" not in caplog.text


def test_a_plain_folder_that_goes_and_comes_back(tmp_path, calls, caplog):
    folder = tmp_path / "plain"
    folder.mkdir()
    (folder / "password").write_text("a")
    with Mount(folder).watch(calls):
        # Not emptied first: a writer that then stalls has made an empty version.
        with (folder / "password").open("r+") as file:
            file.write("b")
        assert calls.next() == "b"
        shutil.rmtree(folder.rename(tmp_path / "gone"))
        eventually(lambda: "still watching" in caplog.text)
        Volume(tmp_path / "next", {"password": "c"}).path.rename(folder)
        assert calls.next() == "c"


def test_both_sides_of_a_fork_are_called(tmp_path):
    assert subprocess.check_output([sys.executable, "-c", FORKING, tmp_path / "v"], cwd=REPOSITORY) == b"new new "


def test_asyncio(volume):
    mount = Mount(volume)

    async def main():
        queue, changes = asyncio.Queue(), mount.changes()
        with mount.watch(queue.put), mount.watch(lambda snapshot: queue.put(snapshot)):
            for password in (b"a", b"b"):
                volume.write({"password": password})
                for snapshot in (await anext(changes), await queue.get(), await queue.get()):
                    assert snapshot["password"].reveal() == password

    asyncio.run(asyncio.wait_for(main(), 60))
    assert not watch._running
    with pytest.raises(RuntimeError, match="running event loop"):
        mount.watch(asyncio.Queue().put)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_stopped_watches_leave_no_descriptor(volume):
    mount, before = Mount(volume), len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    for _ in range(10):
        mount.watch(print).stop()
    eventually(lambda: len(os.listdir("/proc/self/fd")) <= before)  # noqa: PTH208
