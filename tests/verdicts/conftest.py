from tests.delivery.conftest import api, site  # noqa: F401
