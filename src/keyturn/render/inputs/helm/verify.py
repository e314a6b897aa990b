"""Checking that each value reaches its consumer unchanged.

The checks compare a render with the real values against the probe, a render with tokens. Where the probe has a token,
the real field must decode to that token's value.
"""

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
from keyturn.render.inputs.helm.output import FieldRef, HelmObjectId, HelmOutput, with_base64_decoded
from keyturn.render.inputs.helm.program import Helm, RenderFailure
from keyturn.render.inputs.helm.tokens import MIN_LENGTH, PREFIX_LENGTH, find_token_prefixes, token_prefixes, tokens_for
from keyturn.render.inputs.helm.values import StoredValue
from keyturn.render.token_fields import find_tokens, read_back
from keyturn.values import Value

# A value with none of these can be given another type by YAML, but cannot move or add a field.
_YAML_SYNTAX = re.compile(r"[^-\w.+/=]")
_COMMENT = re.compile(r"(?<!\S)#.*")
_HELM_ERRORS = {
    b"failed to encrypt string with bcrypt": "htpasswd failed, as bcrypt takes at most 72 bytes",
    b"invalid username: ": "htpasswd failed, as a user name cannot hold a colon",
    b"illegal base64 data at input byte": "b64dec failed, as its input is not base64",
}


def values_by_token(tokens: Mapping[StoredValue, str]) -> dict[str, Value]:
    """Return the value that each token stands for."""
    return {token: stored.value for stored, token in tokens.items()}


def find_token_fields(output: HelmOutput, tokens: Mapping[StoredValue, str]) -> dict[FieldRef, list[StoredValue]]:
    """Return the fields that hold whole tokens, each with the stored values that those stand for."""
    holders: dict[str, list[StoredValue]] = {}
    for stored, token in tokens.items():
        holders.setdefault(token, []).append(stored)
    places = find_tokens_by_field(output, values_by_token(tokens))
    return {
        ref: [stored for token in dict.fromkeys(found) for stored in holders[token]] for ref, found in places.items()
    }


def find_tokens_by_field(output: HelmOutput, values: Mapping[str, Value]) -> dict[FieldRef, list[str]]:
    """Return the fields that hold whole tokens, each with its tokens. `values` maps tokens to values."""
    places = {}
    for ref, leaf in output.fields.items() if values else ():
        could_hold = isinstance(leaf, str) and len(leaf) >= MIN_LENGTH
        if could_hold and (
            found := find_tokens(leaf, values, place_of(output.documents[ref.object_id].body, ref.path))
        ):
            places[ref] = found
    return places


def find_damage(
    probe: HelmOutput, real: HelmOutput, tokens: Mapping[StoredValue, str], held: set[StoredValue]
) -> dict[FieldRef, list[StoredValue]]:
    """Return the fields of `real` in which a value does not decode to itself, each with those values.

    The values in `held` are tokens in both renders. Raises InputError where the chart seems to change a value on
    purpose, which a repair would undo.
    """
    values = values_by_token(tokens) | {tokens[stored]: Value(tokens[stored].encode()) for stored in held}
    damage = {}
    for ref, stored_values in find_token_fields(probe, tokens).items():
        not_held = [stored for stored in stored_values if stored not in held]
        if not_held and (damaged := _damaged_in_field(ref, probe, real, not_held, tokens, values)):
            damage[ref] = damaged
    return damage


def _damaged_in_field(
    ref: FieldRef,
    probe: HelmOutput,
    real: HelmOutput,
    stored_values: list[StoredValue],
    tokens: Mapping[StoredValue, str],
    values: Mapping[str, Value],
) -> list[StoredValue]:
    """Return those of the stored values that did not arrive intact in one field."""
    token_field, found = probe.fields[ref], real.fields.get(ref, ...)
    place = place_of(probe.documents[ref.object_id].body, ref.path)
    if isinstance(found, str):
        pairs = read_back(token_field, found, values, place)
        if pairs is not None:
            wrong = {token for token, value in pairs if value.reveal() != values[token].reveal()}
            stored_values = [stored for stored in stored_values if tokens[stored] in wrong]
        # A block scalar ends with one line break, whether the template or the value brought it.
        stored_values = [
            stored for stored in stored_values if (token_field, found) != (f"{tokens[stored]}\n", stored.text)
        ]
        for stored in list(stored_values):
            decoded_values = (value for token, value in pairs or () if token == tokens[stored])
            if verb := find_edit(stored, token_field, found, decoded_values, real.printed_text(ref.object_id)):
                if not stored.is_raw:
                    raise ref.error(
                        f"the chart {verb} {stored.name}, so Keyturn cannot verify that it arrives intact; "
                        "to take the chart's result, add `| raw` to its placeholder"
                    )
                stored_values = [other for other in stored_values if other is not stored]
    elif found is ...:
        # The real render lacks the field. Unless a value broke the YAML, the template only took another branch.
        stored_values = [stored for stored in stored_values if _YAML_SYNTAX.search(stored.text)]
    elif found is not None and not takes_only_text(probe.documents[ref.object_id].body, ref.path):
        # A port is stored as text, and spliced in to become a number.
        stored_values = [
            stored for stored in stored_values if (token_field, json.dumps(found)) != (tokens[stored], stored.text)
        ]
    for stored in stored_values:
        if not stored.is_typed and not _is_all_there(stored, found, real.printed_text(ref.object_id)):
            raise ref.error(f"the chart takes {stored.name} apart or replaces it, so it would not arrive intact")
    return stored_values


def _is_all_there(stored: StoredValue, found: Any, written: str) -> bool:
    """Whether the chart passed the whole value on, however badly it escaped it."""
    first_line = stored.text.strip().partition("\n")[0].strip()
    if first_line in written:
        return True
    if not isinstance(found, str):
        return False
    rest = iter(with_base64_decoded(found) + unquote_to_bytes(with_base64_decoded(found)))
    return all(letter in rest for letter in re.sub(rb"[^A-Za-z0-9]", b"", stored.value.reveal()))


def check_altered(probe: HelmOutput, real: HelmOutput, tokens: Mapping[StoredValue, str]) -> Iterator[str]:
    """Yield a warning for each field in which the chart cuts a value or changes its case.

    Raises InputError if the consumer would not decode what is left of the value.
    """
    prefixes = token_prefixes(tokens)
    for ref in probe.differences(real):
        text = probe.texts.get(ref, b"")
        for stored in find_token_prefixes(text, prefixes):
            token = tokens[stored].encode()
            rest = text.replace(token, b"").lower()
            if kept := max((n for n in range(PREFIX_LENGTH, len(token) + 1) if token[:n].lower() in rest), default=0):
                wanted = stored.value.reveal()[:kept].decode(errors="ignore").casefold()
                if wanted not in real.texts.get(ref, b"").decode(errors="ignore").casefold():
                    raise _unescaped(ref, stored)
                yield _altered(ref, stored)
    yield from _check_cuts(probe, real, tokens)


def _check_cuts(probe: HelmOutput, real: HelmOutput, tokens: Mapping[StoredValue, str]) -> Iterator[str]:
    for ref, stored, is_intact in find_cuts(probe, real, tokens):
        if not is_intact:
            raise _unescaped(ref, stored)
        yield _altered(ref, stored)


def _unescaped(ref: FieldRef, stored: StoredValue) -> InputError:
    return ref.error(f"the chart alters {stored.name} here, and does not escape the result")


def check_plain_values(helm: Helm, output: HelmOutput, held: Mapping[StoredValue, str]) -> Iterator[str]:
    """Yield the warnings of `check_altered` for plain values, which had no token in the probe.

    Helm runs again only if a field or a template suggests that one of them was altered.
    """
    words = [stored for stored in helm.values.stored_values if stored.is_plain and stored.text and not stored.is_typed]
    everything = b"\0".join(output.texts.values()) if words else b""
    may_cut = bool(words) and helm.chart.has_in_templates(SHORT_CUT)
    tokens = tokens_for(stored for stored in words if may_cut or _has_altered(everything, stored.value.reveal()))
    if tokens and not isinstance(probe := helm.render({**held, **tokens}), RenderFailure):
        for ref, text in probe.texts.items():
            for stored, token in tokens.items():
                if _has_altered(text, token.encode()) and _has_altered(
                    output.texts.get(ref, b""), stored.value.reveal()
                ):
                    yield _altered(ref, stored)
        yield from _check_cuts(probe, output, tokens)


def _has_altered(text: bytes, word: bytes) -> bool:
    """Whether the text has the start of the word somewhere other than in an exact copy of it."""
    return word[:PREFIX_LENGTH].lower() in text.replace(word, b"").lower()


def _altered(ref: FieldRef, stored: StoredValue) -> str:
    return f"{ref.object_id.template}: " + ref.describe(f"the chart cuts {stored.name} short or changes its case")


def with_real_keys(
    probe: HelmOutput, tokens: Mapping[StoredValue, str]
) -> tuple[HelmOutput, dict[FieldRef, StoredValue]]:
    """Return the probe with values in place of the tokens in its keys, and the fields that have such keys.

    The probe's fields then have the same paths as those of a real render.
    """
    prefixes = token_prefixes(tokens)
    keyed: dict[FieldRef, StoredValue] = {}

    def rekeyed(node: Any, object_id: HelmObjectId, path: FieldPath) -> Any:
        if isinstance(node, list):
            return [rekeyed(child, object_id, (*path, index)) for index, child in enumerate(node)]
        if not isinstance(node, dict):
            return node
        mapping = {}
        for key, child in node.items():
            stored_values = find_token_prefixes(key.encode(), prefixes)
            for stored in stored_values:
                key = key.replace(tokens[stored], stored.text)
            keyed.update({FieldRef(object_id, (*path, key)): stored for stored in stored_values})
            mapping[key] = rekeyed(child, object_id, (*path, key))
        return mapping

    if not find_token_prefixes(str({step for ref in probe.fields for step in ref.path}).encode(), prefixes):
        return probe, {}
    documents = {
        object_id: replace(found, body=rekeyed(found.body, object_id, ()))
        for object_id, found in probe.documents.items()
    }
    return HelmOutput(documents), keyed


def check_keys(output: HelmOutput, keyed: Mapping[FieldRef, StoredValue]) -> None:
    """Raise InputError unless the output has each of the fields whose key is a stored value."""
    present = {
        FieldRef(object_id, path[:end]) for object_id, path in output.fields if keyed for end in range(len(path) + 1)
    }
    for ref, stored in keyed.items():
        if ref not in present:
            parent = FieldRef(ref.object_id, ref.path[:1] if len(ref.path) > 1 else ())
            raise parent.error(f"the chart makes a key of {stored.name}, which does not arrive intact")


def find_commented(text: str, prefixes: Mapping[bytes, StoredValue]) -> set[StoredValue]:
    """Return the stored values whose tokens are in YAML comments, which no comparison of fields sees."""
    return find_token_prefixes(" ".join(_COMMENT.findall(text)).encode(), prefixes)


def check_function_errors(output: HelmOutput) -> None:
    """Raise InputError if a field holds the error of a function that returns its error as its result.

    Helm exits 0 when this happens.
    """
    for ref, text in output.texts.items():
        for error_text, problem in _HELM_ERRORS.items():
            if error_text in text:
                raise ref.error(f"{problem}, and Helm wrote its error message in place of the result")
