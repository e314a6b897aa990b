"""`keyturn completion`, which prints the script with which a shell asks Keyturn for completions."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from keyturn.cli.process import CLEAN
from keyturn.report.terminal import echo

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> int:
    """Print the script that completes commands, flags, their choices and file names.

    \b
    Examples:
      eval "$(keyturn completion bash)"    # in ~/.bashrc
      eval "$(keyturn completion zsh)"     # in ~/.zshrc, after compinit
      keyturn completion fish > ~/.config/fish/completions/keyturn.fish
    """
    echo([_SHELLS[shell](context.find_root().command, {}, "keyturn", "_KEYTURN_COMPLETE").source()])
    return CLEAN
