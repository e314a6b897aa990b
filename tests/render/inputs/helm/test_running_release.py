"""`apply` of a chart writes all that is missing, and nothing that only differs from render to render."""

import json
import time

import bcrypt
import pytest

from keyturn.errors import InputError
from keyturn.kube.live_object import LiveObject
from keyturn.plan.desired import desired_objects
from keyturn.plan.varying import keep_varying_keys
from keyturn.render.provenance import read_origins
from tests.support.charts import P, keys, rendered, secret, write_chart
from tests.support.policies import policy_text
from tests.support.policies import secret as stored_secret
from tests.support.waiting import eventually


@pytest.fixture
def apply(tmp_path, keyturn, cluster, vault):
    """Stores the password as a new version, and applies the chart."""

    def apply(templates, password, *flags, status=0):
        vault.put(path := f"{vault.kv2}/data/a", {"pw": password})
        chart = write_chart(tmp_path / "app", templates, f"pw: <path:{path}#pw>\nuser: u\npassword: plain")
        result = keyturn("apply", chart, "--yes", *flags)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stderr if status else cluster.get("Secret", "s")

    return apply


@pytest.mark.parametrize("password", ["hunter2", "a #b"])
def test_a_rerun_writes_nothing_and_a_rotation_only_what_follows_the_value(apply, password):
    lines = (
        "pw: {{ .Values.pw }}",
        "random: r{{ randAlpha 20 }}",
        "auth: {{ htpasswd .Values.user .Values.pw | quote }}",
        'plain: {{ htpasswd "u" .Values.password | quote }}',
        'changed: {{ dateInZone "2006-01-02T15:04:05Z" now "UTC" | quote }}',
    )
    templates = {"s.yaml": secret(*lines)}
    first = apply(templates, password)
    assert len(keys(first)["random"]) == 21
    # The next render must fall in another second, or its time would be the same anyway.
    eventually(lambda: time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()) > keys(first)["changed"])
    assert apply(templates, password, "--prune") == first

    rotated = apply(templates, f"{password}2")
    assert {key for key, text in keys(rotated).items() if text != keys(first)[key]} == {"pw", "auth", "changed"}
    assert bcrypt.checkpw(f"{password}2".encode(), keys(rotated)["auth"].removeprefix("u:").encode())
    assert [origin.version for origin in read_origins(rotated)] == ["3"]

    edited = keys(apply(templates, f"{password}2", "--set", "user=v,password=other"))
    assert edited["auth"].startswith("v:")
    assert bcrypt.checkpw(b"other", edited["plain"].removeprefix("u:").encode())


def test_a_random_key_of_another_writer_stays_theirs(apply, cluster):
    cluster.kubectl("create", "secret", "generic", "s", "--from-literal=random=theirs")
    templates = {"s.yaml": secret("pw: {{ .Values.pw }}", "random: r{{ randAlpha 20 }}", "new: r{{ randAlpha 20 }}")}
    found = apply(templates, "hunter2", "--adopt")
    assert keys(found)["random"] == "theirs"
    assert len(keys(found)["new"]) == 21
    (ours,) = (entry for entry in found["metadata"]["managedFields"] if entry["manager"] == "keyturn")
    assert ours["fieldsV1"]["f:data"].keys() == {"f:pw", "f:new"}


def test_half_of_what_was_made_up_together_is_not_written(apply, cluster):
    cluster.kubectl("create", "secret", "generic", "s", "--from-literal=password=theirs")
    both = secret("password: {{ $made }}") + "---\n" + secret("url: redis://:{{ $made }}@r", name="t")
    message = apply({"s.yaml": "{{ $made := randAlpha 20 }}\n" + both}, "hunter2", status=2)
    assert "key url of secret/t is missing" in message


def test_a_stored_value_may_not_become_a_name(tmp_path):
    chart = write_chart(tmp_path / "app", {"s.yaml": secret("k: x", name="{{ .Values.pw | lower }}-db")})
    assert rendered(chart, {"pw": "Hunter2"}).documents[0].body["metadata"]["name"] == "hunter2-db"
    with pytest.raises(InputError, match=r"^values\.yaml:2: \.Values\.pw goes into a name in \S+/s\.yaml") as caught:
        rendered(chart, {"pw": "Hunter2"}, f"a: 1\npw: {P}", for_delivery=True)
    assert "unter2" not in str(caught.value)


def test_a_name_may_equal_a_stored_value_by_chance(tmp_path):
    chart = write_chart(tmp_path / "app", {"s.yaml": secret("user: {{ .Values.pw }}", name="airflow-db")})
    assert keys(rendered(chart, {"pw": "airflow"}, for_delivery=True).documents[0].body) == {"user": "airflow"}


@pytest.mark.parametrize(
    "expression",
    ['encryptAES "key" .Values.pw', 'htpasswd "u" (print .Values.pw "!")', "print (randAlpha 9) (bcrypt .Values.pw)"],
)
def test_a_key_that_looks_random_but_follows_a_value_is_refused(tmp_path, expression):
    chart = write_chart(tmp_path / "app", {"s.yaml": secret(f"k: {{{{ {expression} | quote }}}}")})
    with pytest.raises(InputError, match=r"stringData\.k: the chart mixes a value with random text"):
        rendered(chart, {"pw": "hunter2"}, for_delivery=True)


def test_a_rerun_writes_nothing_that_a_policy_derives_from_a_hash(apply, tmp_path):
    edits = {
        "auth": "{{ replace_all(base64_decode(request.object.data.auth), '$2a$', '$2y$') }}\nguest:!",
        "users": "[{{ base64_decode(request.object.data.auth) }}]",
    }
    policy = tmp_path / "policy.yaml"
    templates = {"s.yaml": secret('auth: {{ htpasswd "u" .Values.pw | quote }}')}
    plain = keys(apply(templates, "hunter2"))["auth"]
    policy.write_text(policy_text(json.dumps({"mutate": {"patchStrategicMerge": {"stringData": edits}}})))
    first = apply(templates, "hunter2", "--policy", policy)
    assert keys(first) == {"auth": plain.replace("$2a$", "$2y$") + "\nguest:!", "users": f"[{plain}]"}
    assert apply(templates, "hunter2", "--policy", policy) == first
    assert bcrypt.checkpw(b"other", keys(apply(templates, "other", "--policy", policy))["users"][3:-1].encode())


@pytest.mark.parametrize(
    ("expression", "old", "is_kept"),
    [
        ("now | unixEpoch", "1500000000", True),
        ('now | date "20060102150405"', "20170714024000", True),
        ('print "# of " (now | date "2006-01-02 15:04") " for " .Values.pw', "# of 2017-07-14 02:40 for a1", True),
        ('print "# of " (now | date "2006-01-02 15:04") " for " .Values.pw', "# of 2017-07-14 02:40 for a2", False),
        ("and now .Values.stored", "2017-07-14T02:40:00Z", False),
    ],
)
def test_only_the_time_of_rendering_is_no_change(tmp_path, expression, old, is_kept):
    chart = write_chart(tmp_path / "app", {"s.yaml": secret(f"k: {{{{ {expression} | quote }}}}")})
    stored = {"pw": "a1", "at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}
    values = f"pw: {P}" + "\nstored: <path:kv/data/a#at>" * ("stored" in expression)
    desired = desired_objects(rendered(chart, stored, values, for_delivery=True).documents, "app")
    live = LiveObject(desired[0].ref, stored_secret("s", k=old))
    (wanted,) = keep_varying_keys(desired, {live.ref: live})
    assert (wanted.contents.data == live.contents.data) == is_kept
