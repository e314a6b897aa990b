"""Reads the inputs and resolves their placeholders. These are the first steps of every command that takes INPUT."""

import gc
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from keyturn.errors import InputError, Location
from keyturn.manifests.document import Document
from keyturn.manifests.files import STDIN
from keyturn.manifests.stream import Skip
from keyturn.manifests.writer import write_documents
from keyturn.render.inputs.classify import Input, classify, is_commented_out, read_files
from keyturn.render.inputs.helm.options import HelmOptions
from keyturn.render.inputs.inventory import InventorySettings
from keyturn.render.prefilter import passes_through
from keyturn.render.resolve import Resolver
from keyturn.stores.registry import open_store
from keyturn.stores.store import Store, on_demand
from keyturn.values import Value


@dataclass(frozen=True, slots=True)
class RenderOptions:
    """Where values come from, how each kind of input is read, and what the result is wanted for."""

    secrets_file: Path | None = None
    inventory: InventorySettings = field(default_factory=InventorySettings)
    # Whether placeholders mean what they mean to argocd-vault-plugin, where that differs.
    avp: bool = False
    # This opens the store, in place of the one that `secrets_file`, keyturn.toml or the environment would pick.
    open_store: Callable[[], Store] | None = None
    helm: HelmOptions = field(default_factory=HelmOptions)
    # Whether a kustomization may inflate charts.
    enable_helm: bool = False
    # False leaves placeholders as they are, and needs no store.
    resolve: bool = True
    # Whether the objects are to be written beside a running release. If so, a chart's temporary hooks are left out, the
    # keys that differ in each render are marked, and no name may come from the store.
    for_delivery: bool = False
    # Whether only `Rendered.text` is wanted. If so, `documents` may lack objects that pass through unchanged.
    text_only: bool = False
    # This tells from a document's text that the caller has no use for it. `Rendered.documents` may lack such documents.
    skip: Skip = None
    # Files and folders of policies. The caller runs them on the result, as it knows whether there is a cluster.
    policies: tuple[Path, ...] = ()


@dataclass(frozen=True, slots=True)
class Rendered:
    """Objects with their placeholders resolved, and each List replaced by its items.

    To change an object before calling `text`, give its document a new body. The writer compares that with the body
    which was read, to tell which text can stay as it is.
    """

    documents: list[Document]
    warnings: list[str] = field(default_factory=list)
    # The values that the placeholders gave, which the caller must keep out of messages.
    values: Collection[Value] = ()

    def text(self) -> str:
        """Return the objects as one YAML stream, in which whatever did not change is as it was written."""
        with _no_collection():
            return write_documents(self.documents)


def render(inputs: Sequence[str], options: RenderOptions) -> Rendered:
    """Read the inputs and resolve them. Raises KeyturnError unless every placeholder was resolved."""
    given = classify(inputs, options.helm)
    password_file = options.inventory.vault_password_file
    cluster = options.helm.kubeconfig, options.helm.context
    opener = options.open_store or (lambda: open_store(options.secrets_file, password_file, *cluster))
    warnings: list[str] = []
    with _no_collection(), on_demand(opener) as store:
        resolver = (
            Resolver(store, avp=options.avp, for_delivery=options.for_delivery, warn=warnings.append)
            if options.resolve
            else None
        )
        documents: list[Document] = []
        # Files are resolved together, so that their paths are read at once. What a program built is final.
        for are_files, group in groupby(given, lambda entry: entry.kind == "files"):
            read = [document for entry in group for document in _read(entry, options, resolver, warnings.append)]
            documents += resolver.documents(read) if resolver and are_files else read
    return Rendered(documents, list(dict.fromkeys(warnings)), resolver.seen if resolver else ())


def _read(
    entry: Input, options: RenderOptions, resolver: Resolver | None, warn: Callable[[str], None]
) -> list[Document]:
    if entry.kind == "chart":
        from keyturn.render.inputs.helm.rendering import render_chart

        documents = render_chart(
            entry.name, options.helm, resolver, warn, avp=options.avp, for_delivery=options.for_delivery
        )
    elif entry.kind == "kustomization":
        from keyturn.render.inputs.kustomize import build

        documents = build(Path(entry.name), resolver, options.helm.program if options.enable_helm else None)
    else:
        skip = passes_through if options.text_only else options.skip
        documents = read_files(entry.name, options.inventory, options.secrets_file, skip)
    if not documents and not (options.avp and entry.kind == "files" and is_commented_out(entry.name)):
        # Most often a program earlier in the pipe failed, and an empty output could be taken for "delete everything".
        raise InputError("holds no Kubernetes objects", Location(STDIN if entry.name == "-" else entry.name))
    return documents


@contextmanager
def _no_collection() -> Iterator[None]:
    """Pause the garbage collector. Parsed data has no cycles, so it would only walk the data again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            # Thawed objects join the oldest generation, which spares them the next two collections as well.
            gc.freeze()
            gc.unfreeze()
            gc.enable()
