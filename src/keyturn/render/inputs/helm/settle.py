"""Find a render in which every value is either intact or a token that can be filled.

Neither order is right alone. Values put in after rendering miss hashes and schemas; values put in before are damaged
by `tpl`, bare splices and `urlquery`. So the real values go in, a second render with tokens shows where each should
be, and only those that did not survive are held back as tokens.
"""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from keyturn.errors import InputError, Location
from keyturn.render.inputs.helm.outputs import Output, Spot
from keyturn.render.inputs.helm.program import Failure, Helm
from keyturn.render.inputs.helm.repair import repair
from keyturn.render.inputs.helm.retype import retype, with_quotes
from keyturn.render.inputs.helm.survival import (
    check_altered,
    check_keys,
    find_commented,
    find_damage,
    find_places,
    with_real_keys,
)
from keyturn.render.inputs.helm.tokens import defused, stems_of, tokens_for
from keyturn.render.inputs.helm.values import Insert

# What charts decode themselves, so that no token can stand in: base64, and PEM.
_ENCODED = re.compile(r"[A-Za-z0-9+/=\n]+|(?:-----BEGIN [A-Z ]+-----[A-Za-z0-9+/=\s]+-----END [A-Z ]+-----\s*)+")


class Settled(NamedTuple):
    output: Output
    # To be filled in.
    tokens: dict[Insert, str]
    # Where the values that are not inert landed.
    places: dict[Spot, list[Insert]]


def settle(helm: Helm, must_hold: Callable[[Insert, Output], bool], warn: Callable[[str], None]) -> Settled:
    """`must_hold` picks the values that are to stay tokens even if they survive."""
    retyped: set[Insert] = set()
    while True:
        tokens = tokens_for(insert for insert in helm.values.inserts if not insert.is_inert)
        # Until it is known that `tpl` does not reach a value, Helm is given nothing that it could execute.
        safe = {insert: defused(insert) for insert in tokens if "{{" in insert.text or insert.is_binary}
        real, *probes = helm.render_each([safe, tokens] if tokens else [safe], validate_first=True)
        if not retype(helm, real, retyped):
            break
    # Tokens slip past schemas, `required` and `fail`, so only a syntax error may be worked around.
    if isinstance(real, Failure) and not safe and not (real.is_syntax and tokens):
        raise helm.error_for(real)
    if isinstance(real, Output) and not tokens:
        return Settled(real, {}, {})
    probe = probes[0]
    if isinstance(probe, Failure):
        tokens, probe = _without_decoded(helm, tokens, safe, real)

    kept_out = _kept_out(helm, tokens, safe)
    if kept_out != safe.keys():
        real = helm.render({insert: safe[insert] for insert in kept_out}, validate=True)
    if isinstance(real, Failure) and not real.is_syntax:
        raise helm.error_for(real)

    held = kept_out | {insert for insert in tokens if must_hold(insert, probe)}
    # A line break would end the comment, and what follows would be read as YAML.
    commented = find_commented("".join(map(probe.written, probe.documents)), stems_of(tokens))
    held |= {insert for insert in commented if len(f"{insert.text}.".splitlines()) > 1}
    frame, keyed = with_real_keys(probe, tokens)
    places = find_places(frame, tokens)
    damaged = {spot for spot, inserts in places.items() if held.intersection(inserts)}
    usable = real if isinstance(real, Output) and not kept_out else None
    if usable:
        damage = find_damage(frame, usable, tokens, set())
        damaged |= damage.keys()
        held.update(*damage.values())

    output = usable
    if held or not output:
        output, grown = _hold_back(helm, tokens, held, frame, probe, real)
        check_keys(output, keyed)
        # If more had to be held than the real render showed, that render cannot be relied on.
        is_same = {tokens[insert] for insert in grown} == {tokens[insert] for insert in held}
        output, held = repair(helm, output, _only(tokens, grown), usable if is_same else None, damaged), grown
    check_keys(output, keyed)
    for warning in check_altered(frame, output, tokens):
        warn(warning)
    return Settled(with_quotes(helm, output, _only(tokens, held)), _only(tokens, held), places)


def _hold_back(
    helm: Helm, tokens: Mapping[Insert, str], held: set[Insert], frame: Output, probe: Output, real: Output | Failure
) -> tuple[Output, set[Insert]]:
    """Add to `held` until all other values survive. To hold back more would tie checksums to tokens for nothing."""
    while True:
        # Equal values share a token, so they share their fate.
        shared = {tokens[insert] for insert in held}
        held = {insert for insert, token in tokens.items() if token in shared}
        outcome = probe if held == tokens.keys() else helm.render(_only(tokens, held)) if held else real
        if isinstance(outcome, Failure):
            more = _breaking(helm, tokens, [insert for insert in tokens if insert not in held])
            if not more:
                raise helm.error_for(outcome)
            held |= more
        elif damage := find_damage(frame, outcome, tokens, held):
            held.update(*damage.values())
        else:
            return outcome, held


def _only(tokens: Mapping[Insert, str], inserts: set[Insert]) -> dict[Insert, str]:
    return {insert: token for insert, token in tokens.items() if insert in inserts}


def _kept_out(helm: Helm, tokens: Mapping[Insert, str], safe: Mapping[Insert, str]) -> set[Insert]:
    """The values that Helm must never see: bytes that are not text, and templates that `tpl` would run."""
    braced = [insert for insert in tokens if insert in safe and not insert.is_binary]
    # An unclosed action fails the render if, and only if, it is parsed as a template.
    trials = helm.render_each({**tokens, insert: tokens[insert] + "{{"} for insert in braced)
    spared = [i for i, trial in zip(braced, trials, strict=True) if isinstance(trial, Output) or trial.is_syntax]
    return (safe.keys() & tokens.keys()) - set(spared)


def _breaking(helm: Helm, tokens: Mapping[Insert, str], candidates: list[Insert]) -> set[Insert]:
    """Those that fail the render by themselves, found by halving. The candidates together are known to fail it."""
    if len(candidates) <= 1:
        return set(candidates)
    halves = [candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]]
    trials = helm.render_each(_only(tokens, tokens.keys() - half) for half in halves)
    failing = [half for half, trial in zip(halves, trials, strict=True) if isinstance(trial, Failure)]
    return {insert for half in failing for insert in _breaking(helm, tokens, half)} or set(candidates)


def _without_decoded(
    helm: Helm, tokens: Mapping[Insert, str], safe: Mapping[Insert, str], real: Output | Failure
) -> tuple[dict[Insert, str], Output]:
    """The token render failed. Leave real those values that the chart decodes, or refuse."""
    if isinstance(real, Failure) and not real.is_syntax:
        raise helm.error_for(real)
    trials = helm.render_each({**safe, insert: token} for insert, token in tokens.items())
    needed = {
        insert
        for insert, trial in zip(tokens, trials, strict=True)
        if isinstance(trial, Failure) and (isinstance(real, Output) or not trial.is_syntax)
    }
    trusted = {insert for insert in needed if insert.is_typed or insert.is_raw or _ENCODED.fullmatch(insert.text)}
    unproven = needed - (trusted - safe.keys())
    rest = _only(tokens, tokens.keys() - needed)
    if not unproven and isinstance(probe := helm.render(rest), Output):
        return rest, probe
    if isinstance(real, Failure):
        raise helm.error_for(real)
    names = " and ".join(sorted(insert.name for insert in unproven or tokens))
    raise InputError(
        f"the chart parses or tests {names} and takes no stand-in, so Keyturn cannot verify that it arrives intact; "
        "to pass it unverified, add `| raw` to its placeholder",
        Location(helm.chart.label),
    )
