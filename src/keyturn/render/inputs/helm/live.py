"""What of a chart's output may be written to a cluster where the release is running."""

from collections.abc import Callable, Collection
from dataclasses import replace

from keyturn.errors import InputError
from keyturn.kube.data import DATA_FIELDS
from keyturn.kube.metadata import annotations
from keyturn.manifests.document import Document
from keyturn.render import cautions
from keyturn.render.inputs.helm.outputs import Output, Spot
from keyturn.render.inputs.helm.program import Failure, Helm
from keyturn.render.inputs.helm.settle import Settled
from keyturn.render.inputs.helm.tokens import STEM, blind_tokens
from keyturn.render.inputs.helm.varying import find_varying

_LASTING_HOOKS = {"pre-install", "post-install", "pre-upgrade", "post-upgrade"}


def for_delivery(
    helm: Helm, settled: Settled, output: Output, used: Collection[Spot], warn: Callable[[str], None]
) -> Output:
    """Leave out hooks that are not part of the running release, and mark the keys that differ at each render.

    `helm upgrade` keeps a random key by looking it up in the cluster. A new one would lock the application out.
    """
    documents = {owner: document for owner, document in output.documents.items() if _lasts(document)}
    lasting = Output(dict(documents))
    _refuse_stored_names(helm, settled, lasting)
    if not any(owner.kind in DATA_FIELDS for owner in documents):
        return lasting
    for (owner, path), varying in find_varying(helm, settled, lasting, used).items():
        documents[owner] = replace(documents[owner], varying={**documents[owner].varying, str(path[-1]): varying})
    for owner, document in documents.items():
        if keys := [key for key, varying in document.varying.items() if varying.cause == "random"]:
            name = f"{owner.kind}/{output.fields.get(Spot(owner, ('metadata', 'name')))}"
            warn(f"{name}: written only if missing, since the chart makes them up at each render: {', '.join(keys)}")
    return Output(documents)


def _refuse_stored_names(helm: Helm, settled: Settled, output: Output) -> None:
    """A stored word may be in a name by chance, so a render without it has to show that the name depends on it."""
    names = _names(output)
    text = str(list(names.values())).lower()
    suspects = [insert for insert in helm.values.inserts if insert.text and insert.text[:STEM].lower() in text]
    tokens = blind_tokens(suspects)
    if not suspects or isinstance(other := helm.render(settled.tokens | tokens), Failure):
        return
    for spot, name in _names(other).items():
        for insert, token in tokens.items():
            if spot in names and token[:STEM].lower() in name.lower():
                where = helm.values.locate(insert.path)
                raise InputError(f"{insert.name} goes into a name in {spot.owner.template}: {cautions.IN_PLANS}", where)


def _names(output: Output) -> dict[Spot, str]:
    """What a plan prints of each object, by the field that holds it."""
    return {
        Spot(owner, path): " ".join(leaf) if isinstance(leaf, dict) else str(leaf)
        for owner, document in output.documents.items()
        for path, leaf in cautions.shown_in_plans(document.body)
    }


def _lasts(document: Document) -> bool:
    notes = annotations(document.body)
    hooks = {hook.strip().lower() for hook in (notes.get("helm.sh/hook") or "").split(",")} - {""}
    is_deleted = "hook-succeeded" in (notes.get("helm.sh/hook-delete-policy") or "")
    return not hooks or (bool(hooks & _LASTING_HOOKS) and not is_deleted)
