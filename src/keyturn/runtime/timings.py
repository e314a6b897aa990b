"""The periods that a watch and `keyturn exec` wait for.

Applications always get the defaults. A test that is not about a period passes other ones. These are apart from
`keyturn.timings` because the runtime imports nothing from the rest of Keyturn.
"""

from typing import NamedTuple


class RuntimeTimings(NamedTuple):
    """Every field is in seconds."""

    # How often a mount is looked at when inotify reports nothing. It misses changes in subfolders, in linked files and
    # on network file systems, and a node can run out of inotify instances.
    poll: float = 0.25
    # The pause before a callback that raised is called again. It doubles after each failure, up to the longest.
    first_retry: float = 1
    longest_retry: float = 60
    # How long `exec` waits for further changes. The kubelet updates a Pod's volumes one by one, and together they
    # should cost one restart.
    debounce: float = 0.1
    # How long a new program may take to set up its handler for the reload signal, which would kill it until then.
    handler_setup: float = 10


DEFAULT_TIMINGS = RuntimeTimings()
