"""The sidecar plugin's reading of an Application's folder, which is the working folder."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from keyturn.argocd.application import has_helm_settings, helm_options
from keyturn.errors import InputError
from keyturn.render.inputs.classify import classify
from keyturn.render.pipeline import Rendered, RenderOptions, render

# The files that make a folder each kind of source. Naming one settles a folder that is both.
_MARKS = {"helm": ("Chart.yaml",), "kustomize": ("kustomization.yaml", "kustomization.yml", "Kustomization")}


def render_application(
    options: RenderOptions, source: str | None, environment: Mapping[str, str], warn: Callable[[str], None]
) -> Rendered:
    """`source` is `helm`, `kustomize`, or None to go by the folder's files."""
    name = next((mark for mark in _MARKS[source] if Path(mark).is_file()), None) if source else "."
    if name is None:
        raise InputError(f"this plugin is for {source}, and the Application's path has no {_MARKS[str(source)][0]}")
    if classify([name], options.helm)[0].kind == "chart":
        options = replace(options, helm=helm_options(environment))
    elif has_helm_settings(environment):
        warn("the Application has settings for Helm, and its path is not a chart")
    return render([name], options)
