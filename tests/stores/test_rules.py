import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyturn.config import PathRules
from keyturn.errors import InputError
from keyturn.stores.rules import ForbiddenError, check_path, check_validation, matches

RULES = PathRules(
    projects={"*": ["kv/data/{project}/**", "kv/data/shared/*"], "platform": ["**"]},
    namespaces={"*": ["kv/data/*/{namespace}/**", "kv/data/shared/*"]},
)


def allows(path, rules=RULES, **reader):
    try:
        check_path(path, rules, **reader)
    except ForbiddenError:
        return False
    return True


@pytest.mark.parametrize(
    ("path", "reader", "expected"),
    [
        ("kv/data/a/x/y", {"project": "a"}, True),
        ("kv/data/ab/x", {"project": "a"}, False),
        ("x/kv/data/a/x", {"project": "a"}, False),
        ("kv/data/a/../b/x", {"project": "a"}, False),
        ("kv/data/shared/x", {"project": "a"}, True),
        ("kv/data/shared/x/y", {"project": "a"}, False),
        ("anything", {"project": "platform"}, True),
        ("kv/data//b/x", {"project": ""}, False),
        ("kv/data/a/prod/x", {"project": "a", "namespace": "prod"}, True),
        ("kv/data/a/prod/x", {"project": "a", "namespace": "dev"}, False),
        ("kv/data/b/prod/x", {"project": "a", "namespace": "prod"}, False),
        ("kv/data/b/prod/x", {"namespace": "prod"}, True),
    ],
)
def test_rules(path, reader, expected):
    assert allows(path, **reader) == expected


def test_an_empty_table_allows_nothing_and_a_missing_one_everything():
    assert not allows("a", PathRules(projects={}), project="a")
    assert allows("a", PathRules(), project="a")


@given(st.text("ab*.+{}", min_size=3), st.text("ab*.+{}", min_size=3))
def test_a_name_is_never_a_pattern(own, other):
    assert allows(f"kv/data/{other}/x", project=own) == (own == other)


@pytest.mark.parametrize("part", ["a", "a.invalid/", "a.invalid?", "a.invalid#", "a.invalid\\"])
def test_a_star_stays_inside_a_host_name(part):
    found = matches(f"https://{part}.corp.invalid", ["https://*.corp.invalid"], project=None, namespace=None)
    assert found == (part == "a")


def test_path_validation():
    check_validation("kv/data/a/x", {"AVP_PATH_VALIDATION": "kv/data/[[:alpha:]]/"})
    for path, pattern, cause in [
        ("kv/data/b/kv/data/a/", "kv/data/a/", "from the path's start"),
        ("kv/data/a/../b", "^kv/data/a/", "may not have"),
        ("a", "(", "not a valid"),
    ]:
        with pytest.raises(InputError, match=cause):
            check_validation(path, {"AVP_PATH_VALIDATION": pattern})


@pytest.mark.parametrize(("ending", "is_allowed"), [("x", True), ("y", False)])
def test_a_pattern_of_many_stars_judges_a_long_path(ending, is_allowed):
    assert matches("-" * 2000 + ending, ["*-" * 10 + "x"], project=None, namespace=None) is is_allowed
