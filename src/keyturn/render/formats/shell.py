"""Chooses the codecs for a hole in a POSIX shell script.

A scan of the script's quotes, comments and here-documents tells how the shell will read each position. Where only a
real shell could tell, a value is accepted only if it has no character that is special to a shell.
"""

import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from keyturn.render.formats.codecs import VerbatimCodec
from keyturn.render.formats.template import BLANK, Codec, FillContext, Piece, refusal
from keyturn.values.encodings import Encoder

_TOKEN = re.compile(
    r"""(?P<comment>(?<![^\s;])\#[^\n]*+)|(?P<unsure>\$'(?:[^'\\]|\\.)*+'|`[^`]*+`|\$\{[^}]*+\}|\\.)"""
    r"""|(?P<single>'[^']*+')|(?P<double>"(?:[^"\\]|\\.)*+")|(?P<unclosed>["'`]|\$\{)"""
    r"""|(?<!<)<<-?[ \t]*(?P<quote>["'\\]?)(?P<word>\w+)["']?|(?P<newline>\n)""",
    re.DOTALL,
)
# These commands read their arguments as code once more.
_REREADS = re.compile(r"\b(?:eval|sed|awk|perl|ssh|su|xargs|printf|(?:ba|da|z)?sh[ \t]+-\w*c)\s")
_SUBSTITUTION = re.compile(r"\$\([^()\"']*+\)|\$\{[^{}\"']*+\}")
_UNSURE = VerbatimCodec("a shell script", re.compile(r"[^-\w@%+=:,./~]|\A~"))
_COMMENT = VerbatimCodec("a comment", re.compile(r"[\r\n]"))
_IN_INNER_QUOTES = VerbatimCodec("quotes within a shell's quotes", re.compile(r"""["'\\\x00-\x1f]"""))
_HEREDOC = VerbatimCodec("a here-document", re.compile(r"""[$`\\"'#;\x00-\x1f]|\A[\s!&*@%|>\[{]|\s\Z|: """))


@dataclass(frozen=True)
class _Quoting(Codec):
    """A hole in a word of a command."""

    # The quote that the script has around the hole, or "" if it has none.
    quote: str

    def encoder_for(self, piece: Piece, context: FillContext) -> Encoder:
        if "\0" in piece.text:
            raise refusal(piece, "a shell script")
        return {"'": Encoder.SHELL_SINGLE_QUOTED, '"': Encoder.SHELL_DOUBLE_QUOTED, "": Encoder.SHELL_WORD}[self.quote]

    def decode(self, text: str) -> str:
        # Charts write values into scripts as they are, or between quotes.
        quote = self.quote
        if not quote and len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
            quote, text = text[0], text[1:-1]
        if re.search({"'": "'", '"': r'[$`"\\]', "": r"[^-\w@%+=:,./]"}[quote], text):
            raise ValueError
        return text


def shell_codecs(masked: str) -> Callable[[int], list[Codec]]:
    """Scan a script, and return a function that gives the codecs at a position, from the inside out."""
    kinds: list[list[Codec]] = [[_Quoting("")]]
    kind_at = [0] * len(masked)

    def mark(start: int, end: int, *codecs: Codec) -> None:
        kind_at[start:end] = [len(kinds)] * (end - start)
        kinds.append(list(codecs))

    index, heredocs = 0, deque[str]()
    while match := _TOKEN.search(masked, index):
        start, index = match.span()
        text = match[0]
        has_nested_quotes = match["double"] and re.search(r"\$[({]|`", _SUBSTITUTION.sub("", text))
        has_hole_in_substitution = match["double"] and any(BLANK in inner for inner in _SUBSTITUTION.findall(text))
        if match["unclosed"] or has_nested_quotes:
            # Quotes nest from here on in ways that only a shell can follow.
            mark(start, len(masked), _UNSURE)
            break
        if match["word"]:
            heredocs.append(match["word"])
        elif match["newline"]:
            while heredocs:
                last = re.compile(rf"^\t*{heredocs.popleft()}\r?$", re.MULTILINE).search(masked, index)
                end = last.end() if last else len(masked)
                mark(index, end, _HEREDOC)
                index = end
        elif match["comment"]:
            mark(start, index, _COMMENT)
        elif match["unsure"] or has_hole_in_substitution:
            mark(start, index, _UNSURE)
        elif BLANK in text:
            inner = [_IN_INNER_QUOTES] if re.search("[\"']", text[1:-1]) else []
            mark(start, index, *inner, _Quoting(text[0]))
    for line in re.finditer(r"(?:[^\n\\]|\\.)+", masked, re.DOTALL):
        if rereads := _REREADS.search(line[0]):
            mark(line.start() + rereads.end(), line.end(), _UNSURE)
    return lambda position: kinds[kind_at[position]]
