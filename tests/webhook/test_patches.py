import copy

from hypothesis import given
from hypothesis import strategies as st

from keyturn.go.encoding import equal
from keyturn.webhook.patches import json_patch

trees = st.recursive(
    st.sampled_from([None, "", "a", 0, 1, True]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["a", "", "/", "~1", "0"]), inner),
    max_leaves=10,
)


def patched(root, patch):
    root = copy.deepcopy(root)
    for operation in patch:
        *steps, last = (step.replace("~1", "/").replace("~0", "~") for step in operation["path"].split("/")[1:])
        holder = root
        for step in steps:
            holder = holder[int(step) if isinstance(holder, list) else step]
        place = int(last) if isinstance(holder, list) else last
        if operation["op"] != "add":
            del holder[place]
        if operation["op"] != "remove":
            (holder.insert if isinstance(holder, list) else holder.__setitem__)(place, operation["value"])
    return root


@given(trees, trees)
def test_a_patch_turns_the_old_into_the_new(old, new):
    assert equal(patched({"k": old}, json_patch({"k": old}, {"k": new})), {"k": new})
    assert not list(json_patch(old, copy.deepcopy(old)))


def test_only_what_changed_is_named():
    old = {"data": {"empty": "", "a/b": "1"}, "items": [{"name": "x"}, {"name": "y"}]}
    new = {"data": {"empty": "", "a/b": "2"}, "items": [{"name": "w"}, {"name": "x"}, {"name": "y"}]}

    assert list(json_patch(old, new)) == [
        {"op": "replace", "path": "/data/a~1b", "value": "2"},
        {"op": "add", "path": "/items/0", "value": {"name": "w"}},
    ]
