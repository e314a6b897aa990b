"""`keyturn test`, which runs the test files of policies."""

from pathlib import Path

import click

from keyturn.cli.flags import common as flags
from keyturn.cli.process import CLEAN, FAILED
from keyturn.report.terminal import echo, echo_json


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=click.Path(path_type=Path))
@flags.output("json")
def test(folders: tuple[Path, ...], output: str) -> int:
    """Run the kyverno-test.yaml files under each DIR. No cluster is needed.

    A case whose rule never matched its resource is counted apart, and fails unless it expected `skip`.

    \b
    Examples:
      keyturn test policies/
      keyturn test policies/ -o json
    """
    from keyturn.policy.testing import find_suites, read_suites, run_suite
    from keyturn.report.cases import case_data, case_lines

    suites = [suite for folder in folders for path in find_suites(folder) for suite in read_suites(path)]
    cases = [case for suite in suites for case in run_suite(suite)]
    if output == "json":
        echo_json(case_data(cases))
    else:
        echo(case_lines(cases))
    return CLEAN if all(case.is_ok for case in cases) else FAILED
