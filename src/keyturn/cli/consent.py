"""Asking before a change, and telling how it goes."""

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
    if not sys.stdin.isatty():
        raise InputError("nothing was written: there is no terminal to ask at, so give --yes")
    if click.confirm("Go ahead?", err=True):
        return True
    echo(["Nothing was written."], err=True)
    return False


def timed_progress(*, qualify: bool = False) -> "Progress":
    began = time.monotonic()

    def progress(ref: "Ref | None", text: str) -> None:
        subject = f"{ref.qualified if qualify else ref}: " if ref else ""
        echo([f"{time.monotonic() - began:6.1f}s  {subject}{text}"], err=True)

    return progress
