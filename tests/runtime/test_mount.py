"""Lookups, snapshots and values."""

import asyncio
import copy
import logging
import os
import pickle
import pprint
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from keyturn.runtime import Mount, MountError, folders
from testbed.tools import REPOSITORY
from tests.support.volume import Volume

SWAPPER = """
import itertools, select, sys
from tests.support.volume import Volume
files = lambda n: {"a": str(n), "deep/b": str(n), "deep/c": str(n), f"only-{n % 3}": str(n)}
volume = Volume(sys.argv[1], files(0))
print(flush=True)
for n in itertools.count(1):
    volume.write(files(n))
    if select.select([sys.stdin], [], [], 0)[0]:
        break
print(n)
"""


def texts(mapping):
    return {key: value.reveal_text() for key, value in mapping.items()}


def test_lookups_follow_changed_added_and_removed_keys(volume):
    mount = Mount(volume)
    before = mount.snapshot()
    assert mount.snapshot() is before
    volume.write({"password": "hunter-2\r\n", "tls/key.pem": "k", ".dockerconfigjson": "", "#odd~": "o"})
    assert texts(mount) == {"password": "hunter-2\r\n", "tls/key.pem": "k", ".dockerconfigjson": "", "#odd~": "o"}
    assert texts(before) == {"user": "app", "password": "hunter-1"}
    assert mount.snapshot().changed(before, ["user", "password", "never"]) == ["password", "user"]
    assert ("user" in mount, mount.get("user"), mount.get("../db/password")) == (False, None, None)
    with pytest.raises(KeyError, match="db has no key 'user'"):
        mount["user"]
    volume.write({})
    assert not mount


def test_no_mixed_or_missing_version_under_thousands_of_swaps(tmp_path):
    command = [sys.executable, "-c", SWAPPER, tmp_path / "v"]
    with subprocess.Popen(command, cwd=REPOSITORY, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as swapper:
        swapper.stdout.readline()
        whole, deep = Mount(tmp_path / "v"), Mount(tmp_path / "v/deep")

        def read(mount, expected):
            seen, last = set(), 0
            while last < 2000 or len(seen) <= 50:
                assert swapper.poll() is None
                found = texts(mount)
                n = int(found.get("a") or found["b"])
                assert found == dict.fromkeys(expected(n), str(n))
                assert n >= last
                seen.add(last := n)

        readers = [(whole, lambda n: ["a", "deep/b", "deep/c", f"only-{n % 3}"])] * 2 + [(deep, lambda n: "bc")]
        with ThreadPoolExecutor() as pool:
            for result in [pool.submit(read, *reader) for reader in readers]:
                result.result()
        final, _ = swapper.communicate()
    assert whole["a"].reveal() == final.strip()


def test_a_version_that_is_half_deleted_while_listed_is_not_taken(volume, monkeypatch):
    listdir = os.listdir

    def swap_under_way(folder):
        monkeypatch.undo()
        names = listdir(folder)
        volume.write({"user": "new", "password": "new"})
        return names[:1]

    monkeypatch.setattr(os, "listdir", swap_under_way)
    assert texts(Mount(volume)) == {"user": "new", "password": "new"}


def test_a_subfolder_or_the_data_link_of_a_volume(tmp_path):
    volume = Volume(tmp_path / "v", {"tls/key": "1"})
    below, link = Mount(volume.path / "tls"), Mount(volume.path / "..data")
    volume.write({"tls/key": "2"})
    assert (texts(below), texts(link)) == ({"key": "2"}, {"tls/key": "2"})
    volume.write({"other": "3"})
    assert texts(below) == {}


def test_a_plain_folder_follows_edits_in_place_and_skips_litter(tmp_path):
    for name in ("password", ".password.swp", "password~", ".env"):
        (tmp_path / name).write_text("aaa")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "dangling").symlink_to("nowhere")
    mount = Mount(tmp_path)
    for text in ("bbb", "ccc", "ddd"):
        (tmp_path / "password").write_text(text)
        assert texts(mount) == {"password": text, ".env": "aaa"}
    (tmp_path / ".env").unlink()
    assert list(mount) == ["password"]


def test_a_file_that_is_being_rewritten_is_not_read_empty(tmp_path, monkeypatch):
    (tmp_path / "password").write_text("old")
    mount, now = Mount(tmp_path), time.time_ns()
    monkeypatch.setattr(time, "time_ns", lambda: now)
    with (tmp_path / "password").open("wb", buffering=0) as file:
        monkeypatch.setattr(time, "sleep", lambda _: file.tell() or file.write(b"new"))
        assert mount["password"].reveal() == b"new"


def test_unusable_paths(tmp_path, volume, monkeypatch):
    with pytest.raises(MountError, match="absent: No such file"):
        Mount(tmp_path / "absent")
    with pytest.raises(MountError, match="password is a file"):
        Mount(volume.path / "password")
    mount = Mount(volume)
    shutil.rmtree(volume)
    with pytest.raises(MountError, match="db: No such file"):
        mount["user"]
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(1 << 30)
    with pytest.raises(MountError, match="over 64 MiB"):
        Mount(tmp_path)
    monkeypatch.setattr(folders, "_MAX_ENTRIES", 0)
    with pytest.raises(MountError, match="over 0 files"):
        Mount(tmp_path)


def test_values_do_not_print_or_pickle(volume, caplog):
    mount = Mount(volume)
    value, snapshot = mount["password"], mount.snapshot()
    for thing in (value, snapshot, mount, dict(mount), mount.items(), mount.values()):
        logging.getLogger().error("%s %r %s", thing, thing, pprint.pformat(thing))
    assert "password" in caplog.text
    assert "hunter" not in caplog.text + f"{value} {value!r} {value:>30}"
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        with pytest.raises(TypeError, match="pass the Mount"):
            pickle.dumps(value, protocol)
        assert b"hunter" not in pickle.dumps(mount, protocol)
    with pytest.raises(TypeError, match="pass the Mount"):
        pickle.dumps(snapshot)
    assert pickle.loads(pickle.dumps(mount))["password"] == copy.deepcopy(snapshot)["password"] == value


def test_an_error_about_bytes_does_not_carry_them(volume):
    volume.write({"key": b"hunter\xff"})
    with pytest.raises(MountError, match="key is not UTF-8") as caught:
        Mount(volume)["key"].reveal_text()
    assert caught.value.__context__ is None


class LateMount(Mount):
    """Runs `after_next_look` once a snapshot has been taken, so that a change arrives while `retry` is waiting."""

    after_next_look = None

    def snapshot(self):
        snapshot, change, self.after_next_look = super().snapshot(), self.after_next_look, None
        if change:
            change()
        return snapshot


@pytest.fixture
def late_mount(volume):
    return LateMount(volume)


@pytest.fixture(params=["retry", "retry_async"])
def retry(request, late_mount):
    mount = late_mount
    if request.param == "retry":
        return mount.retry

    def through_asyncio(attempt, **options):
        return asyncio.run(mount.retry_async(lambda secret: asyncio.to_thread(attempt, secret), **options))

    return through_asyncio


def test_retry_waits_for_a_newer_version_and_tries_it_once(volume, late_mount, retry):
    tried = []

    def log_in(secret):
        tried.append(secret["password"].reveal_text())
        if len(tried) % 2:
            late_mount.after_next_look = lambda: volume.write({"password": f"after-{len(tried)}"})
        if tried[-1] != "after-1" or len(tried) > 2:
            raise PermissionError
        return "in"

    assert retry(log_in, on=PermissionError, wait=60) == "in"
    with pytest.raises(PermissionError):
        retry(log_in, on=lambda error: isinstance(error, OSError), wait=60)
    assert tried == ["hunter-1", "after-1", "after-1", "after-3"]


@pytest.mark.parametrize(("error", "password"), [(PermissionError, "hunter-1"), (ValueError, "hunter-2")])
def test_retry_repeats_neither_the_same_password_nor_other_failures(volume, retry, error, password):
    tried = []

    def log_in(secret):
        tried.append(secret)
        volume.write({"user": "app", "password": password})
        raise error

    with pytest.raises(error):
        retry(log_in, on=(PermissionError,), wait=0.02)
    assert len(tried) == 1


def test_slips_in_a_call_do_not_pass_in_silence(tmp_path):
    (tmp_path / "password").write_text("old")
    mount = Mount(tmp_path)
    before = mount.snapshot()
    (tmp_path / "password").write_text("newer")
    assert mount.snapshot().changed(before, "password") == ["password"]
    with pytest.raises(TypeError, match="snapshot"):
        mount.watch(print, since=mount)
    with pytest.raises(MountError, match="empty"):
        Mount("")
