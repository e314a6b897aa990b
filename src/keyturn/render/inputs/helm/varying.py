"""The keys that a chart renders differently each time, and when one that is already in the cluster will do."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

from keyturn.kube.data import DATA_FIELDS, read_data
from keyturn.kube.fields import strings
from keyturn.manifests import files
from keyturn.manifests.document import Varying
from keyturn.manifests.stream import read_sources
from keyturn.render.inputs.helm.clock import NOW, find_clock
from keyturn.render.inputs.helm.outputs import Output, Spot, swapper, unfolded
from keyturn.render.inputs.helm.program import Failure, Helm
from keyturn.render.inputs.helm.repair import BCRYPT, BCRYPT_ERROR, STRETCH, is_hash_of
from keyturn.render.inputs.helm.settle import Settled
from keyturn.render.inputs.helm.tokens import tokens_for
from keyturn.values import Value

_MIXED = (
    "the chart mixes a value with random text here, so no run could tell whether it changed; set this in the values"
)
_CREDENTIALS = [re.compile(words, re.IGNORECASE) for words in ("pass|pw", "secret|token|auth")]
_WORD = re.compile(rb"[A-Za-z0-9]{8,}")


def find_varying(helm: Helm, settled: Settled, output: Output, used: Collection[Spot]) -> dict[Spot, Varying]:
    """`used` are the fields that hold stored values."""
    first, second = _two_renders(helm, settled)
    keys = [spot for spot in output.fields if len(spot.path) == 2 and spot.path[0] in _sections(spot)]
    found = {}
    if helm.chart.has_in_templates(NOW):
        for spot in keys:
            renders = (_content(each, spot) for each in (first, second) if spot in each.texts)
            if spot in output.texts and (timed := find_clock(helm, _content(output, spot), renders)):
                found[spot] = timed
    random = []
    for spot in keys:
        if spot in found or first.fields.get(spot) == second.fields.get(spot):
            continue
        new = _content(output, spot)
        passwords = [_password_of(helm, hashed) for hashed in _hashes(new)]
        known = [password for password in passwords if password is not None]
        only_salts = passwords == known and _is_resalted(_content(first, spot), _content(second, spot))
        if known and only_salts:
            found[spot] = Varying("salt", partial(_with_live_hashes, new, known))
        elif spot in used or any(insert.value in known for insert in helm.values.inserts):
            raise spot.error(_MIXED)
        else:
            random.append(spot)
    _refuse_derived(helm, random, first)
    ties = _ties(helm, {spot: first.texts.get(spot, b"") for spot in random}, second)
    return found | {spot: Varying("random", ties=ties[spot]) for spot in random}


def _sections(spot: Spot) -> tuple[str, ...]:
    return DATA_FIELDS.get(spot.owner.kind, ())


def _two_renders(helm: Helm, settled: Settled) -> list[Output]:
    # A repaired output is no longer as Helm printed it.
    outcomes = helm.render_each([settled.tokens] * 2) if settled.tokens else [settled.output, helm.render({})]
    for outcome in outcomes:
        if isinstance(outcome, Failure):
            raise helm.error_for(outcome)
    return [outcome for outcome in outcomes if isinstance(outcome, Output)]


def _content(output: Output, spot: Spot) -> Value:
    section, key = spot.path
    document = output.documents[spot.owner]
    alone = {"kind": spot.owner.kind, str(section): {key: output.fields.get(spot, "")}}
    return read_data(alone, document.locate)[str(key)]


def _text(value: Value) -> str:
    return value.reveal().decode(errors="replace")


def _hashes(value: Value) -> list[bytes]:
    return BCRYPT.findall(unfolded(_text(value)))


def _is_resalted(one: Value, other: Value) -> bool:
    """Whether the two are equal but for their bcrypt hashes."""
    return swapper(dict(zip(_hashes(one), _hashes(other), strict=False)))(_text(one)) == _text(other)


def _with_live_hashes(new: Value, passwords: list[Value], live: Sequence[Value]) -> Value:
    # Some servers want another letter for the same algorithm, so a policy may have changed it.
    texts = (re.sub(rb"\$2[by]\$", b"$2a$", unfolded(_text(value))) for value in live)
    unused = list(dict.fromkeys(hashed for text in texts for hashed in BCRYPT.findall(text)))
    swaps = {}
    for hashed, password in dict(zip(_hashes(new), passwords, strict=True)).items():
        if found := next((old for old in unused if is_hash_of(password.reveal(), old)), None):
            unused.remove(found)
            swaps[hashed] = found
    return Value(swapper(swaps)(_text(new)).encode()) if swaps else new


def _password_of(helm: Helm, hashed: bytes) -> Value | None:
    return next((it for it in dict.fromkeys(_candidates(helm)) if is_hash_of(it.reveal(), hashed)), None)


def _candidates(helm: Helm) -> Iterator[Value]:
    """The stored values, then what may be a password in plain text. Each try costs as much as a render."""
    yield from (insert.value for insert in helm.values.inserts)
    defaults = (
        files.decode(member.contents.get("values.yaml", b""), member.label) for _, member in helm.chart.family()
    )
    trees = (source.data for text in defaults for source in read_sources(text, helm.chart.label))
    fields = [found for tree in (helm.values.written, *trees) for found in strings(tree)]
    for pattern in _CREDENTIALS:
        for path, text, is_key in fields:
            if text and not is_key and pattern.search(" ".join(map(str, path[-2:]))):
                yield Value(text.encode())


def _refuse_derived(helm: Helm, random: list[Spot], first: Output) -> None:
    """What `encryptAES` makes of a value looks random, and would never follow it. But it grows with the value."""
    # A certificate grows with its host name, and is no less random for that.
    suspects = [spot for spot in random if b"-----BEGIN" not in first.texts.get(spot, b"")]
    tokens = tokens_for((it for it in helm.values.inserts if it.text and not it.is_typed), longer_by=STRETCH)
    if suspects and tokens and isinstance(stretched := helm.render(tokens), Output):
        for spot in suspects:
            grew = len(str(stretched.fields.get(spot))) - len(str(first.fields.get(spot))) > STRETCH // 2
            if grew or BCRYPT_ERROR in stretched.texts.get(spot, b""):
                raise spot.error(_MIXED)


def _ties(helm: Helm, texts: Mapping[Spot, bytes], other: Output) -> dict[Spot, frozenset[object]]:
    """Keys belong together if they share a random word. Of certificates, keys and hashes, it cannot be told."""
    ties = {}
    for spot, text in texts.items():
        words = set(_WORD.findall(text)) - set(_WORD.findall(other.texts.get(spot, b"")))
        ties[spot] = {(helm.chart.label, Value(word)) for word in words}
        if b"-----BEGIN" in text:
            ties[spot].add((helm.chart.label, Value(b"PEM")))
    everything = set().union(*ties.values())
    return {spot: frozenset(everything if BCRYPT.search(texts[spot]) else own) for spot, own in ties.items()}
