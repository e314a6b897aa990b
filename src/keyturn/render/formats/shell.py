"""Holes in a POSIX shell script."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass

from keyturn.render.formats.codecs import Guard
from keyturn.render.formats.template import BLANK, Codec, Filling, Piece, refusal

_TOKEN = re.compile(
    r"""(?P<comment>(?<![^\s;])\#[^\n]*+)|(?P<unsure>\$'(?:[^'\\]|\\.)*+'|`[^`]*+`|\$\{[^}]*+\}|\\.)"""
    r"""|(?P<single>'[^']*+')|(?P<double>"(?:[^"\\]|\\.)*+")|(?P<lost>["'`])"""
    r"""|(?<!<)<<-?[ \t]*(?P<quote>["'\\]?)(?P<word>\w+)["']?|(?P<newline>\n)""",
    re.DOTALL,
)
# These read their arguments as code once more.
_REREADS = re.compile(r"\b(?:eval|sed|awk|perl|ssh|su|xargs|printf|(?:ba|da|z)?sh[ \t]+-\w*c)\s")
_SUBSTITUTION = re.compile(r"\$\([^()\"']*+\)|\$\{[^{}\"']*+\}")
_UNSURE = Guard("a shell script", re.compile(r"[^-\w@%+=:,./~]|\A~"))
_COMMENT = Guard("a comment", re.compile(r"[\r\n]"))
_IN_INNER_QUOTES = Guard("quotes within a shell's quotes", re.compile(r"""["'\\\x00-\x1f]"""))
_HEREDOC = Guard("a here-document", re.compile(r"""[$`\\"'#;\x00-\x1f]|\A[\s!&*@%|>\[{]|\s\Z|: """))


@dataclass(frozen=True)
class _Quoting(Codec):
    quote: str

    def encode(self, piece: Piece, filling: Filling) -> str:
        if "\0" in piece.text:
            raise refusal(piece, "a shell script")
        if self.quote == "'":
            return piece.text.replace("'", "'\\''")
        return re.sub(r'([$`"\\])', r"\\\1", piece.text) if self.quote else shlex.quote(piece.text)

    def decode(self, text: str) -> str:
        # Charts write values into scripts as they are, or between quotes.
        quote = self.quote
        if not quote and len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
            quote, text = text[0], text[1:-1]
        if re.search({"'": "'", '"': r'[$`"\\]', "": r"[^-\w@%+=:,./]"}[quote], text):
            raise ValueError
        return text


def shell_codecs(frame: str) -> Callable[[int], list[Codec]]:
    """For the position of a hole, its codecs from the inside out."""
    kinds: list[list[Codec]] = [[_Quoting("")]]
    kind_at = [0] * len(frame)

    def mark(start: int, end: int, *codecs: Codec) -> None:
        kind_at[start:end] = [len(kinds)] * (end - start)
        kinds.append(list(codecs))

    index, heredocs = 0, []
    while match := _TOKEN.search(frame, index):
        start, index = match.span()
        text = match[0]
        if match["lost"] or (match["double"] and re.search(r"\$[({]|`", _SUBSTITUTION.sub("", text))):
            # Quotes nest from here on in ways that only a shell can follow.
            mark(start, len(frame), _UNSURE)
            break
        if match["word"]:
            heredocs.append(match["word"])
        elif match["newline"]:
            while heredocs:
                last = re.compile(rf"^\t*{heredocs.pop(0)}\r?$", re.MULTILINE).search(frame, index)
                mark(index, index := last.end() if last else len(frame), _HEREDOC)
        elif match["comment"]:
            mark(start, index, _COMMENT)
        elif match["unsure"] or (match["double"] and any(BLANK in inner for inner in _SUBSTITUTION.findall(text))):
            mark(start, index, _UNSURE)
        elif BLANK in text:
            inner = [_IN_INNER_QUOTES] if re.search("[\"']", text[1:-1]) else []
            mark(start, index, *inner, _Quoting(text[0]))
    for line in re.finditer(r"(?:[^\n\\]|\\.)+", frame, re.DOTALL):
        if rereads := _REREADS.search(line[0]):
            mark(line.start() + rereads.end(), line.end(), _UNSURE)
    return lambda position: kinds[kind_at[position]]
