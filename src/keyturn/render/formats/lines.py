"""Guesses the format of a text that is neither JSON nor YAML, and chooses the codecs for each hole in it.

The guess rests on the field's key and on the look of the text. Where the format has escapes, as XML and .properties
have, the value is escaped. Elsewhere the value goes in unchanged, and is refused if it holds a character that could be
syntax there. docs/placeholders.md lists the formats and those characters.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from keyturn.render.formats.codecs import ENTITIES, JSON_STRING, VerbatimCodec, require_text
from keyturn.render.formats.place import FieldPlace
from keyturn.render.formats.shell import shell_codecs
from keyturn.render.formats.template import BLANK, Codec, FillContext, Piece, refusal
from keyturn.render.formats.yaml_text import RETYPED
from keyturn.values.encodings import Encoder

# Given the start and the end of a hole, a chooser returns the hole's codecs from the inside out.
Chooser: TypeAlias = Callable[[int, int], list[Codec]]

# Files with these endings hold settings, even if they have only one line.
_CONFIGURATION = {
    "properties",
    "ini",
    "cfg",
    "cnf",
    "conf",
    "config",
    "env",
    "toml",
    "pgpass",
    "hcl",
    "json",
    "yaml",
    "yml",
}
# Files with these endings are not YAML, even if a YAML parser would take them.
NOT_YAML = {"properties", "ini", "cnf", "env", "toml", "pgpass", "sh", "bash", "xml", "html", "txt", "md", "sql", "py"}

# The patterns below recognize a format. This one matches nothing but values and white space, or an HTTP credential.
_NO_SYNTAX = re.compile(rf"[\s{BLANK}]*+|(?i:bearer|basic|token) {BLANK}++\n?")
_GO_MYSQL = re.compile(r"[^\s:]*+:[^\s@]*+@(?:tcp|unix)\(")
_LOGIN = re.compile(rf"[^\s:=/]*+:{BLANK}++@")
_LIBPQ_KEYS = r"host|hostaddr|port|dbname|user|password|ssl\w+|connect_timeout|application_name|options|TimeZone"
_LIBPQ = re.compile(rf"\s*+(?:(?:{_LIBPQ_KEYS}) *= *(?:'(?:[^'\\]|\\.)*+'|[^\s';]++)(?: ++|\n?\Z)){{2,}}")
_XML = re.compile(r"\s*<[?!A-Za-z].*(?:</[\w:.-]+|/)>\s*", re.DOTALL)
_NOT_ESCAPED_IN_XML = re.compile(r"<!\[CDATA\[.*?(?:\]\]>|\Z)|<(script|style)\b.*?(?:</\1|\Z)", re.DOTALL | re.I)
_SHEBANG = re.compile(r"#!\S*(?:/|env )(?:ba|da|a|z|k)?sh\b")
_IN_SINGLE_QUOTES = re.compile(r"(?<![A-Za-z0-9]{2})'[^'\n]*+'")
_QUOTED = re.compile(rf'""".*?"""|"(?:[^"\\\n]|\\.)*+(?:"|(?P<unclosed>))|{_IN_SINGLE_QUOTES.pattern}', re.DOTALL)
_SENTENCE = re.compile(rf"\s*+(?:[A-Z][a-z]*+|{BLANK}++)[,:]? [^=\s]++ [^=]*+(?<!;)|[^=\s]*+ [^=]*+(?<=[.!?])")
_HEADER = re.compile(r"(?:[A-Z][A-Za-z]*(?:-[A-Za-z]+)+|x-[-a-z]+|[Aa]uthorization|[Cc]ookie): ")
_YAML_LIKE = re.compile(r"\s*(?:- |[\w.\"-]+: )")
_ENVIRONMENT = re.compile(r"\s*(?:export +\w+|[A-Z_][A-Z0-9_]*)=")
_SETTING = re.compile(r"\s*[\w.\[\]/-]+\s*=(?![^=]*\s[\w.-]+=)")
_SEPARATED = re.compile(r"([;,&]) ?[\w .-]+=")
_SCRIPT_SIGNS = re.compile(r"(?:\A|\s)-\w|(?:\A|\s)--\w|[=;|&$]")
# Only this much of a line is examined, so that one very long line costs no more than many short ones.
_LINE_EXAMINED = 2000

# The codecs below are for formats with no escape that every reader accepts. Each lists what a value must not hold.
_CONTROL = r"\x00-\x08\n-\x1f\x7f"
ONE_LINE = VerbatimCodec("a line of text", re.compile(rf"[{_CONTROL}]"))
_DOUBLE_QUOTED = VerbatimCodec("double quotes", re.compile(rf'["\\`{_CONTROL}]|\$[\w{{(]'))
_SINGLE_QUOTED = VerbatimCodec("single quotes", re.compile(rf"['\\{_CONTROL}]"))
_TOML_LITERAL = VerbatimCodec("single quotes", re.compile(rf"['{_CONTROL}]"))
NESTED_QUOTES = VerbatimCodec("nested quotes", re.compile(rf"""["'\\`{_CONTROL}]|\$[\w{{(]"""))
_INI = VerbatimCodec("an INI setting", re.compile(rf"""[#;"\\{_CONTROL}]|\A[\s'`]|\s\Z|\$[{{(]|\$__|%[%(]"""))
_WORD = VerbatimCodec("a command or configuration line", re.compile(rf"""[\s"'\\`$;&|<>()#{_CONTROL}]|\A~"""))
_BARE_TOML = VerbatimCodec("TOML, without quotes", re.compile(r"[^-\w.:+]"))
_PLAIN_YAML = VerbatimCodec(
    "what may be YAML",
    re.compile(rf"""[{_CONTROL},\[\]{{}}]|\A[-?:](?:\s|\Z)|\A[\s!&*@%|>'"`#]|[\s:]\Z|:\s|\s#|\A(?:{RETYPED})\Z"""),
)
_SCHEMELESS = VerbatimCodec("what may be a URL", re.compile(r"[^-A-Za-z0-9._~!*]"))
_SEPARATED_BY = {
    ";": VerbatimCodec("a connection string", re.compile(rf"""[;{_CONTROL}]|\A[\s"'{{]|\s\Z""")),
    ",": VerbatimCodec("a list of settings", re.compile(rf"""[,{_CONTROL}]|\A[\s"']|\s\Z""")),
    "&": VerbatimCodec("what may be a form's fields", re.compile(r"[&+%#;\s]")),
}
_UNESCAPED_MARKUP = VerbatimCodec("CDATA or a script element", re.compile(rf"""\]\]|\]\Z|\A\]?>|["'\\<{_CONTROL}]"""))


@dataclass(frozen=True)
class _Backslashes(Codec):
    """A format of single lines, in which a backslash goes before each special character."""

    encoder: Encoder

    def encoder_for(self, piece: Piece, context: FillContext) -> Encoder:
        if ONE_LINE.risky.search(piece.text):
            raise refusal(piece, ONE_LINE.where)
        return self.encoder

    def decode(self, text: str) -> str:
        return _unless_special(ONE_LINE.decode(text), self.encoder)


class _LibpqWord(Codec):
    """A whole value in a libpq connection string, which is given quotes if it needs them."""

    _plain = re.compile(r"[^\s'\\]+")

    def encoder_for(self, piece: Piece, context: FillContext) -> Encoder:
        return Encoder.VERBATIM if self._plain.fullmatch(piece.text) else Encoder.LIBPQ_WITH_QUOTES

    def decode(self, text: str) -> str:
        if not self._plain.fullmatch(text):
            raise ValueError
        return text


@dataclass(frozen=True)
class _Properties(Codec):
    """A value in a file that java.util.Properties reads."""

    encoder: Encoder

    def encoder_for(self, piece: Piece, context: FillContext) -> Encoder:
        require_text(piece)
        return self.encoder

    def decode(self, text: str) -> str:
        return _unless_special(text, self.encoder)


def _unless_special(text: str, encoder: Encoder) -> str:
    """Return text that needs no escapes. Charts do not escape for these formats, so other text raises ValueError."""
    if encoder.write(text) != text:
        raise ValueError
    return text


def is_script(masked: str, place: FieldPlace) -> bool:
    """Whether a shell runs the text, to judge by its place, its key's ending or its first line."""
    return place.script or place.extension in ("sh", "bash") or _SHEBANG.match(masked) is not None


def chooser(masked: str, place: FieldPlace) -> Chooser:
    """Guess the format of a text, and return its Chooser. `masked` is the text with its holes blanked."""
    # Go's MySQL driver decodes nothing in a password.
    if _NO_SYNTAX.fullmatch(masked) or (_GO_MYSQL.match(masked) and "://" not in masked):
        return lambda *_: []
    if is_script(masked, place):
        in_shell = shell_codecs(masked)
        return lambda start, _: in_shell(start)
    if _XML.fullmatch(masked):
        unescaped = _Spans(_NOT_ESCAPED_IN_XML.finditer(masked))
        return lambda start, _: [_UNESCAPED_MARKUP if unescaped.around(start) else ENTITIES]
    if place.name.endswith("pgpass"):
        return lambda *_: [_Backslashes(Encoder.PGPASS)]
    if place.extension not in _CONFIGURATION and _LIBPQ.fullmatch(masked):
        return _libpq(masked)
    return _Lines(masked, place).codecs


class _Spans:
    """Matches that are in order and do not overlap, looked up by position."""

    def __init__(self, matches: Iterable[re.Match[str]]) -> None:
        self._matches = list(matches)
        self._starts = [match.start() for match in self._matches]

    def around(self, position: int) -> re.Match[str] | None:
        index = bisect_right(self._starts, position) - 1
        return self._matches[index] if index >= 0 and position < self._matches[index].end() else None


def _quotations(masked: str) -> Iterator[re.Match[str]]:
    """Yield the stretches of a text that are between quotes, in order."""
    for match in _QUOTED.finditer(masked):
        if match["unclosed"] is None:
            yield match
        else:
            # No double quote in this stretch is closed either, and to try each would take quadratic time.
            yield from _IN_SINGLE_QUOTES.finditer(masked, *match.span())


def _libpq(masked: str) -> Chooser:
    quoted = _Spans(re.finditer(r"'(?:[^'\\]|\\.)*+'", masked))

    def codecs(start: int, end: int) -> list[Codec]:
        if quoted.around(start):
            return [_Backslashes(Encoder.LIBPQ_QUOTED)]
        is_whole = masked[start - 1] in "= " and not masked[end : end + 1].strip()
        return [_LibpqWord() if is_whole else _Backslashes(Encoder.LIBPQ_UNQUOTED)]

    return codecs


class _Lines:
    """A text of no known format, in which each line is judged by itself."""

    def __init__(self, masked: str, place: FieldPlace) -> None:
        self._masked = masked
        self._extension = place.extension
        self._lines = _Spans(re.finditer(r"[^\r\n]+", masked))
        self._quoted = _Spans(_quotations(masked))
        self._is_file = "\n" in masked or self._extension in _CONFIGURATION
        self._by_line: dict[int, list[Codec]] = {}

    def codecs(self, start: int, end: int) -> list[Codec]:
        found = self._lines.around(start)
        first, last = found.span() if found else (start, end)
        line = self._masked[first : min(last, first + _LINE_EXAMINED)]
        match = self._quoted.around(start)
        quoted = self._masked[match.start() : min(match.end(), match.start() + _LINE_EXAMINED)] if match else ""
        if not line.replace(BLANK, "").strip() and not quoted:
            # A value that has lines to itself is a certificate or a whole section, and brings its own syntax.
            return []
        if self._extension == "properties":
            # Quotes mean nothing to Java, but do to what reads a value such as sasl.jaas.config.
            inner: list[Codec] = [NESTED_QUOTES] if quoted else []
            has_separator = re.match(r"\s*[^\s=:]+\s*[=:]", line)
            return [*inner, _Properties(Encoder.PROPERTIES_AFTER_SEPARATOR if has_separator else Encoder.PROPERTIES)]
        if not quoted:
            if first not in self._by_line:
                self._by_line[first] = self._unquoted(line)
            return self._by_line[first]
        if self._extension in ("toml", "json"):
            return [JSON_STRING if quoted[0] == '"' else _TOML_LITERAL]
        if {'"', "'"} <= set(quoted):
            return [NESTED_QUOTES]
        return [_DOUBLE_QUOTED if quoted[0] == '"' else _SINGLE_QUOTED]

    def _unquoted(self, line: str) -> list[Codec]:
        """Return the codecs for a hole that is outside quotes, by what its line looks like."""
        is_word = " " not in line.strip()
        codecs: list[Codec] = [_SCHEMELESS] if _LOGIN.match(line) else []
        if separated := _SEPARATED.search(line):
            # A URL's query has a codec of its own.
            is_url_query = separated[1] == "&" and re.search(r"\?[\w.-]+=", line)
            codecs += [] if is_url_query else [_SEPARATED_BY[separated[1]]]
        if self._extension == "toml":
            codecs.append(_BARE_TOML)
        elif (self._is_file and _ENVIRONMENT.match(line)) or self._extension == "env":
            codecs.append(_WORD)
        elif self._is_file and _SETTING.match(line):
            codecs.append(_INI)
        elif _HEADER.match(line) or line.lstrip().startswith("#"):
            codecs.append(ONE_LINE)
        elif self._is_file and _YAML_LIKE.match(line) and self._extension not in ("txt", "md"):
            codecs.append(_PLAIN_YAML)
        elif is_word or _SENTENCE.fullmatch(line.strip()):
            codecs += [ONE_LINE] if self._is_file and not codecs else []
        elif not codecs and (self._is_file or _SCRIPT_SIGNS.search(line)):
            codecs.append(_WORD)
        return codecs
