"""The manual agrees with the command line, and with itself."""

import re
import shlex
from contextlib import suppress

import click
import pytest
import yaml

from keyturn.cli.group import COMMANDS
from keyturn.cli.main import keyturn
from keyturn.runtime.command import _parse as parse_exec
from testbed.tools import REPOSITORY
from tests.docs.pages import CALL, EXAMPLES, PAGES, prose

REFERENCE = (REPOSITORY / "docs/reference.md").read_text()
FLAG = re.compile(r"(?<![\w-])--?[A-Za-z][\w-]*")


def help_text(name, capsys):
    with suppress(SystemExit):
        keyturn.main([name, "--help"], "keyturn", standalone_mode=False)
    return capsys.readouterr().out


def flags(name, capsys):
    if name == "exec":
        return set(re.findall(r"^  (--\w[\w-]*)", help_text(name, capsys), re.MULTILINE))
    options = [each for each in keyturn.get_command(None, name).params if isinstance(each, click.Option)]
    return {flag for option in options if not option.hidden for flag in option.opts}


def parse(words):
    """Raises if the real parser would, and runs nothing."""
    name, *arguments = words
    if "--help" in words or words == ["--version"]:
        assert name in (*COMMANDS, "--help", "--version")
    elif name == "exec":
        parse_exec(arguments, "keyturn exec")
    else:
        assert name in COMMANDS
        with suppress(click.exceptions.Exit):
            keyturn.get_command(None, name).make_context(name, arguments)


def test_each_command_in_a_code_block_parses():
    assert len(EXAMPLES) > 25
    for example in EXAMPLES:
        for call in CALL.findall(example.line):
            try:
                parse(shlex.split(call))
            except click.UsageError as error:
                pytest.fail(f"{example}: {error.format_message()}")


def test_each_command_in_a_manifest_parses():
    texts = [path.read_text() for path in (*PAGES, *(REPOSITORY / "deploy/argocd").rglob("*.yaml"))]
    commands = [yaml.safe_load(found) for text in texts for found in re.findall(r"command: (\[keyturn, .*\])", text)]
    assert commands
    for command in commands:
        parse(command[1:])


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_help_has_examples_that_parse(name, capsys):
    lines = help_text(name, capsys).partition("Examples:\n")[2].partition("\n\n")[0].splitlines()
    calls = [shlex.split(call) for line in lines for call in CALL.findall(line.strip())]
    assert name in [call[0] for call in calls]
    for call in calls:
        parse(call)


def test_each_command_in_running_text_exists_with_its_flags(capsys):
    mentions = [(page.name, found) for page in PAGES for found in re.findall(r"`keyturn\s([^`]+)`", prose(page))]
    assert len(mentions) > 10
    for page, mention in mentions:
        own = re.split(r" (?:\| |-- )", mention)[0]
        if (name := own.split()[0]) not in ("COMMAND", "--help", "--version"):
            assert name in COMMANDS, f"{page}: {mention}"
            assert set(FLAG.findall(own)) <= flags(name, capsys) | {"--help"}, f"{page}: {mention}"


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_lists_a_commands_flags_and_no_others(name, capsys):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in REFERENCE.splitlines() if line.startswith("|")]
    [(_, _, own, groups, outputs)] = [row for row in rows if len(row) == 5 and re.match(rf"`{name}\b", row[0])]
    shared = [row[1] for row in rows if row[0] in groups.split(", ")]

    listed = set(FLAG.findall(" ".join([own, *shared, "-o --output" if outputs else ""])))

    assert listed == flags(name, capsys)
    for option in keyturn.get_command(None, name).params:
        if option.name == "output":
            assert ["text", *re.findall(r"\w+", outputs)] == list(option.type.choices)


def test_the_reference_lists_keyturns_variables_and_annotations():
    source = "".join(path.read_text() for path in (REPOSITORY / "src").rglob("*.py"))
    names = set(re.findall(r'"(KEYTURN_[A-Z_]+|keyturn\.dev/[\w-]+)"', source))
    assert len(names) > 10
    assert not [name for name in names if f"`{name}`" not in REFERENCE]


def test_links_lead_to_files_and_headings_that_exist():
    def anchors(page):
        headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in (*PAGES, REPOSITORY / "CONTRIBUTING.md"):
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken
