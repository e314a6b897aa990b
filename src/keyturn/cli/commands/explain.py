"""`keyturn explain`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from keyturn.cli.exits import CLEAN
from keyturn.cli.flags.cluster import Target, cluster_flags
from keyturn.cli.flags.common import output, verbose
from keyturn.cli.flags.delivery import VERDICTS, delivery_flags
from keyturn.cli.flags.inputs import read, reading_flags
from keyturn.errors import InputError
from keyturn.manifests.document import Document
from keyturn.render.pipeline import RenderOptions
from keyturn.report.terminal import echo, echo_json

if TYPE_CHECKING:
    from keyturn.explain.scene import Scene
    from keyturn.kube.refs import Ref
    from keyturn.plan import Options

_MAPS = ("mermaid", "html")


@click.command()
@click.argument("name", metavar="KIND/NAME")
@click.argument("inputs", nargs=-1, metavar="[INPUT...]", type=click.Path())
@click.option("--reveal", is_flag=True, help="Show secret values, reading the store for an input's placeholders.")
@output("json", *_MAPS)
@delivery_flags(*VERDICTS)
@reading_flags
@cluster_flags
@verbose
def explain(
    name: str,
    inputs: tuple[str, ...],
    reveal: bool,
    output: str,
    options: "Options",
    reading: RenderOptions,
    target: Target,
) -> int:
    """Show who reads a Secret or ConfigMap, or what a workload's containers get.

    For a Secret or ConfigMap: each key, its readers, what a change needs and where the value can leak. For a workload
    or Pod: its variables and files, and where each comes from. With no INPUT it reads the cluster.

    \b
    Examples:
      keyturn explain secret/db manifests/
      keyturn explain deployment/api --reveal
      keyturn explain secret/db -o html > db.html
    """
    from keyturn.explain.subject import parse

    subject = parse(name)
    if reveal and output in _MAPS:
        raise InputError(f"-o {output} never holds values; leave out --reveal")
    if inputs and options.probe:
        raise InputError("--probe reads inside running containers; leave out INPUT to ask the cluster")
    if not inputs and (reading.secrets_file or reading.policies or reading.helm.values or reading.helm.sets):
        raise InputError("--secrets, --policy, --values and --set are for an INPUT, and none is given")
    if inputs:
        reading = replace(reading, resolve=reveal or bool(reading.secrets_file or reading.policies))
        scene = _from_input(subject, inputs, reading, target, options)
    else:
        from keyturn.explain.live import from_cluster

        with target.connect() as session:
            scene = session.run(from_cluster(session.client, subject._replace(namespace=session.namespace), options))
    if output in _MAPS:
        _print_map(scene, output)
    else:
        _print_details(scene, output, reveal)
    return CLEAN


def _from_input(
    subject: "Ref", inputs: tuple[str, ...], reading: RenderOptions, target: Target, options: "Options"
) -> "Scene":
    from keyturn.explain.scene import from_input

    documents = read(inputs, reading, target).documents
    unresolved: list[Document] | None
    if not reading.resolve:
        unresolved = documents
    elif any(name == "-" or Path(name).is_fifo() for name in inputs):
        unresolved = None
    else:
        unresolved = read(inputs, replace(reading, resolve=False, policies=()), target, is_baseline=True).documents
    subject = subject._replace(namespace=target.default_namespace())
    return from_input(subject, documents, unresolved, options, any_namespace=not target.namespace)


def _print_map(scene: "Scene", output: str) -> None:
    from keyturn.explain.map import scene_map

    if output == "html":
        from keyturn.report.page import echo_page

        echo_page(scene_map(scene))
    else:
        from keyturn.report.mermaid import mermaid_lines

        echo(mermaid_lines(scene_map(scene)))


def _print_details(scene: "Scene", output: str, reveal: bool) -> None:
    from keyturn.explain.keys import explain_object
    from keyturn.explain.workload import explain_workload
    from keyturn.report.explanation_data import object_data, workload_data
    from keyturn.report.explanations import object_lines, workload_lines

    if scene.workload:
        workload = explain_workload(scene, scene.workload, reveal=reveal)
        if output == "json":
            echo_json(workload_data(workload))
        else:
            echo(workload_lines(workload, reveal=reveal))
    elif output == "json":
        echo_json(object_data(explain_object(scene, reveal=reveal)))
    else:
        echo(object_lines(explain_object(scene, reveal=reveal), reveal=reveal))
