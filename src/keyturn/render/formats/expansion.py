"""`$` where the kubelet or Argo CD replaces references before the consumer sees the text."""

import re
from dataclasses import dataclass

from keyturn.render.formats.codecs import Guard
from keyturn.render.formats.place import HELM_PARAMETER, Place
from keyturn.render.formats.template import BLANK, Codec, Encoded, Filling, Hole, Piece, refusal

# As the kubelet reads: an escaped dollar, a reference up to the first closing bracket, or a dollar before a hole.
_READ = re.compile(rf"\$(?:\$|\([^)]*+\)?|(?={BLANK}))")
# Helm drops a backslash, and reads braces as a list. Argo CD escapes only commas.
_SET = Guard("a Helm parameter", re.compile(r"\\|\A\{"))


@dataclass(frozen=True)
class _Dollars(Codec):
    always: bool = False
    after_dollar: bool = False
    before_special: bool = False
    in_reference: bool = False

    def apply(self, piece: Piece, filling: Filling) -> Piece:
        # JSON or YAML around the value is yet to come, and leaves `$` alone.
        text = piece.text if piece.as_is == "raw" else self.encode(piece, filling)
        return Piece(text, piece.name, piece.type, piece.as_is)

    def encode(self, piece: Piece, filling: Filling) -> str:
        text = piece.text
        if self.in_reference:
            # A reference that names no variable is kept whole, so nothing can be escaped in it.
            if re.search(r"\$[$(]|\$\Z|\)", text):
                raise refusal(piece, "a $(...) that the kubelet reads")
            return text
        if self.always or "$$" in text or "$(" in text or (self.before_special and text.endswith("$")):
            text = text.replace("$", "$$")
        return f"${text}" if self.after_dollar and text[:1] in "$(" else text

    def decode(self, text: str) -> str:
        if "$" in text and (self.always or self.after_dollar or self.before_special or self.in_reference):
            raise ValueError
        if "$(" in text.replace("$$", "") or (self.after_dollar and text.startswith("(")):
            raise ValueError
        return text.replace("$$", "$")


def with_dollars_escaped(frame: str, holes: list[Hole], place: Place) -> list[Hole]:
    if place.name == HELM_PARAMETER:
        holes = [hole._replace(node=Encoded(_SET, hole.node)) for hole in holes]
    if place.expanded_by == "argocd":
        return [hole._replace(node=Encoded(_Dollars(always=True), hole.node)) for hole in holes]
    dollars, in_reference = set(), bytearray(len(frame))
    for match in _READ.finditer(frame):
        if match[0] == "$":
            dollars.add(match.end())
        elif match[0] != "$$":
            in_reference[match.start() : match.end()] = b"\1" * len(match[0])
    return [
        Hole(
            start,
            end,
            Encoded(
                _Dollars(False, start in dollars, frame.startswith(("$", "(", BLANK), end), bool(in_reference[start])),
                node,
            ),
        )
        for start, end, node in holes
    ]
