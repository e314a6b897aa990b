import base64

import pytest

from tests.support.signin import Plugin, write_config


@pytest.fixture
def config(testbed_state, programs, tmp_path):
    """Call it, with a user's settings and any of the cluster's, for a kubeconfig of the testbed's API server."""

    def write(user=None, **settings):
        authority = base64.b64encode(testbed_state.ca_file.read_bytes()).decode()
        settings = {name.replace("_", "-"): given for name, given in settings.items()}
        cluster = {"server": testbed_state.server, "certificate-authority-data": authority, **settings}
        user = {"token": testbed_state.token} if user is None else user
        return write_config(tmp_path / "config", cluster=cluster, user=user)

    return write


@pytest.fixture
def token(testbed_state):
    """The token of the user `admin`."""
    return testbed_state.token


@pytest.fixture
def certificate(testbed_state):
    """The certificate and key of the user `kube-apiserver`: the server's own are from the authority for clients."""
    return tuple((testbed_state.folder / name).read_text() for name in ("tls.crt", "tls.key"))


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path)
