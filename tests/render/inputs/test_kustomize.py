"""Kustomizations as INPUT, against what Kustomize itself makes of the real values."""

import shutil
import subprocess

import pytest

from tests.support.charts import P, keys, objects, secret, write_chart

POD = """\
apiVersion: v1
kind: Pod
metadata: {name: app}
spec:
  containers: [{name: c, envFrom: [{secretRef: {name: db}}, {configMapRef: {name: settings}}]}]
"""


def write(folder, password):
    folder.mkdir()
    (folder / "pod.yaml").write_text(POD)
    (folder / "password").write_text(password)
    generators = (
        "secretGenerator: [{name: db, files: [password]}]\nconfigMapGenerator: [{name: settings, files: [password]}]"
    )
    (folder / "kustomization.yaml").write_text(f"namePrefix: prod-\nresources: [pod.yaml]\n{generators}\n")
    return folder


@pytest.mark.parametrize("program", ["kustomize", "kubectl"])
def test_generated_names_follow_the_real_value(tmp_path, programs, keyturn, program):
    password = 'é <a> & "b"'
    (tmp_path / "secrets.yaml").write_text(f"kv/data/a: {{pw: '{password}'}}")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    result = keyturn(
        "render", write(tmp_path / "a", P), "--secrets", tmp_path / "secrets.yaml", env={"PATH": tmp_path / "bin"}
    )
    built = subprocess.run(["kustomize", "build", write(tmp_path / "b", password)], check=True, capture_output=True)
    ours, theirs = objects(result.stdout), objects(built.stdout)
    assert ours.keys() == theirs.keys(), result.stderr
    assert ours.pop("prod-app") == theirs["prod-app"]
    assert [keys(body) for body in ours.values()] == [{"password": password}] * 2


def test_a_kustomization_inflates_a_chart_only_if_asked(tmp_path, programs, keyturn):
    write_chart(tmp_path / "charts" / "app", {"s.yaml": secret("k: redis://:{{ urlquery .Values.pw }}@r")}, "pw: x")
    (tmp_path / "kustomization.yaml").write_text(f"helmCharts: [{{name: app, valuesInline: {{pw: '{P}'}}}}]")
    (tmp_path / "secrets.yaml").write_text("kv/data/a: {pw: a b}")
    command = "render", tmp_path, "--secrets", tmp_path / "secrets.yaml"
    assert "--enable-helm" in keyturn(*command).stderr
    assert keys(objects(keyturn(*command, "--enable-helm").stdout)["s"]) == {"k": "redis://:a%20b@r"}
