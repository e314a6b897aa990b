"""A value survives the expansion of dollar signs by the kubelet and by Argo CD."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keyturn.errors import InputError
from tests.support.formats import kubelet
from tests.support.placeholders import P, Run, manifest


@settings(max_examples=200)
@given(
    st.sampled_from(["{}", "$(A):{}", "{}$(A)", "{}{}", "{}(A)", "x${}", '{"a": "$(A){}"}', "a: $(A)/{}\n"]),
    st.lists(st.sampled_from(["$", "(", ")", "A", "$(A)"]), min_size=1, max_size=5).map("".join),
)
def test_the_kubelet_leaves_the_value(frame, password):
    spec = {"containers": [{"env": [{"name": "B", "value": frame.replace("{}", P)}]}]}
    value = Run(pw=password).body(manifest("Pod", spec=spec))["spec"]["containers"][0]["env"][0]["value"]
    assert kubelet(value) == kubelet(frame).replace("{}", password)


def test_a_child_applications_helm_parameter():
    spec = {"source": {"helm": {"parameters": [{"name": "pw", "value": P}]}}}
    text = manifest("Application", api="argoproj.io/v1alpha1", spec=spec)
    assert Run(pw="a$b,c").body(text)["spec"]["source"]["helm"]["parameters"][0]["value"] == "a$$b,c"
    for value in ("a\\b", "{a}"):
        with pytest.raises(InputError, match="inside a Helm parameter"):
            Run(pw=value).body(text)
