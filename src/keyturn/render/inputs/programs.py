"""Running Helm and Kustomize."""

import logging
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from keyturn.errors import ServiceError

TIMEOUT = 300
_log = logging.getLogger(__name__)


def run(
    command: Sequence[str | Path], stdin: bytes = b"", environment: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[bytes]:
    """The caller looks at the exit status, since only it knows what the program's message may hold."""
    _log.debug("run %s %s", *command[:2])
    try:
        return subprocess.run(command, input=stdin, capture_output=True, env=environment, timeout=TIMEOUT)
    except FileNotFoundError:
        raise ServiceError(f"this input needs the program {command[0]}, which was not found") from None
    except OSError as error:
        raise ServiceError(f"{command[0]} cannot be run: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise ServiceError(f"{command[0]} did not finish within the limit of {TIMEOUT} seconds") from None


def complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    """Why a program failed, in its own words, not yet scrubbed."""
    text = done.stderr.decode(errors="replace").strip()
    return text.removeprefix("Error: ").removeprefix("error: ") or f"exit status {done.returncode}, and no message"
