"""The command line. It turns arguments into calls of the other packages, and their results into an exit status.

`main` is the entry point. `group` lists the commands, which are in `commands`, and `flags` has the flags that they
share. A command imports what it needs only when it runs, which keeps start-up short.
"""

__all__ = ["main"]
