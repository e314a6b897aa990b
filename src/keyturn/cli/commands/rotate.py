"""`keyturn rotate`."""

import re
import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from keyturn.cli.consent import agrees, timed_progress, yes_flag
from keyturn.cli.flags.cluster import Target, cluster_flags, object_ref
from keyturn.cli.flags.common import group, output, strict, switch, verbose
from keyturn.cli.flags.delivery import RESTARTS, ROLLOUT_LIMITS, VERDICTS, WORKLOAD, WRITES, delivery_flags, pause
from keyturn.cli.process import CLEAN, FAILED
from keyturn.errors import InputError
from keyturn.report.terminal import echo, echo_json

if TYPE_CHECKING:
    from keyturn.plan import Options

_KEY = "[-._a-zA-Z0-9]{1,249}"
_source_flags = group(
    "source",
    lambda **flags: _source(**flags),
    click.Option(["--key", "keys"], multiple=True, metavar="KEY", help="The key to rotate. [default: password]"),
    switch("--generate", "Make up a value of letters and digits."),
    click.Option(["--length"], type=click.IntRange(16, 4096), metavar="N", help="Of that value. [default: 32]"),
    switch("--stdin", "Read the value from stdin; for several keys, a JSON object."),
    click.Option(["--dynamic"], metavar="PATH", help="Take a lease from Vault, such as database/creds/app."),
    click.Option(["--username-key"], metavar="KEY", help="Where the lease's user goes. [default: username]"),
    click.Option(["--password-key"], metavar="KEY", help="Where its password goes. [default: password]"),
    click.Option(
        ["--template", "templates"],
        multiple=True,
        metavar="KEY=TEXT",
        help="A further key, such as url=postgres://<username>:<password>@db/shop.",
    ),
    click.Option(["--kv"], metavar="PATH", help="The KV 2 path that feeds the Secret. [default: as it was rendered]"),
    switch("--no-store", "Write to the Secret alone, though it was rendered from a store."),
)
_step_flags = group(
    "steps",
    dict,
    click.Option(["--activate"], default="", metavar="CMD", help="Makes the value on its stdin valid. May run twice."),
    click.Option(["--revoke"], default="", metavar="CMD", help="Retires the value on its stdin. May run twice."),
    switch("--hook-output", "Let those two print to stderr. That can show a value."),
    click.Option(["--first"], default="", metavar=WORKLOAD, help="The workload that goes first."),
    click.Option(
        ["--grace"],
        type=pause,
        default="30s",
        show_default=True,
        metavar="DURATION",
        help="From when all have moved to the revocation.",
    ),
    click.Option(
        ["--vouch", "vouched"],
        multiple=True,
        metavar=WORKLOAD,
        help="A copy, or a workload outside the model, that does not need the old value.",
    ),
    switch("--abort", "Take an unfinished rotation back to the old value."),
)


@click.command()
@click.argument("name", metavar="secret/NAME")
@_source_flags
@_step_flags
@yes_flag
@click.option("--dry-run", is_flag=True, help="Show the plan, and stop.")
@delivery_flags(WRITES[0], *RESTARTS, *VERDICTS, *ROLLOUT_LIMITS)
@strict
@cluster_flags
@output("json")
@verbose
def rotate(
    name: str,
    source: dict[str, Any],
    steps: dict[str, Any],
    yes: bool,
    dry_run: bool,
    options: "Options",
    strict: bool,
    target: Target,
    output: str,
) -> int:
    """Issue a new credential, deliver it to one workload and then to all, and only then revoke the old one.

    If it stops or is killed, run the same command again: it goes on from where it was.

    \b
    Examples:
      keyturn rotate secret/db --dynamic database/creds/app
      keyturn rotate secret/api --key token --generate --adopt --activate ./add-token --revoke ./drop-token
      keyturn rotate secret/api --key token --stdin --kv kv/data/api --yes < token.txt
    """
    from keyturn.report.rotations import proposal_lines, report_data, report_lines
    from keyturn.rotation import run
    from keyturn.rotation.prepare import propose
    from keyturn.rotation.request import Request
    from keyturn.stores.registry import open_store

    stores = partial(open_store, None, None, target.kubeconfig, target.context)
    with target.connect() as session:
        ref = object_ref(name, session.namespace)
        if ref.kind != "Secret":
            raise InputError("only a Secret can be rotated; name it as secret/NAME")
        request = Request(ref, open_store=stores, options=options, strict=strict, **source, **steps)
        proposal = session.run(propose(session.client, request))
        refused = bool(proposal.plan.refusals)
        asks = proposal.has_work and not (yes or refused or dry_run)
        if output == "text" or asks:
            echo([f"Context {session.client.connection.context}", "", *proposal_lines(proposal)], err=output != "text")
        if refused or dry_run:
            if output == "json":
                echo_json(report_data(run.Report(proposal, run.End.REFUSED if refused else run.End.PLANNED)))
            return FAILED if refused else CLEAN
        if asks and not agrees():
            return FAILED
        report = session.run(run.rotate(session.client, proposal, timed_progress()))
    if output == "json":
        echo_json(report_data(report))
    else:
        echo(report_lines(report))
    return CLEAN if report.succeeded else FAILED


def _source(
    keys: tuple[str, ...],
    generate: bool,
    length: int | None,
    stdin: bool,
    dynamic: str | None,
    username_key: str | None,
    password_key: str | None,
    templates: tuple[str, ...],
    kv: str | None,
    no_store: bool,
) -> dict[str, Any]:
    """The fields of a Request that say where the new value comes from, and where it goes."""
    from keyturn.rotation import static

    if generate + stdin + bool(dynamic) != 1:
        raise InputError("say where the new value comes from: one of --generate, --stdin and --dynamic PATH")
    if length and not generate:
        raise InputError("--length goes with --generate")
    if dynamic:
        fields = {username_key or "username": "username", password_key or "password": "password"}
        if keys or kv or len(fields) < 2:
            raise InputError("--dynamic takes two different keys, --username-key and --password-key; no --key or --kv")
        texts = {key: text for key, _, text in (each.partition("=") for each in templates)}
        if len({*texts} - {*fields}) < len(templates) or not all(re.fullmatch(_KEY, key) for key in texts):
            raise InputError("write --template KEY=TEXT, with a key of its own for each")
        return {"keys": fields | dict.fromkeys(texts, ""), "dynamic": dynamic.strip("/"), "templates": texts}
    if username_key or password_key or templates:
        raise InputError("--username-key, --password-key and --template go with --dynamic; use --key")
    if kv and no_store:
        raise InputError("give --kv or --no-store, not both")
    names = list(dict.fromkeys(keys or ["password"]))
    if generate:
        values = static.generate(names, length or 32)
    elif sys.stdin.isatty():
        ask = partial(click.prompt, hide_input=True, confirmation_prompt=True, err=True)
        values = {name: static.parse(ask(f"New {name}").encode(), [name])[name] for name in names}
    else:
        values = static.parse(sys.stdin.buffer.read(static.MAX_BYTES + 1), names)
    store = None if no_store else (kv or "").strip("/")
    return {"keys": {name: name for name in names}, "values": values, "generated": generate, "kv": store}
