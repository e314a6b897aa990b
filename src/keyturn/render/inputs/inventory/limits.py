"""Running templates in a forked process with bounded time and memory.

Jinja's sandbox stops a template from reaching Python, but not from looping, backtracking or filling memory. There are
too many ways to do those to guard each one, so the kernel sets the bounds.
"""

import os
import pickle
import resource
import signal
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, TypeVar, cast

from keyturn.errors import InputError, Location

MAX_MEMORY_MIB = 512

T = TypeVar("T")
BeginStep = Callable[[Location], None]


def run_limited(work: Callable[[BeginStep], T], location: Location, step_seconds: float) -> T:
    """Run `work` in a forked process, and return its result. Raises InputError if it fails or passes a limit.

    `work` is given a function to call before each step, with the step's location. Each step may take `step_seconds` of
    processor time. `location` is for an error that comes before the first step.
    """
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb") as reader, os.fdopen(write_end, "wb") as writer:
        child = os.fork()
        if not child:
            try:
                reader.close()
                _run_child(work, writer, step_seconds)
            finally:
                os._exit(0)
        writer.close()
        try:
            while True:
                kind, content = pickle.load(reader)
                if kind == "result":
                    return cast(T, content)
                if kind == "error":
                    raise InputError(content[0], content[1] or location)
                location = content
        except (EOFError, pickle.UnpicklingError):
            pass
        finally:
            os.kill(child, signal.SIGKILL)
            _, status = os.waitpid(child, 0)
    if os.waitstatus_to_exitcode(status) == -signal.SIGPROF:
        raise InputError(f"rendering this takes more than {step_seconds:g} s of processor time", location)
    raise InputError("rendering this ended abruptly", location)


def _run_child(work: Callable[[BeginStep], object], writer: BinaryIO, step_seconds: float) -> None:
    """Set the limits of this child process, run `work`, and send its steps and its outcome to the parent."""

    def send(kind: str, content: object) -> None:
        writer.write(pickle.dumps((kind, content)))
        writer.flush()

    def begin_step(location: Location) -> None:
        send("step", location)
        signal.setitimer(signal.ITIMER_PROF, step_seconds)

    # The warnings of Python's libraries, such as those about a regular expression, can quote their input.
    warnings.simplefilter("ignore")
    # The default action ends the process, even in the middle of C code.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, step_seconds)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":  # macOS does not enforce this limit.
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        limit = used + MAX_MEMORY_MIB * 2**20
        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        if soft == resource.RLIM_INFINITY or limit < soft:
            resource.setrlimit(resource.RLIMIT_AS, (limit, hard))
    try:
        send("result", work(begin_step))
    except InputError as error:
        send("error", (error.message, error.location))
    except MemoryError:
        send("error", (f"rendering this needs more than {MAX_MEMORY_MIB} MiB of memory", None))
    except Exception as error:  # Its text may quote a value.
        send("error", (f"rendering this failed with {type(error).__name__}", None))
