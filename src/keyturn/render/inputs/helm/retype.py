"""Stores are loose about types: a port is kept as text, and a PIN as a number. The chart says which it needs."""

import re
from collections.abc import Mapping

from keyturn.render.formats.place import takes_only_text
from keyturn.render.formats.yaml_text import SAME
from keyturn.render.inputs.helm.outputs import Output, swapper
from keyturn.render.inputs.helm.program import Failure, Helm
from keyturn.render.inputs.helm.tokens import defused
from keyturn.render.inputs.helm.values import Insert

_SCHEMA = re.compile(r"at '/([^']*)': got (string|number|boolean), want ([a-z ]+)")
_EXACT = {"boolean": re.compile("true|false"), "integer|number": re.compile("0|-?[1-9][0-9]{0,14}")}
_WANTS_TEXT = re.compile(r"expected string; got (?:float64|bool)|value has type (?:float64|bool); should be string")


def retype(helm: Helm, outcome: Output | Failure, settled: set[Insert]) -> bool:
    """Change the types that `outcome` shows to be wrong, each at most once. The text of a value never changes."""
    inserts = [insert for insert in helm.values.inserts if insert.is_whole and insert not in settled]
    wrong = _against_schema(inserts, outcome.message) if isinstance(outcome, Failure) else []
    typed = [insert for insert in inserts if insert.is_typed]
    if typed and not wrong and (signs := _signs(outcome)):
        safe = {insert: defused(insert) for insert in helm.values.inserts if not insert.is_typed}
        # Spliced in, "123" would still be a number, so the trial uses a word.
        trials = helm.render_each(safe | {insert: "text"} for insert in typed)
        wrong = [insert for insert, trial in zip(typed, trials, strict=True) if signs - _signs(trial)]
    for insert in wrong:
        insert.is_typed = not insert.is_typed
    settled.update(wrong)
    return bool(wrong)


def with_quotes(helm: Helm, output: Output, held: Mapping[Insert, str]) -> Output:
    """`toYaml` quotes the string "0" and not its token, which would be filled as a number. So try one of digits."""
    scalars = dict.fromkeys(token for it, token in held.items() if not it.is_typed and re.fullmatch(SAME, it.text))
    digits = {token: str(7 * 10**14 + number) for number, token in enumerate(scalars)}
    if not digits or isinstance(trial := helm.render({it: digits.get(t, t) for it, t in held.items()}), Failure):
        return output
    restore = swapper({number.encode(): token.encode() for token, number in digits.items()})
    unquote = swapper({f"{mark}{token}{mark}".encode(): token.encode() for token in digits for mark in ('"', '\\"')})
    quoted = {
        spot: restore(leaf) for spot in output.differences(trial) if isinstance(leaf := trial.fields.get(spot), str)
    }
    return output.changed(
        {spot: text for spot, text in quoted.items() if unquote(text) == unquote(str(output.fields.get(spot)))}
    )


def _against_schema(inserts: list[Insert], message: str) -> list[Insert]:
    complaints = _SCHEMA.findall(message)
    return [
        insert
        for insert in inserts
        # A subchart's schema counts from its own values.
        if any(
            "".join(f"/{step}" for step in insert.path).endswith(f"/{pointer}") and _can_become(insert, got, wanted)
            for pointer, got, wanted in complaints
        )
    ]


def _can_become(insert: Insert, got: str, wanted: str) -> bool:
    if insert.is_typed:
        return got != "string" and "string" in wanted
    return got == "string" and any(
        re.search(kind, wanted) and form.fullmatch(insert.text) for kind, form in _EXACT.items()
    )


def _signs(outcome: Output | Failure) -> set[object]:
    """Where a number or boolean stands in place of text."""
    if isinstance(outcome, Failure):
        return {outcome.message} if _WANTS_TEXT.search(outcome.message) or "not a string" in outcome.message else set()
    numbers = (spot for spot, leaf in outcome.fields.items() if isinstance(leaf, int | float))
    # This is how printf writes a number that it took for a string.
    garbled = (spot for spot, text in outcome.texts.items() if b"%!s(" in text or b"%!q(" in text)
    return {*garbled, *(spot for spot in numbers if takes_only_text(outcome.documents[spot.owner].body, spot.path))}
