"""Make a render in which some values are tokens safe to fill.

Filling puts right the fields that hold a token. What a chart computed from a token has to be computed again, be taken
from the real render, or be refused. Random fields all come from one render, or a release could get two authorities.
"""

import hashlib
import re
from collections.abc import Collection, Mapping

from keyturn.errors import InputError, Location
from keyturn.render.inputs.helm.outputs import Output, Spot, swapper, unfolded
from keyturn.render.inputs.helm.program import Failure, Helm
from keyturn.render.inputs.helm.tokens import SHORTEST, tokens_for
from keyturn.render.inputs.helm.values import Insert

BCRYPT = re.compile(rb"\$2a\$10\$[./A-Za-z0-9]{53}")
_BCRYPT_LIMIT = 72
BCRYPT_ERROR = b"failed to encrypt string with bcrypt"
_DIGEST = re.compile(rb"(?<![0-9a-f])(?:[0-9a-f]{40}|[0-9a-f]{64}|[0-9a-f]{128})(?![0-9a-f])")
# Only with one of these can a spliced value end its own field and write another.
_BREAKS_OUT = re.compile("[\n\r\x85\u2028\u2029,]")
# Far more than random fields vary in length by themselves.
STRETCH = 400


def repair(
    helm: Helm, probe: Output, tokens: Mapping[Insert, str], real: Output | None, damaged: Collection[Spot]
) -> Output:
    """An output that is right once `tokens` are filled in.

    `probe` was rendered with them. `real` was rendered with their values, if that could be done, and is wrong in the
    `damaged` fields.
    """
    twins = tokens_for(tokens, "twin")
    twin = helm.render(twins)
    if isinstance(twin, Failure) or twin.fields.keys() != probe.fields.keys():
        raise InputError(f"{_cause(tokens)}, and the chart makes keys or objects from it", Location(helm.chart.label))
    digests = _digests(tokens)
    back = {twins[insert].encode(): token.encode() for insert, token in tokens.items()}
    back |= dict(zip(_digests(twins), digests, strict=True))
    restore, rehash = swapper(back), swapper(digests)
    moving = probe.differences(twin)
    unexplained = [
        spot for spot in moving if not spot.is_checksum and restore(str(twin.fields[spot])) != str(probe.fields[spot])
    ]
    hashed = {spot: rehash(leaf) for spot in moving if isinstance(leaf := probe.fields[spot], str)}
    probe = probe.changed(hashed)

    if real and not any(_BREAKS_OUT.search(insert.text) for insert in tokens):
        strays = [spot for spot in real.fields.keys() ^ probe.fields.keys() if not _is_under(spot, damaged)]
        if strays:
            raise strays[0].error(f"{_cause(tokens)}, and the chart also decides by it whether to write this field")
        if set(damaged) <= real.fields.keys() - unexplained:
            # The real render stands, with whatever it computed. Its checksums covered the damaged text.
            taken = [*damaged, *(spot for spot in moving if spot.is_checksum)]
            return real.changed({spot: probe.fields[spot] for spot in taken})
    return _without_real(helm, probe, tokens, unexplained)


def _without_real(helm: Helm, probe: Output, tokens: Mapping[Insert, str], unexplained: list[Spot]) -> Output:
    if not unexplained and all(len(insert.value) >= SHORTEST for insert in tokens):
        return probe
    long_tokens = tokens_for(tokens, longer_by=STRETCH)
    again, stretched = helm.render_each([tokens, long_tokens])
    if isinstance(again, Failure) or isinstance(stretched, Failure):
        if unexplained:
            raise _derived(unexplained[0], tokens)
        return probe
    digests = _digests(tokens)
    rehash = swapper(digests)
    shorten = swapper({long_tokens[insert].encode(): token.encode() for insert, token in tokens.items()})
    mended = {}
    for spot in unexplained:
        text = str(probe.fields[spot])
        if rehash(str(again.fields.get(spot))) == text:
            raise _derived(spot, tokens)
        # It is random. If a token went into it, it grows with the token, or bcrypt refuses the long one.
        found = unfolded(text)
        hashes = {old: new for old in BCRYPT.findall(found) if (new := _hashed_again(old, tokens))}
        longer = shorten(str(stretched.fields.get(spot)))
        grew = len(longer) - len(text) > STRETCH // 2 + 100 * len(hashes)
        # A salted digest shows neither sign, so any digest that changes is taken for one.
        salted = set(_DIGEST.findall(found)) - {*digests.values(), *_DIGEST.findall(again.texts.get(spot, b""))}
        if grew or salted or unfolded(longer).count(BCRYPT_ERROR) > len(hashes):
            raise _derived(spot, tokens)
        mended[spot] = swapper(hashes)(text)
    for spot, leaf in probe.fields.items():
        # A token is longer than a short value, so a length that was printed is wrong.
        if str(leaf).isdigit() and str(stretched.fields.get(spot)) == str(int(leaf) + STRETCH):
            raise _derived(spot, tokens)
    return probe.changed(mended)


def _digests(tokens: Mapping[Insert, str]) -> dict[bytes, bytes]:
    def digest(name: str, content: bytes) -> bytes:
        return hashlib.new(name, content).hexdigest().encode()

    return {
        digest(name, token.encode()): digest(name, insert.value.reveal())
        for insert, token in tokens.items()
        for name in ("sha1", "sha256", "sha512")
    }


def is_hash_of(content: bytes, hashed: bytes) -> bool:
    import bcrypt

    return len(content) <= _BCRYPT_LIMIT and bcrypt.checkpw(content, hashed)


def _hashed_again(old: bytes, tokens: Mapping[Insert, str]) -> bytes | None:
    import bcrypt

    for insert, token in tokens.items():
        if is_hash_of(token.encode(), old):
            return bcrypt.hashpw(insert.value.reveal(), bcrypt.gensalt(10, b"2a"))
    return None


def _is_under(spot: Spot, parents: Collection[Spot]) -> bool:
    return any(Spot(spot.owner, spot.path[:depth]) in parents for depth in range(len(spot.path) + 1))


def _cause(inserts: Collection[Insert]) -> str:
    return f"the chart cannot take {' or '.join(sorted({insert.name for insert in inserts}))} as it is"


def _derived(spot: Spot, inserts: Collection[Insert]) -> InputError:
    return spot.error(
        f"{_cause(inserts)}, and this field seems to be computed from it in a way that Keyturn cannot repeat; "
        "store a value of letters and digits, or give the chart an existing Secret"
    )
