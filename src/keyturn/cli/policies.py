"""`--policy`: run policies over what a command has read. Imported only when the flag is given."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

import click

from keyturn.cli.flags.cluster import Target
from keyturn.cli.process import FAILED
from keyturn.kube.objects import Object
from keyturn.policy.load import read_policies
from keyturn.policy.lookups import Cluster
from keyturn.policy.simulate import apply_policies
from keyturn.render.pipeline import Rendered, RenderOptions, render
from keyturn.report.terminal import coloured, echo
from keyturn.wording import listed

_DENIALS_SHOWN = 50


class _NoCluster:
    """An empty cluster, which remembers the kinds that it was asked for so that the user can be warned."""

    def __init__(self) -> None:
        self.sought: set[str] = set()

    def get(self, api_version: str, resource: str, namespace: str, name: str) -> Object | None:
        self.sought.add(resource)
        return None

    def list(self, api_version: str, resource: str, namespace: str) -> Sequence[Object]:
        self.sought.add(resource)
        return ()


def render_with_policies(
    inputs: Sequence[str], reading: RenderOptions, target: Target, *, live: bool, enforce: bool
) -> Rendered:
    """Render the inputs, and return them as the policies leave them.

    With `live`, what the inputs lack is looked up in the cluster. With `enforce`, a denial is printed and ends the
    command.
    """
    namespace = target.default_namespace()
    # First, so that a mistake in a policy costs no reading of the store.
    policies = read_policies(reading.policies, namespace)
    rendered = render(inputs, reading)
    offline = _NoCluster()
    with ExitStack() as stack:
        cluster: Cluster = offline
        if live:
            from keyturn.cluster.lookups import Lookups

            session = stack.enter_context(target.connect())
            cluster = Lookups(session.client, session.run)
        applied = apply_policies(
            policies, rendered.documents, namespace, cluster=cluster, hidden=rendered.values, live=live
        )
    warnings = [*rendered.warnings, *(f"{applied.locate(each)}: {each}" for each in applied.warnings), *applied.notes]
    if offline.sought:
        kinds = listed(sorted(offline.sought))
        warnings.append(f"policies look up {kinds}, and saw only those in the input: this command reads no cluster")
    if enforce and (denials := [f"{applied.locate(each)}: {each}" for each in applied.denials]):
        if len(denials) > _DENIALS_SHOWN + 1:
            denials[_DENIALS_SHOWN:] = [f"and {len(denials) - _DENIALS_SHOWN} more"]
        echo((f"{coloured('warning')}: {warning}" for warning in warnings), err=True)
        echo((f"{coloured('refused')}: {denial}" for denial in denials), err=True)
        raise click.exceptions.Exit(FAILED)
    return replace(rendered, documents=applied.documents, warnings=warnings)
