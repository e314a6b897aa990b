"""Asking the user before a change, and reporting the change's progress."""

import sys
import time
from typing import TYPE_CHECKING

import click

from keyturn.cli.flags.common import Decorator
from keyturn.errors import InputError
from keyturn.report.terminal import echo

if TYPE_CHECKING:
    from keyturn.delivery import Progress
    from keyturn.kube.refs import Ref

yes_flag: Decorator = click.option("-y", "--yes", is_flag=True, help="Do not ask. Needed where there is no terminal.")


def agrees() -> bool:
    """Ask whether to go ahead. Raises InputError if there is no terminal to ask at."""
    if not sys.stdin.isatty():
        raise InputError("nothing was written: there is no terminal to ask at, so give --yes")
    if click.confirm("Go ahead?", err=True):
        return True
    echo(["Nothing was written."], err=True)
    return False


def timed_progress(*, qualify: bool = False) -> "Progress":
    """Return a callback that prints each event with the seconds since now. `qualify` adds namespaces to names."""
    began = time.monotonic()

    def progress(ref: "Ref | None", text: str) -> None:
        subject = f"{ref.qualified if qualify else ref}: " if ref else ""
        echo([f"{time.monotonic() - began:6.1f}s  {subject}{text}"], err=True)

    return progress
