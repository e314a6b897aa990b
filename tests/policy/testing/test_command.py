"""`keyturn test`."""

import json
import ssl
from datetime import datetime

import yaml
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding

from tests.support.policies import policy_text, secret


def suite(folder, *results):
    rule = """
    match: {resources: {kinds: [Secret], names: [db]}}
    context: [{name: suffix, configMap: {name: absent}}]
    mutate: {patchStrategicMerge: {stringData: {user: "hunter{{ suffix.data.text }}"}}}
    """
    test = {
        "policies": ["policy.yaml"],
        "resources": ["in.yaml"],
        "values": {"globalValues": {"suffix.data.text": "2"}},
    }
    test["results"] = [{"policy": "p", "rule": "r0", "kind": "Secret", **result} for result in results]
    (folder / "kyverno-test.yaml").write_text(yaml.safe_dump(test))
    (folder / "policy.yaml").write_text(policy_text(rule))
    (folder / "in.yaml").write_text(yaml.safe_dump_all([secret(), secret("other")]))
    for name, user in (("right", "hunter2"), ("wrong", "hunter3")):
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(secret(user=user)))
    return folder


def test_the_public_folders_pass_with_every_rule_matched(keyturn, shared):
    result = keyturn("test", shared / "corpus/kyverno", "-o", "json")
    assert (result.returncode, result.json()["summary"]) == (0, {"passed": 135, "failed": 0, "unmatched": 0})


def test_an_unmatched_case_is_counted_apart(keyturn, tmp_path):
    right = {"resources": ["app/db"], "result": "pass", "patchedResources": "right.yaml"}
    result = keyturn("test", suite(tmp_path, right, {"resources": ["other"], "result": "skip"}))
    assert result.returncode == 0
    assert "2 cases: 1 passed, 0 failed, 1 skipped because the rule never matched" in result.stdout


def test_failures_name_the_cause_and_no_value(keyturn, tmp_path):
    wrong = {"resources": ["db"], "result": "pass", "patchedResources": "wrong.yaml"}
    unmatched = ({"resources": ["other"], "result": status} for status in ("pass", "fail"))
    result = keyturn("test", suite(tmp_path, wrong, *unmatched, {"resources": ["typo"], "result": "skip"}))
    assert result.returncode == 1
    assert "differs from the expected file in data.user" in result.stdout
    assert "4 cases: 0 passed, 4 failed" in result.stdout
    assert "hunter" not in result.stdout and "aHVudGVy" not in result.stdout


def test_a_folder_without_tests_is_unusable(keyturn, tmp_path):
    result = keyturn("test", tmp_path)
    assert result.returncode == 2 and "holds no kyverno-test.yaml" in result.stderr


def test_a_serial_number_of_zero_gives_no_python_warning(keyturn, tmp_path):
    key, name, day = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=a"), datetime(2026, 1, 1)
    made = x509.CertificateBuilder(name, name, key.public_key(), 1, day, day).sign(key, None).public_bytes(Encoding.DER)
    pem = ssl.DER_cert_to_PEM_cert(made.replace(bytes.fromhex("a003020102020101"), bytes.fromhex("a003020102020100")))
    serial = "{{ to_string(x509_decode(base64_decode(request.object.data.crt)).SerialNumber) }}"
    rule = {"mutate": {"patchStrategicMerge": {"metadata": {"labels": {"serial": serial}}}}}
    (tmp_path / "p.yaml").write_text(policy_text(json.dumps(rule)))
    result = keyturn("render", "-", "--policy", tmp_path / "p.yaml", input=json.dumps(secret(crt=pem)))

    assert (result.returncode, result.stderr) == (0, "")
    assert yaml.safe_load(result.stdout)["metadata"]["labels"] == {"serial": "0"}
