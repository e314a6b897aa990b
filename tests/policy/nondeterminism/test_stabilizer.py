"""random() and the time, when the result is to be written to a cluster."""

from dataclasses import replace

import pytest
import yaml

from keyturn.errors import InputError
from keyturn.kube.live_object import LiveObject
from keyturn.kube.refs import ref_of
from keyturn.manifests.document import Varying
from keyturn.manifests.reader import read_documents
from keyturn.plan.desired import desired_objects
from keyturn.plan.varying import keep_varying_keys
from keyturn.policy.lookups import InMemoryCluster
from keyturn.policy.objects import as_stored
from keyturn.policy.simulate.simulation import apply_policies
from tests.support.policies import encoded, offline, policies, secret, values

RANDOM = "random('[a-z]{20}')"
HOST = "base64_decode(request.object.data.host)"
DRAWN = f'context: [{{name: pw, variable: {{jmesPath: "{RANDOM}"}}}}]\n'
ONLY_DB = "match: {resources: {kinds: [Secret], names: [db]}}\n"


def setting(entries):
    data = {key: f"{{{{ base64_encode({expression}) }}}}" for key, expression in entries.items()}
    return yaml.safe_dump({"mutate": {"patchStrategicMerge": {"data": data}}})


def generating(**entries):
    made = {"kind": "Secret", "name": "made", "namespace": "app", "synchronize": True, "data": {"stringData": entries}}
    return ONLY_DB + yaml.safe_dump({"generate": made})


def written(loaded, body, live=(), seconds=2 * 10**9):
    applied = offline(loaded, body, cluster=InMemoryCluster(live), live=True, clock=lambda: seconds * 10**9)
    assert not applied.denials and not applied.notes
    return [as_stored(document.body) for document in applied.documents]


@pytest.mark.parametrize(
    "rules",
    [
        [setting({"a": RANDOM, "b": RANDOM})],
        [setting({"a": "random('[ab]')"})],
        [setting({"+(a)": f"sha256(join('', [{HOST}, {RANDOM}]))"})],
        [setting({"+(a)": f"to_upper({RANDOM})"}), setting({"b": "md5(request.object.data.a)"})],
        [setting({"a": RANDOM}), setting({"a": "join('', ['x-', base64_decode(request.object.data.a)])"})],
        [setting({"host": f"join('-', [{HOST}, {RANDOM}, random('^([0-9]){{4}}$')])"})],
        [f'mutate: {{patchStrategicMerge: {{metadata: {{labels: {{id: "{{{{ {RANDOM} }}}}"}}}}}}}}'],
        [generating(a=f"{{{{ {RANDOM} }}}}", b=f"{{{{ sha256({RANDOM}) }}}}")],
        [ONLY_DB + setting({"a": f"sha256({RANDOM})"}), generating(a="{{ request.object.data.a }}")],
        [setting({"a": RANDOM}).replace("mutate:", "mutate:\n  targets: [{kind: Secret, name: db}]")],
    ],
)
def test_a_rerun_gives_what_the_cluster_has(rules):
    loaded = policies(*rules)
    first = written(loaded, secret(host="one"))
    assert first != [as_stored(secret(host="one"))]
    for _ in range(5):
        assert written(loaded, secret(host="one"), first) == first


def test_what_holds_random_text_follows_its_other_inputs():
    loaded = policies(DRAWN + setting({"password": "pw", "url": f"join('@', [pw, {HOST}])", "hash": "sha256(pw)"}))
    (first,) = written(loaded, secret(host="one"))
    (second,) = written(loaded, secret(host="two"), [first])
    assert values(second) == values(first) | {"host": "two", "url": values(first)["password"] + "@two"}


def test_a_password_that_was_set_by_hand_is_used_wherever_the_rule_repeats_it():
    loaded = policies(DRAWN + setting({"password": "pw", "url": f"join('@', [pw, {HOST}])"}))
    (result,) = written(loaded, secret(host="db"), [secret(password="Set By Hand", url="stale@db")])
    assert values(result) == {"host": "db", "password": "Set By Hand", "url": "Set By Hand@db"}


def test_too_many_draws_for_one_object_are_refused():
    loaded = policies(setting({"a": f"join('', map(&{RANDOM}, split({HOST}, '')))"}))
    with pytest.raises(InputError, match="more than the limit of 500 times"):
        written(loaded, secret(host="x" * 501))


def test_keys_of_one_draw_are_made_anew_together():
    loaded = policies(DRAWN + setting({"a": "to_upper(pw)", "b": "reverse(pw)"}))
    new = values(written(loaded, secret(), [secret(a="OLD")])[0])
    assert new["a"] == new["b"][::-1].upper() != "OLD"


def test_a_key_to_add_yields_to_the_input_and_then_to_the_cluster():
    loaded = policies(setting({"+(a)": f"join('', ['x-', {RANDOM}])"}))
    live = [secret(a=b"\xffby hand")]
    assert written(loaded, secret(), live)[0]["data"] == live[0]["data"]
    assert values(written(loaded, secret(a="given"), live)[0]) == {"a": "given"}
    assert list(offline(loaded, secret(), cluster=InMemoryCluster(live), live=True).documents[0].varying) == ["a"]


def test_later_rules_derive_from_the_key_that_stays():
    url = setting({"url": f"join('@', [base64_decode(request.object.data.a), {HOST}])"})
    loaded = policies(setting({"+(a)": f"to_upper({RANDOM})"}), url)
    live = [secret(a="by hand", url="OLD@one")]
    assert values(written(loaded, secret(host="two"), live)[0])["url"] == "by hand@two"
    with pytest.raises(InputError, match=r"rule r1 reads values, and data\.url of"):
        written(policies(setting({"a": f"to_upper({RANDOM})"}), url), secret(host="two"), live)


def test_a_value_that_hides_behind_random_text_is_refused():
    with pytest.raises(InputError, match="cannot tell whether it is up to date"):
        written(policies(setting({"a": f"sha256(join('', [{HOST}, {RANDOM}]))"})), secret(host="one"))


def test_a_time_moves_only_with_something_else():
    stamp = "mutate: {patchStrategicMerge: {metadata: {annotations: {at: '{{ time_now_utc() }}'}}}}"
    loaded = policies(stamp, setting({"until": "time_add(time_now(), '24h')"}))
    first = written(loaded, secret(host="one"), seconds=10**9)
    assert written(loaded, secret(host="one"), first) == first
    assert values(written(loaded, secret(host="two"), first)[0])["until"].startswith("2033")


def of_a_chart(loaded, body, cause, live):
    """What `apply` would write, if the chart made up the key `host`."""
    (document,) = read_documents(yaml.safe_dump(body), "chart")
    documents = [replace(document, varying={"host": Varying(cause)})]
    (result,) = apply_policies(loaded, documents, cluster=InMemoryCluster(live), live=True).documents
    (wanted,) = keep_varying_keys(
        desired_objects([result], "app"), {ref_of(it): LiveObject(ref_of(it), it) for it in live}
    )
    return result.body | {"data": {key: encoded(value.reveal()) for key, value in wanted.contents.data.items()}}


@pytest.mark.parametrize("cause", ["random", "clock"])
@pytest.mark.parametrize("earlier", [[], [setting({"host": f"join('', ['x-', {HOST}])"})]])
def test_rules_derive_from_the_key_of_a_chart_that_stays(cause, earlier):
    loaded = policies(*earlier, setting({"copy": HOST}))
    first = of_a_chart(loaded, secret(host="first", a="1"), cause, [])
    assert of_a_chart(loaded, secret(host="second", a="1"), cause, [first]) == first
    edited = values(of_a_chart(loaded, secret(host="third", a="2"), cause, [first]))
    assert edited["copy"] == edited["host"] == "x-" * len(earlier) + ("third" if cause == "clock" else "first")


def test_a_rule_may_set_a_key_that_the_chart_makes_up():
    loaded = policies(setting({"host": "base64_decode(request.object.data.a)"}))
    assert values(of_a_chart(loaded, secret(host="made up", a="2"), "random", [secret(host="1", a="1")]))["host"] == "2"


def test_a_target_rule_does_not_grow_a_key_of_a_chart():
    growing = setting({"host": f"join('', ['x-', {HOST}])"})
    loaded = policies(growing.replace("mutate:", "mutate:\n  targets: [{kind: Secret, name: db}]"))
    first = of_a_chart(loaded, secret(host="first"), "random", [])
    assert values(of_a_chart(loaded, secret(host="second"), "random", [first])) == {"host": "x-first"}


def test_a_time_in_another_form_stays_or_is_refused():
    loaded = policies(setting({"at": "md5(time_now())"}))
    first = written(loaded, secret(host="one"), seconds=10**9)
    assert written(loaded, secret(host="one"), first) == first
    assert values(written(loaded, secret(host="two"), first)[0])["at"] != values(first[0])["at"]
    with pytest.raises(InputError, match=r"data of .* hides the time"):
        written(policies(setting({"at": f"md5(join('', [time_now(), {HOST}]))"})), secret(host="one"))


@pytest.mark.parametrize("synchronize", ["true", "false"])
def test_a_random_name_is_refused(synchronize):
    rule = generating(a="b").replace("made", f'"x{{{{ {RANDOM} }}}}"').replace("true", synchronize)
    with pytest.raises(InputError, match="names an object by random"):
        written(policies(rule), secret())
