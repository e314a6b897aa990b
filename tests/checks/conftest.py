import pytest

from keyturn.checks import run
from keyturn.checks.ignores import Ignores
from keyturn.checks.scope import scope_of_input
from keyturn.manifests.reader import read_documents
from tests.support.manifests import stream


@pytest.fixture
def problems():
    """The problems of some objects or of a YAML text, less the note that nearly every one gets."""

    def find(*objects, keep=(), **options):
        text = objects[0] if isinstance(objects[0], str) else stream(*objects)
        report = run.check(scope_of_input(read_documents(text, "app.yaml"), "default", **options), Ignores())
        found = [finding.problem for finding in report.findings]
        return [problem for problem in found if problem.rule != "secret-in-env" or problem.rule in keep]

    return find


@pytest.fixture
def found(problems):
    return lambda *objects, **options: sorted(f"{p.severity} {p.rule}" for p in problems(*objects, **options))
