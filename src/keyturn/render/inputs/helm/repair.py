"""Making a render in which some values are tokens safe to fill in.

Filling in corrects the fields that hold a token. A field that the chart computed from a token must be computed again,
taken from the real render, or refused. Random fields all come from one render, or a release could get a certificate and
an authority that do not match.
"""

import hashlib
import re
from collections.abc import Collection, Mapping

from keyturn.errors import InputError, Location
from keyturn.render.inputs.helm.output import FieldRef, HelmOutput, replacer, with_base64_decoded
from keyturn.render.inputs.helm.program import Helm, RenderFailure
from keyturn.render.inputs.helm.tokens import MIN_LENGTH, tokens_for
from keyturn.render.inputs.helm.values import StoredValue

BCRYPT = re.compile(rb"\$2a\$10\$[./A-Za-z0-9]{53}")
_BCRYPT_LIMIT = 72
BCRYPT_ERROR = b"failed to encrypt string with bcrypt"
_DIGEST = re.compile(rb"(?<![0-9a-f])(?:[0-9a-f]{40}|[0-9a-f]{64}|[0-9a-f]{128})(?![0-9a-f])")
# Only with one of these can a spliced value end its own field and write another.
_ENDS_FIELD = re.compile("[\n\r\x85\u2028\u2029,]")
# Tokens are made this much longer to see which fields grow with them. Random fields vary in length by far less.
EXTRA_LENGTH = 400


def repair(
    helm: Helm,
    probe: HelmOutput,
    tokens: Mapping[StoredValue, str],
    real: HelmOutput | None,
    damaged: Collection[FieldRef],
) -> HelmOutput:
    """Return an output that is right once `tokens` are filled in. Raises InputError if there can be none.

    `probe` was rendered with the tokens. `real` was rendered with their values, if that was possible, and is wrong in
    the `damaged` fields.
    """
    other_tokens = tokens_for(tokens, "twin")
    other_probe = helm.render(other_tokens)
    if isinstance(other_probe, RenderFailure) or other_probe.fields.keys() != probe.fields.keys():
        raise InputError(f"{_cause(tokens)}, and the chart makes keys or objects from it", Location(helm.chart.label))
    digests = _digests(tokens)
    to_first_tokens = {other_tokens[stored].encode(): token.encode() for stored, token in tokens.items()}
    to_first_tokens |= dict(zip(_digests(other_tokens), digests, strict=True))
    restore, rehash = replacer(to_first_tokens), replacer(digests)
    token_dependent = probe.differences(other_probe)
    unexplained = [
        ref
        for ref in token_dependent
        if not ref.is_checksum and restore(str(other_probe.fields[ref])) != str(probe.fields[ref])
    ]
    hashed = {ref: rehash(leaf) for ref in token_dependent if isinstance(leaf := probe.fields[ref], str)}
    probe = probe.changed(hashed)

    if real and not any(_ENDS_FIELD.search(stored.text) for stored in tokens):
        one_sided = [ref for ref in real.fields.keys() ^ probe.fields.keys() if not _is_under(ref, damaged)]
        if one_sided:
            raise one_sided[0].error(f"{_cause(tokens)}, and the chart also decides by it whether to write this field")
        if set(damaged) <= real.fields.keys() - unexplained:
            # The real render stands, with whatever it computed. Its checksums covered the damaged text.
            taken = [*damaged, *(ref for ref in token_dependent if ref.is_checksum)]
            return real.changed({ref: probe.fields[ref] for ref in taken})
    return _without_real(helm, probe, tokens, unexplained)


def _without_real(
    helm: Helm, probe: HelmOutput, tokens: Mapping[StoredValue, str], unexplained: list[FieldRef]
) -> HelmOutput:
    """Mend the `unexplained` fields, which follow a token without holding it, when no real render can supply them."""
    if not unexplained and all(len(stored.value) >= MIN_LENGTH for stored in tokens):
        return probe
    long_tokens = tokens_for(tokens, longer_by=EXTRA_LENGTH)
    again, lengthened = helm.render_each([tokens, long_tokens])
    if isinstance(again, RenderFailure) or isinstance(lengthened, RenderFailure):
        if unexplained:
            raise _derived_field_error(unexplained[0], tokens)
        return probe
    digests = _digests(tokens)
    rehash = replacer(digests)
    shorten = replacer({long_tokens[stored].encode(): token.encode() for stored, token in tokens.items()})
    mended = {}
    for ref in unexplained:
        text = str(probe.fields[ref])
        if rehash(str(again.fields.get(ref))) == text:
            raise _derived_field_error(ref, tokens)
        # It is random. If a token went into it, it grows with the token, or bcrypt refuses the long one.
        found = with_base64_decoded(text)
        hashes = {old: new for old in BCRYPT.findall(found) if (new := _hashed_again(old, tokens))}
        longer = shorten(str(lengthened.fields.get(ref)))
        grew = len(longer) - len(text) > EXTRA_LENGTH // 2 + 100 * len(hashes)
        # A salted digest shows neither sign, so any digest that changes is taken for one.
        salted = set(_DIGEST.findall(found)) - {*digests.values(), *_DIGEST.findall(again.texts.get(ref, b""))}
        if grew or salted or with_base64_decoded(longer).count(BCRYPT_ERROR) > len(hashes):
            raise _derived_field_error(ref, tokens)
        mended[ref] = replacer(hashes)(text)
    for ref, leaf in probe.fields.items():
        # A token is longer than a short value, so a length that was printed is wrong.
        if str(leaf).isdigit() and str(lengthened.fields.get(ref)) == str(int(leaf) + EXTRA_LENGTH):
            raise _derived_field_error(ref, tokens)
    return probe.changed(mended)


def _digests(tokens: Mapping[StoredValue, str]) -> dict[bytes, bytes]:
    """Map each SHA digest of a token to the same digest of its value."""

    def digest(name: str, content: bytes) -> bytes:
        return hashlib.new(name, content).hexdigest().encode()

    return {
        digest(name, token.encode()): digest(name, stored.value.reveal())
        for stored, token in tokens.items()
        for name in ("sha1", "sha256", "sha512")
    }


def is_hash_of(content: bytes, hashed: bytes) -> bool:
    """Whether `hashed` is a bcrypt hash of `content`."""
    import bcrypt

    return len(content) <= _BCRYPT_LIMIT and bcrypt.checkpw(content, hashed)


def _hashed_again(old: bytes, tokens: Mapping[StoredValue, str]) -> bytes | None:
    """If `old` is a bcrypt hash of a token, return a new hash of that token's value."""
    import bcrypt

    for stored, token in tokens.items():
        if is_hash_of(token.encode(), old):
            return bcrypt.hashpw(stored.value.reveal(), bcrypt.gensalt(10, b"2a"))
    return None


def _is_under(ref: FieldRef, parents: Collection[FieldRef]) -> bool:
    return any(FieldRef(ref.object_id, ref.path[:depth]) in parents for depth in range(len(ref.path) + 1))


def _cause(stored_values: Collection[StoredValue]) -> str:
    return f"the chart cannot take {' or '.join(sorted({stored.name for stored in stored_values}))} as it is"


def _derived_field_error(ref: FieldRef, stored_values: Collection[StoredValue]) -> InputError:
    return ref.error(
        f"{_cause(stored_values)}, and this field seems to be computed from it in a way that Keyturn cannot repeat; "
        "store a value of letters and digits, or give the chart an existing Secret"
    )
