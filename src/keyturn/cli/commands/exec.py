"""`keyturn exec`. Its flags are in `keyturn.runtime`, which must also run without click."""

import click


class _Unparsed(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.args = args
        return args


@click.command("exec", cls=_Unparsed)
@click.pass_context
def exec_(context: click.Context) -> int:
    """Run a program, and reload it when a mounted Secret changes."""
    from keyturn.runtime.command import main

    return main(context.args, context.command_path)
