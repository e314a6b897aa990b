"""The `keyturn` command of an earlier release, run from that commit's source with today's libraries."""

import os
import subprocess
import sys

from testbed.tools import REPOSITORY
from tests.support.command import Keyturn

# Every test in this folder runs once for each of these commits.
RELEASES = [
    "b10216e",
]

# Python looks for modules beside the script first, so the release's source hides the installed package.
_SCRIPT = """\
import importlib.util, pathlib, runpy, sys

found = pathlib.Path(importlib.util.find_spec("keyturn").origin).resolve()
assert found.is_relative_to(pathlib.Path(__file__).resolve().parent), f"{found} is not the release's source"
# These may not be installed. A release needs them only for credential plugins and proxies.
sys.modules.update(kubernetes=None, requests=None)
runpy.run_module("keyturn", run_name="__main__")
"""

# All that a release uses of a library which is not among the project's dependencies.
_DURATIONPY = """\
import datetime, re

def from_str(text):
    if not re.fullmatch(r"([0-9.]+(ms|s|m|h))+", text):
        raise ValueError(text)
    units = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
    parts = re.findall(r"([0-9.]+)(ms|s|m|h)", text)
    return datetime.timedelta(seconds=sum(float(number) * units[unit] for number, unit in parts))
"""


def unpack(commit, folder):
    """Put a commit's source into `folder`. Raises LookupError, with the reason, if git cannot give it."""
    # A test has a home folder of its own, and so lacks any setting that trusts a checkout of another user's.
    git = ["git", "-c", f"safe.directory={REPOSITORY}", "-C", REPOSITORY]
    try:
        archive = subprocess.run([*git, "archive", commit, "src"], capture_output=True, timeout=60)
    except FileNotFoundError:
        raise LookupError("git is not installed") from None
    if archive.returncode:
        raise LookupError(f"this checkout lacks the released commit {commit}: {archive.stderr.decode().strip()}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True, timeout=60)
    (folder / "src/run.py").write_text(_SCRIPT)
    (folder / "src/durationpy.py").write_text(_DURATIONPY)


class Release(Keyturn):
    """Is called as the `keyturn` fixture is, but takes no `timings`. `folder` is one that `unpack` has filled."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def start(self, *args, env=None, cwd=None, **options):
        assert not self.timings, "a release runs with the timings that its users had"
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        process = subprocess.Popen(
            # With -E, no variable such as PYTHONSAFEPATH changes where modules are found.
            [sys.executable, "-E", self.folder / "src/run.py", *map(str, args)],
            env={name: str(value) for name, value in {**os.environ, **(env or {})}.items() if value is not None},
            cwd=cwd,
            start_new_session=True,
            **pipes | options,
        )
        self._started.append(process)
        return process
