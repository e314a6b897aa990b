"""Run templates in a forked process with bounded time and memory.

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
Begin = Callable[[Location], None]


def confined(work: Callable[[Begin], T], location: Location, step_seconds: float) -> T:
    """What `work` returns or raises. It calls its argument before each step, which then has the whole time limit."""
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb") as reader, os.fdopen(write_end, "wb") as writer:
        child = os.fork()
        if not child:
            try:
                reader.close()
                _serve(work, writer, step_seconds)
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


def _serve(work: Callable[[Begin], object], writer: BinaryIO, step_seconds: float) -> None:
    def send(kind: str, content: object) -> None:
        writer.write(pickle.dumps((kind, content)))
        writer.flush()

    def begin(location: Location) -> None:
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
        send("result", work(begin))
    except InputError as error:
        send("error", (error.message, error.location))
    except MemoryError:
        send("error", (f"rendering this needs more than {MAX_MEMORY_MIB} MiB of memory", None))
    except Exception as error:  # Its text may quote a value.
        send("error", (f"rendering this failed with {type(error).__name__}", None))
