"""What random() gave is recovered from the text that holds it."""

from hypothesis import given, settings
from hypothesis import strategies as st

from keyturn.policy.jmespath import Draw
from keyturn.policy.nondeterminism.read_back import recover_draws

FIRST, SECOND = (Draw("rule", None, "[a-z]{8}", ordinal) for ordinal in range(2))
DRAWS = {"qqqqqqqq": FIRST, "rrrrrrrr": SECOND}
literals = st.builds(str.__mul__, st.text("ab=.(\n\u00e9", max_size=5), st.sampled_from([1, 41, 67, 201, 1000]))
drawn = st.text("abz", min_size=6, max_size=6).map("z{}z".format)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(literals, drawn, literals, drawn, literals)
def test_draws_are_recovered_from_between_any_texts(before, first, between, second, after):
    made, live = f"{before}qqqqqqqq{between}rrrrrrrr{after}", f"{before}{first}{between}{second}{after}"
    assert recover_draws(made, DRAWS, live) == {FIRST: first, SECOND: second}


def test_draws_are_recovered_from_a_file_of_a_megabyte():
    half = "a setting;\n" * 50_000
    assert recover_draws(f"{half}qqqqqqqq{half}", DRAWS, f"{half}password{half}") == {FIRST: "password"}


def test_nothing_is_recovered_from_a_file_that_differs_elsewhere():
    half = "a setting;\n" * 100
    assert recover_draws(f"{half}x{half}qqqqqqqq", DRAWS, f"{half}y{half}password") == {}
