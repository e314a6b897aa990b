"""Each test has a release store something in the cluster, and then runs today's command on it.

Only the release's side of a test may look into a stored format, to make sure that the case is the intended one.
Today's side is judged by what users see, so that it is free to migrate what it finds.
"""

import sys

import pytest

from tests.conftest import unavailable
from tests.controller.conftest import controller  # noqa: F401
from tests.rotation.conftest import database, hurried  # noqa: F401
from tests.support.controller import Controller
from tests.upgrade.release import RELEASES, Release, unpack


@pytest.fixture(scope="session", params=RELEASES)
def release_folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    try:
        unpack(request.param, folder)
    except LookupError as error:
        unavailable(str(error))
    return folder


@pytest.fixture
def release(release_folder, hurried):  # noqa: F811
    """The released command. Today's is the `keyturn` fixture, with its settling times shortened."""
    command = Release(release_folder)
    yield command
    command.close()


@pytest.fixture
def released_controller(cluster, release, tmp_path):
    """Starts the release's controller, as the `controller` fixture starts today's."""
    log = tmp_path / "released-controller.log"

    def start(*flags, until="running", env=None):
        running = Controller(release, cluster, log, *flags, env=env)
        running.wait_for(until)
        return running

    yield start
    sys.stdout.write(f"{log.name}:\n{log.read_text()}" if log.exists() else "")
