"""Finds input files and reads them as text. Every reader of Keyturn gets its size limit and its decoding from here."""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from keyturn.errors import InputError, Location

MAX_BYTES = 128 * 2**20
STDIN = "<stdin>"
_EXTENSIONS = {".yaml", ".yml", ".json"}
# Common causes of a syntax error in any format, which are hard to see and which parsers do not name.
_SYNTAX_HINTS = {
    ".*\xa0": "there is a no-break space on this line or the one before",
    "```": "remove the Markdown code fence",
    r"\s*//": "comments start with #, and JSON has none",
}


class LimitError(InputError):
    """The input is too large, either as it is written or once its aliases are expanded."""


def check_size(size: int, name: str) -> None:
    """Raise LimitError if `size` bytes are more than an input may have. `name` is the input's, for the message."""
    if size > MAX_BYTES:
        raise LimitError(f"larger than the limit of {MAX_BYTES // 2**20} MiB", Location(name))


def decode(data: bytes, name: str) -> str:
    """Return the text of UTF-8, UTF-16 or UTF-32 bytes, without their byte order mark if they have one."""
    check_size(len(data), name)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"not valid {error.encoding.upper()}; save the file as UTF-8", Location(name, line)) from None


def read_bytes(path: Path) -> bytes:
    """Return a file's content. OSError is left to the caller, who can say what the file was needed for."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        check_size(size, str(path))
        # A pipe or a device has no size to ask for.
        data = file.read() if size else file.read(MAX_BYTES + 1)
    check_size(len(data), str(path))
    return data


def read_text(path: Path) -> str:
    """Return a file's text. Raises InputError if the file cannot be read or decoded, or is too large."""
    try:
        return decode(read_bytes(path), str(path))
    except OSError as error:
        raise _unreadable(path, error) from None


def read_stdin() -> str:
    """Return the text of standard input, decoded and limited in size like a file's."""
    return decode(sys.stdin.buffer.read(MAX_BYTES + 1), STDIN)


def is_folder(path: Path) -> bool:
    """Whether the path leads to a folder. Raises InputError if that cannot be found out."""
    try:
        return path.is_dir()
    except OSError as error:
        raise _unreadable(path, error) from None


def find_files(folder: Path, skip: Path | None = None) -> Iterator[Path]:
    """Yield the YAML and JSON files under a folder in the order of their names, leaving out the path `skip`.

    Hidden names are left out, since they belong to other tools: .git, .github and editors' locks. Links are followed. A
    file or folder that has several names is visited once, which also ends loops of links.
    """
    seen = {os.path.realpath(skip)} if skip else set()
    pending = [folder]
    while pending:
        path = pending.pop()
        try:
            is_directory = path.is_dir()
            if not is_directory and path.suffix.lower() not in _EXTENSIONS:
                continue
            real = os.path.realpath(path)
            if real in seen:
                continue
            seen.add(real)
            if is_directory:
                pending += sorted((child for child in path.iterdir() if not child.name.startswith(".")), reverse=True)
            elif path.exists() and not path.is_file():
                raise InputError("not a regular file", Location(str(path)))
            else:
                yield path
        except OSError as error:
            raise _unreadable(path, error) from None


def syntax_hints(text: str, line: int, of_format: Mapping[str, str]) -> list[str]:
    """Return the likely causes of a syntax error that a parser found at `line`, which counts from 1.

    `of_format` adds hints for one format, each under a pattern that matches from the start of a line.
    """
    lines = text.split("\n", line)[:line]
    # A parser may take the first line of a file for text, and stumble only later.
    suspects = [*lines[-2:], *(first for first in lines[:1] if first.startswith("//"))]
    hints = {**of_format, **_SYNTAX_HINTS}
    return [hint for pattern, hint in hints.items() if any(re.match(pattern, suspect) for suspect in suspects)]


def _unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"cannot be read: {error.strerror}", Location(str(path)))
