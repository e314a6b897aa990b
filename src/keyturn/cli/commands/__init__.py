"""The commands. Each returns its exit status, and its docstring is its `--help` text.

`keyturn.cli.group` lists them and imports a module only when its command is run. `generate` is also imported directly,
when Keyturn runs under the name of argocd-vault-plugin.
"""

__all__ = ["generate"]
