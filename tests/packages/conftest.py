"""One system is booted at a time, since all would take the same ports and control groups."""

import pytest

import roots
from server import Server


@pytest.fixture(scope="session", params=roots.CODENAMES)
def release(request):
    return request.param


@pytest.fixture(scope="session")
def boot(release, tmp_path_factory):
    return lambda: Server(release, tmp_path_factory.mktemp(release) / "console")
