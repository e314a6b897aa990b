"""Compare a render of real values with a render of tokens: does each value reach its consumer unchanged?"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote_to_bytes

from keyturn.errors import InputError
from keyturn.kube.objects import FieldPath
from keyturn.render.formats.place import place_of, takes_only_text
from keyturn.render.inputs.helm.cuts import SHORT_CUT, find_cuts
from keyturn.render.inputs.helm.edits import find_edit
from keyturn.render.inputs.helm.outputs import Identity, Output, Spot, unfolded
from keyturn.render.inputs.helm.program import Failure, Helm
from keyturn.render.inputs.helm.tokens import SHORTEST, STEM, find_traces, stems_of, tokens_for
from keyturn.render.inputs.helm.values import Insert
from keyturn.render.token_fields import find_tokens, read_back
from keyturn.values import Value

# A value with none of these can be given another type by YAML, but cannot move or add a field.
_SYNTAX = re.compile(r"[^-\w.+/=]")
_COMMENT = re.compile(r"(?<!\S)#.*")
_HELM_ERRORS = {
    b"failed to encrypt string with bcrypt": "htpasswd failed, as bcrypt takes at most 72 bytes",
    b"invalid username: ": "htpasswd failed, as a user name cannot hold a colon",
    b"illegal base64 data at input byte": "b64dec failed, as its input is not base64",
}


def by_token(tokens: Mapping[Insert, str]) -> dict[str, Value]:
    return {token: insert.value for insert, token in tokens.items()}


def find_places(output: Output, tokens: Mapping[Insert, str]) -> dict[Spot, list[Insert]]:
    """The fields that hold whole tokens."""
    holders: dict[str, list[Insert]] = {}
    for insert, token in tokens.items():
        holders.setdefault(token, []).append(insert)
    places = find_places_of(output, by_token(tokens))
    return {
        spot: [insert for token in dict.fromkeys(found) for insert in holders[token]] for spot, found in places.items()
    }


def find_places_of(output: Output, values: Mapping[str, Value]) -> dict[Spot, list[str]]:
    places = {}
    for spot, leaf in output.fields.items() if values else ():
        could_hold = isinstance(leaf, str) and len(leaf) >= SHORTEST
        if could_hold and (found := find_tokens(leaf, values, place_of(output.documents[spot.owner].body, spot.path))):
            places[spot] = found
    return places


def find_damage(
    probe: Output, real: Output, tokens: Mapping[Insert, str], held: set[Insert]
) -> dict[Spot, list[Insert]]:
    """The fields of `real` where a value does not decode to itself. Those in `held` are tokens in both renders.

    Raises InputError where the chart seems to take a value apart on purpose, which a repair would undo.
    """
    values = by_token(tokens) | {tokens[insert]: Value(tokens[insert].encode()) for insert in held}
    damage = {}
    for spot, inserts in find_places(probe, tokens).items():
        free = [insert for insert in inserts if insert not in held]
        if free and (spoilt := _spoilt(spot, probe, real, free, tokens, values)):
            damage[spot] = spoilt
    return damage


def _spoilt(
    spot: Spot,
    probe: Output,
    real: Output,
    inserts: list[Insert],
    tokens: Mapping[Insert, str],
    values: Mapping[str, Value],
) -> list[Insert]:
    frame, found = probe.fields[spot], real.fields.get(spot, ...)
    place = place_of(probe.documents[spot.owner].body, spot.path)
    if isinstance(found, str):
        pairs = read_back(frame, found, values, place)
        if pairs is not None:
            wrong = {token for token, value in pairs if value.reveal() != values[token].reveal()}
            inserts = [insert for insert in inserts if tokens[insert] in wrong]
        # A block scalar ends with one line break, whether the template or the value brought it.
        inserts = [insert for insert in inserts if (frame, found) != (f"{tokens[insert]}\n", insert.text)]
        for insert in list(inserts):
            readings = (value for token, value in pairs or () if token == tokens[insert])
            if verb := find_edit(insert, frame, found, readings, real.written(spot.owner)):
                if not insert.is_raw:
                    raise spot.error(
                        f"the chart {verb} {insert.name}, so Keyturn cannot verify that it arrives intact; "
                        "to take the chart's result, add `| raw` to its placeholder"
                    )
                inserts = [other for other in inserts if other is not insert]
    elif found is ...:
        # Nothing there: a word can only have taken another branch of the template.
        inserts = [insert for insert in inserts if _SYNTAX.search(insert.text)]
    elif found is not None and not takes_only_text(probe.documents[spot.owner].body, spot.path):
        # A port is stored as text, and spliced in to become a number.
        inserts = [insert for insert in inserts if (frame, json.dumps(found)) != (tokens[insert], insert.text)]
    for insert in inserts:
        if not insert.is_typed and not _is_all_there(insert, found, real.written(spot.owner)):
            raise spot.error(f"the chart takes {insert.name} apart or replaces it, so it would not arrive intact")
    return inserts


def _is_all_there(insert: Insert, found: Any, written: str) -> bool:
    """Whether the chart passed the whole value on, however badly escaped."""
    first_line = insert.text.strip().partition("\n")[0].strip()
    if first_line in written:
        return True
    if not isinstance(found, str):
        return False
    rest = iter(unfolded(found) + unquote_to_bytes(unfolded(found)))
    return all(letter in rest for letter in re.sub(rb"[^A-Za-z0-9]", b"", insert.value.reveal()))


def check_altered(probe: Output, real: Output, tokens: Mapping[Insert, str]) -> Iterator[str]:
    """Where the chart cuts a value or changes its case, that must be all that happened. Yields a warning for each."""
    stems = stems_of(tokens)
    for spot in probe.differences(real):
        text = probe.texts.get(spot, b"")
        for insert in find_traces(text, stems):
            token = tokens[insert].encode()
            rest = text.replace(token, b"").lower()
            if kept := max((n for n in range(STEM, len(token) + 1) if token[:n].lower() in rest), default=0):
                wanted = insert.value.reveal()[:kept].decode(errors="ignore").casefold()
                if wanted not in real.texts.get(spot, b"").decode(errors="ignore").casefold():
                    raise _unescaped(spot, insert)
                yield _altered(spot, insert)
    yield from _check_cuts(probe, real, tokens)


def _check_cuts(probe: Output, real: Output, tokens: Mapping[Insert, str]) -> Iterator[str]:
    for spot, insert, is_intact in find_cuts(probe, real, tokens):
        if not is_intact:
            raise _unescaped(spot, insert)
        yield _altered(spot, insert)


def _unescaped(spot: Spot, insert: Insert) -> InputError:
    return spot.error(f"the chart alters {insert.name} here, and does not escape the result")


def check_words(helm: Helm, output: Output, held: Mapping[Insert, str]) -> Iterator[str]:
    """The same warnings for inert values. Helm runs again only if a field or a template shows signs of it."""
    words = [insert for insert in helm.values.inserts if insert.is_inert and insert.text and not insert.is_typed]
    everything = b"\0".join(output.texts.values()) if words else b""
    may_cut = bool(words) and helm.chart.has_in_templates(SHORT_CUT)
    tokens = tokens_for(insert for insert in words if may_cut or _has_altered(everything, insert.value.reveal()))
    if tokens and not isinstance(probe := helm.render({**held, **tokens}), Failure):
        for spot, text in probe.texts.items():
            for insert, token in tokens.items():
                if _has_altered(text, token.encode()) and _has_altered(
                    output.texts.get(spot, b""), insert.value.reveal()
                ):
                    yield _altered(spot, insert)
        yield from _check_cuts(probe, output, tokens)


def _has_altered(text: bytes, word: bytes) -> bool:
    return word[:STEM].lower() in text.replace(word, b"").lower()


def _altered(spot: Spot, insert: Insert) -> str:
    return f"{spot.owner.template}: " + spot.describe(f"the chart cuts {insert.name} short or changes its case")


def with_real_keys(probe: Output, tokens: Mapping[Insert, str]) -> tuple[Output, dict[Spot, Insert]]:
    """`probe` with values in place of the tokens that became keys, so that its fields line up, and those fields."""
    stems = stems_of(tokens)
    keyed: dict[Spot, Insert] = {}

    def rekeyed(node: Any, owner: Identity, path: FieldPath) -> Any:
        if isinstance(node, list):
            return [rekeyed(child, owner, (*path, index)) for index, child in enumerate(node)]
        if not isinstance(node, dict):
            return node
        mapping = {}
        for key, child in node.items():
            inserts = find_traces(key.encode(), stems)
            for insert in inserts:
                key = key.replace(tokens[insert], insert.text)
            keyed.update({Spot(owner, (*path, key)): insert for insert in inserts})
            mapping[key] = rekeyed(child, owner, (*path, key))
        return mapping

    if not find_traces(str({step for spot in probe.fields for step in spot.path}).encode(), stems):
        return probe, {}
    documents = {owner: replace(found, body=rekeyed(found.body, owner, ())) for owner, found in probe.documents.items()}
    return Output(documents), keyed


def check_keys(output: Output, keyed: Mapping[Spot, Insert]) -> None:
    present = {Spot(owner, path[:end]) for owner, path in output.fields if keyed for end in range(len(path) + 1)}
    for spot, insert in keyed.items():
        if spot not in present:
            parent = Spot(spot.owner, spot.path[:1] if len(spot.path) > 1 else ())
            raise parent.error(f"the chart makes a key of {insert.name}, which does not arrive intact")


def find_commented(text: str, stems: Mapping[bytes, Insert]) -> set[Insert]:
    """Whose tokens are in YAML comments, which no comparison of fields sees."""
    return find_traces(" ".join(_COMMENT.findall(text)).encode(), stems)


def check_functions(output: Output) -> None:
    """These of Helm's functions return their error as their result, and Helm exits 0."""
    for spot, text in output.texts.items():
        for trace, problem in _HELM_ERRORS.items():
            if trace in text:
                raise spot.error(f"{problem}, and Helm wrote its error message in place of the result")
