import inspect

import pytest

from keyturn.stores.store import Store
from keyturn.stores.store_types import STORE_TYPES
from testbed.tools import REPOSITORY


@pytest.mark.parametrize("name", STORE_TYPES)
def test_each_type_names_a_store_that_is_opened_with_the_settings(name):
    store_class = STORE_TYPES[name].load()
    assert Store in store_class.__mro__
    assert store_class.read is not Store.read
    assert list(inspect.signature(store_class.__init__).parameters)[:2] == ["self", "settings"]


@pytest.mark.parametrize("name", STORE_TYPES)
def test_each_type_is_documented(name):
    assert f"`{name}`" in (REPOSITORY / "docs/stores.md").read_text()
