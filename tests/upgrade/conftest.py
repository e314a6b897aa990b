"""Each test has a release store something in the cluster, and then runs today's command on it.

Only the release's side of a test may look into a stored format, to make sure that the case is the intended one.
Today's side is judged by what users see, so that it is free to migrate what it finds.
"""

import pytest

from tests.conftest import unavailable
from tests.rotation.conftest import database, hurried  # noqa: F401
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
