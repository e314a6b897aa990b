"""Holes in text that is neither JSON nor YAML: which format it is, and how to write a value there or what to refuse."""

import re
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from keyturn.render.formats.codecs import ENTITIES, JSON_STRING, Guard, require_text
from keyturn.render.formats.place import Place
from keyturn.render.formats.shell import shell_codecs
from keyturn.render.formats.template import BLANK, Codec, Filling, Piece
from keyturn.render.formats.yaml_text import RETYPED

# For the start and end of a hole, its codecs from the inside out.
Chooser: TypeAlias = Callable[[int, int], list[Codec]]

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

# Nothing but values and white space, or one word such as --password=X or user:X.
_NO_SYNTAX = re.compile(rf"[\s{BLANK}]*+|(?i:bearer|basic|token) {BLANK}++\n?")
_GO_MYSQL = re.compile(r"[^\s:]*+:[^\s@]*+@(?:tcp|unix)\(")
_LOGIN = re.compile(rf"[^\s:=/]*+:{BLANK}++@")
_LIBPQ_KEYS = r"host|hostaddr|port|dbname|user|password|ssl\w+|connect_timeout|application_name|options|TimeZone"
_LIBPQ = re.compile(rf"\s*+(?:(?:{_LIBPQ_KEYS}) *= *(?:'(?:[^'\\]|\\.)*+'|[^\s';]++)(?: ++|\n?\Z)){{2,}}")
_XML = re.compile(r"\s*<[?!A-Za-z].*(?:</[\w:.-]+|/)>\s*", re.DOTALL)
_NOT_ESCAPED_IN_XML = re.compile(r"<!\[CDATA\[.*?(?:\]\]>|\Z)|<(script|style)\b.*?(?:</\1|\Z)", re.DOTALL | re.I)
_SHEBANG = re.compile(r"#!\S*(?:/|env )(?:ba|da|a|z|k)?sh\b")
_QUOTED = re.compile(r'''""".*?"""|"(?:[^"\\\n]|\\.)*+"|(?<![A-Za-z0-9]{2})'[^'\n]*+\'''', re.DOTALL)
_SENTENCE = re.compile(rf"\s*+(?:[A-Z][a-z]*+|{BLANK}++)[,:]? [^=\s]++ [^=]*+(?<!;)|[^=\s]*+ [^=]*+(?<=[.!?])")
_HEADER = re.compile(r"(?:[A-Z][A-Za-z]*(?:-[A-Za-z]+)+|x-[-a-z]+|[Aa]uthorization|[Cc]ookie): ")
_YAML_LIKE = re.compile(r"\s*(?:- |[\w.\"-]+: )")
_ENVIRONMENT = re.compile(r"\s*(?:export +\w+|[A-Z_][A-Z0-9_]*)=")
_SETTING = re.compile(r"\s*[\w.\[\]/-]+\s*=(?![^=]*\s[\w.-]+=)")
_SEPARATED = re.compile(r"([;,&]) ?[\w .-]+=")
_SCRIPT_SIGNS = re.compile(r"(?:\A|\s)-\w|(?:\A|\s)--\w|[=;|&$]")
# How much of a line is looked at, so that one very long line costs no more than many short ones.
_LINE_SHOWN = 2000

_CONTROL = r"\x00-\x08\n-\x1f\x7f"
ONE_LINE = Guard("a line of text", re.compile(rf"[{_CONTROL}]"))
_DOUBLE_QUOTED = Guard("double quotes", re.compile(rf'["\\`{_CONTROL}]|\$[\w{{(]'))
_SINGLE_QUOTED = Guard("single quotes", re.compile(rf"['\\{_CONTROL}]"))
_LITERAL = Guard("single quotes", re.compile(rf"['{_CONTROL}]"))
NESTED_QUOTES = Guard("nested quotes", re.compile(rf"""["'\\`{_CONTROL}]|\$[\w{{(]"""))
_INI = Guard("an INI setting", re.compile(rf"""[#;"\\{_CONTROL}]|\A[\s'`]|\s\Z|\$[{{(]|\$__|%[%(]"""))
_WORD = Guard("a command or configuration line", re.compile(rf"""[\s"'\\`$;&|<>()#{_CONTROL}]|\A~"""))
_BARE_TOML = Guard("TOML, without quotes", re.compile(r"[^-\w.:+]"))
_PLAIN_YAML = Guard(
    "what may be YAML",
    re.compile(rf"""[{_CONTROL},\[\]{{}}]|\A[-?:](?:\s|\Z)|\A[\s!&*@%|>'"`#]|[\s:]\Z|:\s|\s#|\A(?:{RETYPED})\Z"""),
)
_SCHEMELESS = Guard("what may be a URL", re.compile(r"[^-A-Za-z0-9._~!*]"))
_SEPARATED_BY = {
    ";": Guard("a connection string", re.compile(rf"""[;{_CONTROL}]|\A[\s"'{{]|\s\Z""")),
    ",": Guard("a list of settings", re.compile(rf"""[,{_CONTROL}]|\A[\s"']|\s\Z""")),
    "&": Guard("what may be a form's fields", re.compile(r"[&+%#;\s]")),
}
_UNESCAPED_MARKUP = Guard("CDATA or a script element", re.compile(rf"""\]\]|\]\Z|\A\]?>|["'\\<{_CONTROL}]"""))


@dataclass(frozen=True)
class _Backslashes(Codec):
    """A backslash goes before each of the `special` characters."""

    special: str

    def encode(self, piece: Piece, filling: Filling) -> str:
        return re.sub(f"([{self.special}])", r"\\\1", ONE_LINE.encode(piece, filling))

    def decode(self, text: str) -> str:
        return Guard("", re.compile(f"[{self.special}{_CONTROL}]")).decode(text)


class _LibpqWord(Codec):
    def encode(self, piece: Piece, filling: Filling) -> str:
        if re.fullmatch(r"[^\s'\\]+", piece.text):
            return piece.text
        return "'" + re.sub(r"(['\\])", r"\\\1", piece.text) + "'"

    def decode(self, text: str) -> str:
        if not re.fullmatch(r"[^\s'\\]+", text):
            raise ValueError
        return text


class _Properties(Codec):
    """As java.util.Properties reads. With only ASCII written, the file's encoding does not matter."""

    _special = re.compile(r"\A[ =:]|[^ -\[\]-~]")

    def encode(self, piece: Piece, filling: Filling) -> str:
        def escaped(match: re.Match[str]) -> str:
            if match[0] in "\\ =:\n":
                return "\\" + match[0].replace("\n", "n")
            return re.sub("(....)", r"\\u\1", match[0].encode("utf-16-be").hex())

        return self._special.sub(escaped, require_text(piece))

    def decode(self, text: str) -> str:
        if self._special.search(text):
            raise ValueError
        return text


@dataclass(frozen=True)
class _AfterSeparator(_Properties):
    """Once `=` has been read, another is a part of the value."""

    _special = re.compile(r"\A |[^ -\[\]-~]")


def is_script(frame: str, place: Place) -> bool:
    return place.script or place.extension in ("sh", "bash") or _SHEBANG.match(frame) is not None


def chooser(frame: str, place: Place) -> Chooser:
    """`frame` is the text with its holes blanked."""
    if _NO_SYNTAX.fullmatch(frame) or (_GO_MYSQL.match(frame) and "://" not in frame):
        return lambda *_: []
    if is_script(frame, place):
        in_shell = shell_codecs(frame)
        return lambda start, _: in_shell(start)
    if _XML.fullmatch(frame):
        unescaped = _Spans(_NOT_ESCAPED_IN_XML, frame)
        return lambda start, _: [_UNESCAPED_MARKUP if unescaped.around(start) else ENTITIES]
    if place.name.endswith("pgpass"):
        return lambda *_: [_Backslashes(r"\\:")]
    if place.extension not in _CONFIGURATION and _LIBPQ.fullmatch(frame):
        return _libpq(frame)
    return _Lines(frame, place).codecs


class _Spans:
    def __init__(self, pattern: re.Pattern[str], text: str) -> None:
        self._matches = list(pattern.finditer(text))
        self._starts = [match.start() for match in self._matches]

    def around(self, position: int) -> re.Match[str] | None:
        index = bisect_right(self._starts, position) - 1
        return self._matches[index] if index >= 0 and position < self._matches[index].end() else None


def _libpq(frame: str) -> Chooser:
    quoted = _Spans(re.compile(r"'(?:[^'\\]|\\.)*+'"), frame)

    def codecs(start: int, end: int) -> list[Codec]:
        if quoted.around(start):
            return [_Backslashes(r"\\'")]
        is_whole = frame[start - 1] in "= " and not frame[end : end + 1].strip()
        return [_LibpqWord() if is_whole else _Backslashes(r"\\'\s")]

    return codecs


class _Lines:
    def __init__(self, frame: str, place: Place) -> None:
        self._frame = frame
        self._extension = place.extension
        self._lines = _Spans(re.compile(r"[^\r\n]+"), frame)
        self._quoted = _Spans(_QUOTED, frame)
        self._is_file = "\n" in frame or self._extension in _CONFIGURATION
        self._guards: dict[int, list[Codec]] = {}

    def codecs(self, start: int, end: int) -> list[Codec]:
        found = self._lines.around(start)
        first, last = found.span() if found else (start, end)
        line = self._frame[first : min(last, first + _LINE_SHOWN)]
        match = self._quoted.around(start)
        quoted = self._frame[match.start() : min(match.end(), match.start() + _LINE_SHOWN)] if match else ""
        if not line.replace(BLANK, "").strip() and not quoted:
            # A certificate or a whole section.
            return []
        if self._extension == "properties":
            # Quotes mean nothing to Java, but do to what reads a value such as sasl.jaas.config.
            inner: list[Codec] = [NESTED_QUOTES] if quoted else []
            return [*inner, _AfterSeparator() if re.match(r"\s*[^\s=:]+\s*[=:]", line) else _Properties()]
        if not quoted:
            if first not in self._guards:
                self._guards[first] = self._unquoted(line)
            return self._guards[first]
        if self._extension in ("toml", "json"):
            return [JSON_STRING if quoted[0] == '"' else _LITERAL]
        if {'"', "'"} <= set(quoted):
            return [NESTED_QUOTES]
        return [_DOUBLE_QUOTED if quoted[0] == '"' else _SINGLE_QUOTED]

    def _unquoted(self, line: str) -> list[Codec]:
        is_word = " " not in line.strip()
        guards: list[Codec] = [_SCHEMELESS] if _LOGIN.match(line) else []
        if separated := _SEPARATED.search(line):
            guards += [] if separated[1] == "&" and re.search(r"\?[\w.-]+=", line) else [_SEPARATED_BY[separated[1]]]
        if self._extension == "toml":
            guards.append(_BARE_TOML)
        elif (self._is_file and _ENVIRONMENT.match(line)) or self._extension == "env":
            guards.append(_WORD)
        elif self._is_file and _SETTING.match(line):
            guards.append(_INI)
        elif _HEADER.match(line) or line.lstrip().startswith("#"):
            guards.append(ONE_LINE)
        elif self._is_file and _YAML_LIKE.match(line) and self._extension not in ("txt", "md"):
            guards.append(_PLAIN_YAML)
        elif is_word or _SENTENCE.fullmatch(line.strip()):
            guards += [ONE_LINE] if self._is_file and not guards else []
        elif not guards and (self._is_file or _SCRIPT_SIGNS.search(line)):
            guards.append(_WORD)
        return guards
