"""The examples in docs/check.md do what the page says."""

import re
import textwrap
from pathlib import Path

import pytest

from keyturn.checks.findings import RULES

PAGE = (Path(__file__).parents[2] / "docs" / "check.md").read_text()
DIFFS = dict(re.findall(r"^### (\S+)\n.*?```diff\n(.*?)```", PAGE, re.MULTILINE | re.DOTALL))
POD = "apiVersion: v1\nkind: Pod\nmetadata: {name: api}\nspec:\n"
DB = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\n"


def example(rule, sign):
    lines = (line[1:] for line in DIFFS[rule].splitlines(keepends=True) if line[0] in (" ", sign))
    parts = "".join(lines).replace("(600 KiB of text)", "x" * 600 * 1024).split("---\n")
    if "kind:" not in parts[-1]:
        parts[-1] = POD + textwrap.indent(parts[-1], "  ")
        if not parts[0].startswith(DB):
            parts.insert(0, DB + "stringData: {user: app, password: example}\n")
    return "---\n".join(parts)


def test_every_rule_has_an_example():
    assert list(DIFFS) == list(RULES)


@pytest.mark.parametrize("rule", RULES)
def test_an_example_fails_on_its_rule_alone_and_the_fix_is_clean(problems, rule):
    assert {problem.rule for problem in problems(example(rule, "-"), keep=[rule], rendered=True)} == {rule}
    assert problems(example(rule, "+"), keep=[rule], rendered=True) == []


def test_the_api_server_takes_every_fix(cluster):
    text = "---\n".join(example(rule, "+") for rule in RULES)
    cluster.kubectl("create", "--dry-run=server", "--validate=false", "--filename=-", input=text)


def test_the_settings_are_accepted(keyturn, tmp_path):
    (tmp_path / "keyturn.toml").write_text(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    result = keyturn("check", "-", "-o", "json", input=example("secret-in-args", "-"), cwd=tmp_path)
    assert [finding["rule"] for finding in result.json()["findings"]] == ["secret-in-args"]
    assert (result.returncode, result.json()["ignored"]) == (1, 1)
