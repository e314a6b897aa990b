"""A large input is split among processes, which must not change the result."""

import pytest

from benchmarks.check import write_workloads
from keyturn.cli.parallel import MIN_SHARD_BYTES


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = write_workloads(tmp_path_factory.mktemp("shares") / "parts", 1_800)
    text = "".join(path.read_text() for path in sorted(folder.iterdir()))
    assert len(text) > 2 * MIN_SHARD_BYTES
    return text


def test_shards_find_what_one_process_finds(keyturn, large, tmp_path):
    (tmp_path / "all.yaml").write_text(large)

    shared, alone = keyturn("check", "all.yaml", cwd=tmp_path), keyturn("check", "-", input=large)

    assert (shared.returncode, shared.stdout.count("missing-key")) == (1, 18)
    assert shared.stdout.replace("all.yaml", "<stdin>") == alone.stdout


@pytest.mark.parametrize("name", ["a", "b", "c", "d"])
def test_a_misshapen_workload_is_an_error_whichever_shard_it_falls_in(keyturn, large, tmp_path, name):
    bad = f"---\napiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: {name}}}\nspec: {{template: 1}}\n"
    (tmp_path / "all.yaml").write_text(large + bad)

    result = keyturn("check", "all.yaml", cwd=tmp_path)

    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"error: all.yaml:{large.count(chr(10)) + 5}: spec.template")
