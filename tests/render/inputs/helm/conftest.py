import pytest


@pytest.fixture(autouse=True)
def _helm(programs):
    """Every test here runs the real Helm."""
