"""Runs `keyturn exec` as `python -m keyturn.runtime`, for an image that has none of Keyturn's dependencies."""

import sys

from keyturn.runtime.command import main

sys.exit(main(sys.argv[1:], "python -m keyturn.runtime"))
