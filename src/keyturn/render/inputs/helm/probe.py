"""Finding a render in which every value is either intact, or a token that can be filled in afterwards.

Values that are put in after rendering miss the chart's hashes and its schema. Values that are put in before are damaged
by `tpl`, `urlquery` and unquoted splices. So the real values go in, and a second render with tokens, the probe, shows
where each should be. Only the values that did not arrive intact are held back as tokens.
"""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from keyturn.errors import InputError, Location
from keyturn.render.inputs.helm.coercion import coerce_types, restore_quotes
from keyturn.render.inputs.helm.output import FieldRef, HelmOutput
from keyturn.render.inputs.helm.program import Helm, RenderFailure
from keyturn.render.inputs.helm.repair import repair
from keyturn.render.inputs.helm.tokens import token_prefixes, tokens_for, without_actions
from keyturn.render.inputs.helm.values import StoredValue
from keyturn.render.inputs.helm.verify import (
    check_altered,
    check_keys,
    find_commented,
    find_damage,
    find_token_fields,
    with_real_keys,
)

# Charts decode base64 and PEM themselves, so no token can stand in for these.
_ENCODED = re.compile(r"[A-Za-z0-9+/=\n]+|(?:-----BEGIN [A-Z ]+-----[A-Za-z0-9+/=\s]+-----END [A-Z ]+-----\s*)+")


class ChartProbe(NamedTuple):
    """A render that is right once its tokens are filled in."""

    output: HelmOutput
    # The values that were held back, each with the token that stands for it in the output.
    tokens: dict[StoredValue, str]
    # The fields that hold each value, held back or not. Plain values are not listed, as they had no token.
    places: dict[FieldRef, list[StoredValue]]


def probe_chart(
    helm: Helm, must_hold: Callable[[StoredValue, HelmOutput], bool], warn: Callable[[str], None]
) -> ChartProbe:
    """Render until every value is intact or held back as a token. Raises InputError if no render achieves this.

    `must_hold` is given a stored value and the probe, and says whether to hold the value back even if it is intact.
    """
    coerced: set[StoredValue] = set()
    while True:
        tokens = tokens_for(stored for stored in helm.values.stored_values if not stored.is_plain)
        # Until it is known that `tpl` does not reach a value, Helm is given nothing that it could execute.
        harmless = {stored: without_actions(stored) for stored in tokens if "{{" in stored.text or stored.is_binary}
        real, *probes = helm.render_each([harmless, tokens] if tokens else [harmless], validate_first=True)
        if not coerce_types(helm, real, coerced):
            break
    # A token could pass a schema, `required` or `fail` that the value does not, so only broken YAML is worked around.
    if isinstance(real, RenderFailure) and not harmless:
        may_be_repaired = real.is_syntax and tokens
        if not may_be_repaired:
            raise helm.error_for(real)
    if isinstance(real, HelmOutput) and not tokens:
        return ChartProbe(real, {}, {})
    probe = probes[0]
    if isinstance(probe, RenderFailure):
        tokens, probe = _probe_without_decoded(helm, tokens, harmless, real)

    unsafe = _unsafe_for_helm(helm, tokens, harmless)
    if unsafe != harmless.keys():
        real = helm.render({stored: harmless[stored] for stored in unsafe}, validate=True)
    if isinstance(real, RenderFailure) and not real.is_syntax:
        raise helm.error_for(real)

    held = unsafe | {stored for stored in tokens if must_hold(stored, probe)}
    # A line break would end the comment, and what follows would be read as YAML.
    commented = find_commented("".join(map(probe.printed_text, probe.documents)), token_prefixes(tokens))
    held |= {stored for stored in commented if len(f"{stored.text}.".splitlines()) > 1}
    reference, keyed = with_real_keys(probe, tokens)
    places = find_token_fields(reference, tokens)
    damaged = {ref for ref, stored_values in places.items() if held.intersection(stored_values)}
    usable = real if isinstance(real, HelmOutput) and not unsafe else None
    if usable:
        damage = find_damage(reference, usable, tokens, set())
        damaged |= damage.keys()
        held.update(*damage.values())

    output = usable
    if held or not output:
        output, all_held = _hold_back(helm, tokens, held, reference, probe, real)
        check_keys(output, keyed)
        # If more had to be held than the real render showed, that render cannot be relied on.
        is_same = {tokens[stored] for stored in all_held} == {tokens[stored] for stored in held}
        output, held = repair(helm, output, _only(tokens, all_held), usable if is_same else None, damaged), all_held
    check_keys(output, keyed)
    for warning in check_altered(reference, output, tokens):
        warn(warning)
    return ChartProbe(restore_quotes(helm, output, _only(tokens, held)), _only(tokens, held), places)


def _hold_back(
    helm: Helm,
    tokens: Mapping[StoredValue, str],
    held: set[StoredValue],
    reference: HelmOutput,
    probe: HelmOutput,
    real: HelmOutput | RenderFailure,
) -> tuple[HelmOutput, set[StoredValue]]:
    """Hold back more values until all the others arrive intact. Return that render, and the values held back.

    No more are held back than necessary, because a checksum over a token is not the one that Helm would compute.
    """
    while True:
        # Equal values share a token, so they are held back together.
        shared = {tokens[stored] for stored in held}
        held = {stored for stored, token in tokens.items() if token in shared}
        outcome = probe if held == tokens.keys() else helm.render(_only(tokens, held)) if held else real
        if isinstance(outcome, RenderFailure):
            more = _values_that_fail(helm, tokens, [stored for stored in tokens if stored not in held])
            if not more:
                raise helm.error_for(outcome)
            held |= more
        elif damage := find_damage(reference, outcome, tokens, held):
            held.update(*damage.values())
        else:
            return outcome, held


def _only(tokens: Mapping[StoredValue, str], stored_values: set[StoredValue]) -> dict[StoredValue, str]:
    return {stored: token for stored, token in tokens.items() if stored in stored_values}


def _unsafe_for_helm(
    helm: Helm, tokens: Mapping[StoredValue, str], harmless: Mapping[StoredValue, str]
) -> set[StoredValue]:
    """Return the values that Helm must never see: bytes that are not text, and templates that `tpl` would run."""
    braced = [stored for stored in tokens if stored in harmless and not stored.is_binary]
    # An unclosed action fails the render if, and only if, it is parsed as a template.
    trials = helm.render_each({**tokens, stored: tokens[stored] + "{{"} for stored in braced)
    not_executed = [
        stored for stored, trial in zip(braced, trials, strict=True) if isinstance(trial, HelmOutput) or trial.is_syntax
    ]
    return (harmless.keys() & tokens.keys()) - set(not_executed)


def _values_that_fail(helm: Helm, tokens: Mapping[StoredValue, str], candidates: list[StoredValue]) -> set[StoredValue]:
    """Bisect the candidates, which fail the render together, and return those that fail it by themselves."""
    if len(candidates) <= 1:
        return set(candidates)
    halves = [candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]]
    trials = helm.render_each(_only(tokens, tokens.keys() - half) for half in halves)
    failing = [half for half, trial in zip(halves, trials, strict=True) if isinstance(trial, RenderFailure)]
    return {stored for half in failing for stored in _values_that_fail(helm, tokens, half)} or set(candidates)


def _probe_without_decoded(
    helm: Helm, tokens: Mapping[StoredValue, str], harmless: Mapping[StoredValue, str], real: HelmOutput | RenderFailure
) -> tuple[dict[StoredValue, str], HelmOutput]:
    """Probe again after the render with all tokens failed, leaving real the values that the chart decodes.

    Returns the remaining tokens and their render. Raises InputError if another value takes no token.
    """
    if isinstance(real, RenderFailure) and not real.is_syntax:
        raise helm.error_for(real)
    trials = helm.render_each({**harmless, stored: token} for stored, token in tokens.items())
    needed = {
        stored
        for stored, trial in zip(tokens, trials, strict=True)
        if isinstance(trial, RenderFailure) and (isinstance(real, HelmOutput) or not trial.is_syntax)
    }
    trusted = {stored for stored in needed if stored.is_typed or stored.is_raw or _ENCODED.fullmatch(stored.text)}
    unproven = needed - (trusted - harmless.keys())
    rest = _only(tokens, tokens.keys() - needed)
    if not unproven and isinstance(probe := helm.render(rest), HelmOutput):
        return rest, probe
    if isinstance(real, RenderFailure):
        raise helm.error_for(real)
    names = " and ".join(sorted(stored.name for stored in unproven or tokens))
    raise InputError(
        f"the chart parses or tests {names} and takes no stand-in, so Keyturn cannot verify that it arrives intact; "
        "to pass it unverified, add `| raw` to its placeholder",
        Location(helm.chart.label),
    )
