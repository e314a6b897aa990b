"""Running `keyturn explain` in this process, and picking its JSON apart."""

from click.testing import CliRunner

from keyturn.cli.main import keyturn as command


def run(*args, input=None):
    return CliRunner().invoke(command, list(map(str, args)), input=input, catch_exceptions=False).stdout


def env(view):
    return {item["name"]: item for item in view["containers"][0]["env"]}


def readers(view):
    return {key["key"]: {reader["workload"].split("/")[1]: reader for reader in key["readers"]} for key in view["keys"]}
