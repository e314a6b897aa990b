"""`keyturn version`. It prints the form that scripts written for argocd-vault-plugin expect."""

import click

from keyturn.cli.process import CLEAN
from keyturn.report.terminal import echo


@click.command()
@click.pass_context
def version(context: click.Context) -> int:
    """Print the version, in argocd-vault-plugin's form.

    \b
    Examples:
      keyturn version
    """
    # Slow to import, and `generate` loads this module too.
    from importlib import metadata

    echo([f"{context.find_root().info_name} v{metadata.version('keyturn')} (keyturn) BuildDate: unknown"])
    return CLEAN
