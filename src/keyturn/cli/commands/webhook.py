"""`keyturn webhook`, which runs policies at admission."""

from pathlib import Path

import click

from keyturn.cli.flags.cluster import Target, cluster_flags
from keyturn.cli.flags.common import FILE
from keyturn.cli.flags.delivery import pause
from keyturn.cli.process import CLEAN

_PORT = click.IntRange(0, 65535)


@click.command()
@click.option(
    "--policy", "policies", type=FILE, multiple=True, required=True, metavar="PATH", help="A policy file or folder."
)
@click.option("--tls-cert", type=FILE, required=True, metavar="FILE", help="The PEM certificate chain.")
@click.option("--tls-key", type=FILE, required=True, metavar="FILE", help="Its private key.")
@click.option("--client-ca", type=FILE, metavar="FILE", help="Answer only callers whose certificate this signed.")
@click.option("--host", metavar="ADDRESS", help="The address to listen on. [default: all]")
@click.option("--port", type=_PORT, default=8443, metavar="PORT", help="The port for HTTPS. [default: 8443]")
@click.option("--status-port", type=_PORT, metavar="PORT", help="Serve health and metrics over plain HTTP too.")
@click.option(
    "--shutdown-delay",
    type=pause,
    default="5s",
    show_default=True,
    metavar="DURATION",
    help="How long to go on answering after SIGTERM.",
)
@cluster_flags
@click.option("-v", "--verbose", is_flag=True, help="Log each request, never its content.")
def webhook(
    policies: tuple[Path, ...],
    tls_cert: Path,
    tls_key: Path,
    client_ca: Path | None,
    host: str | None,
    port: int,
    status_port: int | None,
    shutdown_delay: float,
    target: Target,
    verbose: bool,
) -> int:
    """Run policies at admission, on /mutate and /validate.

    Policies and the certificate are loaded again when their files change. A cluster is needed only if a policy looks
    something up.

    \b
    Examples:
      keyturn webhook --policy policies/ --tls-cert tls.crt --tls-key tls.key
    """
    import asyncio

    from keyturn.cluster.connection import connect
    from keyturn.report.logs import log_as_json
    from keyturn.webhook.run import WebhookSettings, serve
    from keyturn.webhook.tls import TlsFiles

    log_as_json(verbose=verbose)
    settings = WebhookSettings(
        policies=policies,
        namespace=target.default_namespace(),
        tls=TlsFiles(tls_cert, tls_key, client_ca),
        host=host,
        port=port,
        status_port=status_port,
        shutdown_delay=shutdown_delay,
        connect=lambda: connect(target.kubeconfig, target.context),
    )
    asyncio.run(serve(settings))
    return CLEAN
