"""The command line of `keyturn exec` and `python -m keyturn.runtime`.

It uses argparse, unlike Keyturn's other commands, because it must run where no dependency is installed.
"""

import argparse
import math
import signal
from collections.abc import Sequence

from keyturn.runtime.errors import MountError
from keyturn.runtime.supervisor import ExecOptions, Supervisor, log
from keyturn.runtime.timings import DEFAULT_TIMINGS, RuntimeTimings

_UNUSABLE, _NOT_EXECUTABLE, _NOT_FOUND = 2, 126, 127
_EPILOG = """Examples:
  %(prog)s --mount /etc/db --env -- ./server
  %(prog)s --mount /etc/tls --signal HUP -- nginx -g 'daemon off;'

Exit status: the program's, or 128 plus the signal that ended it; 2 for an
unusable mount or flag; 126 or 127 if the program cannot be run."""


def main(arguments: Sequence[str], name: str, timings: RuntimeTimings = DEFAULT_TIMINGS) -> int:
    """Supervise the program that the arguments name, and return the exit status. `name` is shown in the usage."""
    options = _parse(arguments, name)
    try:
        supervisor = Supervisor(options, timings)
    except MountError as error:
        log(f"error: {error}")
        return _UNUSABLE
    try:
        return supervisor.run()
    except OSError as error:
        log(f"error: cannot run {options.command[0]}: {error.strerror}")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE


def _parse(arguments: Sequence[str], name: str) -> ExecOptions:
    parser = argparse.ArgumentParser(
        prog=name,
        usage="%(prog)s --mount DIR [OPTIONS] -- CMD...",
        description="Run a program, and restart or signal it when a mounted Secret or ConfigMap changes.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--mount", dest="mounts", action="append", required=True, metavar="DIR", help="a folder to follow; repeatable")
    add("--key", dest="keys", action="append", metavar="KEY", help="heed only this key; repeatable")
    add("--env", action="store_true", help="give the program each file as a variable of the same name")
    add(
        "--signal",
        dest="reload_signal",
        type=_signal,
        metavar="NAME",
        help="send this, such as HUP, and do not restart",
    )
    add("--stop-signal", type=_signal, default="TERM", metavar="NAME", help="stops the program (default: %(default)s)")
    add("--grace", type=_seconds, default=30, metavar="SECONDS", help="from that to SIGKILL (default: %(default)s)")
    add("--jitter", type=_seconds, default=0, metavar="SECONDS", help="wait up to this long, so that replicas differ")
    add("command", nargs=argparse.REMAINDER, metavar="CMD", help="the program and its arguments")
    parsed = parser.parse_args(arguments)
    if parsed.command[:1] == ["--"]:
        del parsed.command[0]
    if not parsed.command:
        parser.error("name a program to run, after --")
    if not all(parsed.mounts):
        parser.error("--mount is empty")
    if parsed.env and parsed.reload_signal:
        parser.error("--env needs a restart, since a signal cannot change a program's variables; leave out --signal")
    return ExecOptions(**vars(parsed))


def _signal(text: str) -> signal.Signals:
    try:
        return signal.Signals(int(text)) if text.isdigit() else signal.Signals[f"SIG{text.upper().removeprefix('SIG')}"]
    except (KeyError, ValueError):
        raise argparse.ArgumentTypeError(f"{text} is not a signal, such as HUP, USR1 or TERM") from None


def _seconds(text: str) -> float:
    try:
        if 0 <= (seconds := float(text.removesuffix("s"))) < math.inf:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text} is not a number of seconds")
