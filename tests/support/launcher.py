"""Runs the `keyturn` command with shorter timings, which its first argument gives as JSON."""

import json
import sys

from keyturn.cli.main import main
from keyturn.timings import Timings

if __name__ == "__main__":
    main(Timings(**json.loads(sys.argv.pop(1))))
