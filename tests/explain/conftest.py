import json

import pytest

from tests.explain.views import run


@pytest.fixture
def explain(tmp_path):
    def call(name, bodies, *flags, output="json"):
        (tmp_path / "in.yaml").write_text("\n---\n".join(json.dumps(body, indent=1) for body in bodies))
        text = run("explain", name, tmp_path / "in.yaml", "-o", output, *flags)
        return json.loads(text) if output == "json" else text

    return call
