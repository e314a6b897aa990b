"""From a chart to finished objects."""

import hashlib
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate

from keyturn.errors import KeyturnError
from keyturn.kube.fields import field_name
from keyturn.kube.objects import FieldPath
from keyturn.manifests.document import Document
from keyturn.render.formats.place import place_of
from keyturn.render.inputs.helm import late, live
from keyturn.render.inputs.helm.chart import open_chart
from keyturn.render.inputs.helm.edits import check_decoded
from keyturn.render.inputs.helm.options import HelmOptions
from keyturn.render.inputs.helm.outputs import Identity, Output, Spot
from keyturn.render.inputs.helm.program import Failure, Helm
from keyturn.render.inputs.helm.settle import Settled, settle
from keyturn.render.inputs.helm.survival import by_token, check_functions, check_words, find_commented, find_places
from keyturn.render.inputs.helm.tokens import find_traces, stems_of
from keyturn.render.inputs.helm.values import Insert, read_values
from keyturn.render.placeholders.annotations import scope_of
from keyturn.render.resolve import Resolver
from keyturn.render.token_fields import fill
from keyturn.values import Value

_DISTINCT = 6


def render_chart(
    argument: str,
    options: HelmOptions,
    resolver: Resolver | None,
    warn: Callable[[str], None],
    *,
    avp: bool,
    for_delivery: bool,
) -> list[Document]:
    """Without a resolver, placeholders are left as the chart leaves them. The result must not be scanned again."""
    with open_chart(argument, options) as chart:
        helm = Helm(chart, read_values(chart, options), options)
        if resolver is None:
            return list(_unresolved(helm).documents.values())
        helm.values.resolve(resolver, chart.label, avp=avp)
        for insert in helm.values.inserts:
            if not insert.text:
                warn(f"{chart.label}: {insert.name} is empty, which many charts take for unset and replace")

        settled = settle(helm, lambda insert, probe: late.could_be_rescanned(insert, chart, probe), warn)
        check_functions(settled.output)
        check_decoded(settled.output, helm.values.inserts)
        for warning in check_words(helm, settled.output, settled.tokens):
            warn(warning)
        for warning in helm.warnings_for(settled.output):
            warn(warning)
        used = _uses(helm, settled)
        output = _finish(helm, settled, resolver, used)
        if for_delivery:
            output = live.for_delivery(helm, settled, output, used.keys(), warn)
        return list(output.documents.values())


def _unresolved(helm: Helm) -> Output:
    written = helm.values.written
    output = helm.template(written, validate="<path" not in str(written))
    if isinstance(output, Failure):
        raise helm.error_for(output)
    return output


def _finish(helm: Helm, settled: Settled, resolver: Resolver, used: Mapping[Spot, list[Insert]]) -> Output:
    output, tokens = settled.output, by_token(settled.tokens)
    ignored = _ignored(helm, output)
    own = Output({owner: document for owner, document in output.documents.items() if owner not in ignored})
    if late.has_placeholders(helm.chart, output):
        filled = late.resolve(helm.chart, own, tokens, resolver)
    else:
        filled = own.changed({spot: _filled(own, spot, tokens, resolver) for spot in find_places(own, settled.tokens)})
    stems = stems_of(settled.tokens)
    _check_no_token(filled, stems)

    origins: dict[Identity, dict[FieldPath, list[Value]]] = defaultdict(dict)
    for spot, inserts in used.items():
        origins[spot.owner][spot.path] = [insert.origin for insert in inserts]
    recorded = {
        owner: resolver.record(document, origins[owner]) if owner in origins else document
        for owner, document in filled.documents.items()
    }
    kept = {owner: _without_comments(document, stems) for owner, document in recorded.items()}
    return Output(output.documents | kept | ignored)


def _ignored(helm: Helm, output: Output) -> dict[Identity, Document]:
    """Objects that ask to keep their placeholders, such as a child Application, as they are without values."""
    owners = [owner for owner, document in output.documents.items() if scope_of(document.body).ignore]
    if not owners or not helm.values.inserts:
        return {}
    unresolved = helm.template(helm.values.written, validate=False)
    if isinstance(unresolved, Failure):
        raise helm.error_for(unresolved)
    for owner in owners:
        if owner not in unresolved.documents:
            raise Spot(owner, ("metadata", "annotations")).error(
                "it is to keep its placeholders, but is not rendered with them"
            )
    return {owner: unresolved.documents[owner] for owner in owners}


def _filled(output: Output, spot: Spot, tokens: Mapping[str, Value], resolver: Resolver) -> str:
    doubt = partial(resolver.doubt, f"{spot.owner.template}: {spot.owner.kind}, {field_name(spot.path)}")
    try:
        return fill(output.fields[spot], tokens, place_of(output.documents[spot.owner].body, spot.path), doubt)
    except KeyturnError as error:
        raise spot.error(error.message) from None


def _check_no_token(output: Output, stems: Mapping[bytes, Insert]) -> None:
    for spot, text in output.texts.items() if stems else ():
        for insert in find_traces(text, stems):
            raise spot.error(f"the chart cannot take {insert.name} as it is, and alters it here")


def _without_comments(document: Document, stems: Mapping[bytes, Insert]) -> Document:
    """A token is a hash of its value, so an object that has one in a comment is written afresh."""
    has_token = stems and document.source and find_commented(document.source.text, stems)
    return replace(document, source=None) if has_token else document


def _uses(helm: Helm, settled: Settled) -> dict[Spot, list[Insert]]:
    """Which fields each value went into. An inert one had no token, and is looked for as it is."""
    used = {spot: list(inserts) for spot, inserts in settled.places.items() if spot in settled.output.fields}
    texts = settled.output.texts | {
        spot: str(leaf).lower().encode() for spot, leaf in settled.output.fields.items() if isinstance(leaf, int)
    }
    spots, everything = list(texts), b"\0".join([b"", *texts.values(), b""])
    ends = list(accumulate(len(text) + 1 for text in texts.values()))
    for insert in helm.values.inserts:
        content = insert.value.reveal()
        traces = [hashlib.sha256(content).hexdigest().encode()]
        if insert.is_inert and content:
            # A short word occurs in any text by chance, so it counts only as a whole field.
            traces.append(content if len(content) >= _DISTINCT else b"\0" + content + b"\0")
        for trace in traces:
            index = -1
            while (index := everything.find(trace, index + 1)) >= 0:
                used.setdefault(spots[bisect(ends, index)], []).append(insert)
    return used
