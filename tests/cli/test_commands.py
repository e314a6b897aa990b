"""What the commands share: flags, completion, and a light start."""

import json
import os
import shutil
import subprocess

import pytest

from keyturn.cli.group import COMMANDS
from keyturn.cli.main import keyturn as group
from tests.conftest import unavailable
from tests.support.command import EXECUTABLE
from tests.support.manifests import config_map, stream

# Each loads the script as the reference says, and prints what Tab would offer after the words in $LINE.
SHELLS = {
    "bash": """
        eval "$(keyturn completion bash)"
        COMP_WORDS=($LINE); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        $(complete -p keyturn | awk '{print $(NF-1)}') keyturn
        printf '%s\\n' "${COMPREPLY[@]}"
    """,
    "zsh": """
        autoload compinit; compinit -D -u
        eval "$(keyturn completion zsh)"
        compadd() { print -l ${(P)@[-1]} }  # It works only in the line editor.
        words=(${=LINE}); CURRENT=$#words
        $_comps[keyturn]
    """,
    "fish": "keyturn completion fish | source; complete --do-complete $LINE",
}


def parameters(name):
    return {flag for each in group.get_command(None, name).params for flag in each.opts}


def test_each_command_with_input_takes_all_input_flags():
    with_input = [name for name in COMMANDS if "inputs" in parameters(name)]

    assert set(with_input) == {"render", "plan", "apply", "check", "explain"}
    assert not [name for name in with_input if not parameters("render") <= parameters(name)]


@pytest.mark.parametrize("shell", SHELLS)
def test_a_shell_completes(shell):
    if not shutil.which(shell):
        unavailable(f"{shell} is not installed")
    path = f"{EXECUTABLE.parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "LINE": "keyturn check --rules -o sa"}

    done = subprocess.run([shell, "-c", SHELLS[shell]], env=environment, capture_output=True, text=True)

    assert done.stdout.split() == ["sarif"], done.stderr


@pytest.mark.parametrize(
    ("line", "offered"),
    [("ro", "plain,rotate"), ("apply --allow", "plain,--allow-downtime"), ("render -f va", "file,va")],
)
def test_commands_flags_and_files_are_completed(keyturn, line, offered):
    asked = {"_KEYTURN_COMPLETE": "bash_complete", "COMP_WORDS": f"keyturn {line}", "COMP_CWORD": len(line.split())}

    assert keyturn(env=asked).stdout.split() == [offered]


@pytest.mark.parametrize(
    ("arguments", "spared"),
    [("--help", {"yaml", "msgspec"}), ("render -", {"aiohttp", "asyncio", "cryptography", "jinja2", "requests"})],
)
def test_a_command_imports_only_what_it_needs(keyturn, arguments, spared):
    result = keyturn(*arguments.split(), input=stream(config_map("a", {})), env={"PYTHONPROFILEIMPORTTIME": 1})

    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "click" in imported
    assert not imported & spared


def test_render_writes_the_namespace_flag_into_objects_that_name_none(keyturn):
    placed = config_map("b", {}) | {"metadata": {"name": "b", "namespace": "other"}}
    text = stream(config_map("a", {}), placed, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "c"}})

    printed = keyturn("render", "-", "-n", "prod", input=text).stdout

    assert [json.loads(line)["metadata"].get("namespace") for line in printed.splitlines()] == ["prod", "other", None]
