"""The logs of the commands that keep running, and the description of an unexpected exception.

A log has one JSON object a line, on standard error. A module logs with `logging.getLogger(__name__)`, and adds fields
with `extra={"fields": {...}}`.
"""

import json
import logging
import os
import traceback
from datetime import UTC, datetime
from pathlib import Path

from keyturn.errors import KeyturnError


class JsonFormatter(logging.Formatter):
    """Writes a record as JSON, and leaves out all text that could hold a value."""

    def format(self, record: logging.LogRecord) -> str:
        """Return the record as one line. Of a library's record, only the logger's name and the level are kept."""
        # Libraries quote requests, headers and results, so their words are left out.
        is_ours = record.name.partition(".")[0] == "keyturn"
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z",
            "level": record.levelname.lower(),
            "message": record.getMessage() if is_ours else f"{record.name} reported a problem",
        }
        if is_ours:
            entry |= getattr(record, "fields", {})
        if record.exc_info and (error := record.exc_info[1]):
            if isinstance(error, KeyturnError):
                entry["error"] = str(error)
            else:
                entry["error"] = describe_bug(error) if is_ours else type(error).__name__
        # What JSON has no form for may be anything, so it is named and not shown.
        return json.dumps(entry, default=lambda unknown: f"<{type(unknown).__name__}>")


def log_as_json(*, verbose: bool = False) -> None:
    """Send all logs and warnings of the process to standard error as JSON. `verbose` adds Keyturn's debug records."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("keyturn").setLevel(logging.DEBUG if verbose else logging.INFO)
    logging.captureWarnings(True)
    # A failure to log would print the record's arguments.
    logging.raiseExceptions = False


def describe_bug(error: BaseException) -> str:
    """Describe an unexpected exception by its type and place alone, because its own text may hold a value."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if f"keyturn{os.sep}" in frame.filename]
    place = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[-4:])
    return f"a bug in Keyturn: {type(error).__name__} at {place}. Please report it."
