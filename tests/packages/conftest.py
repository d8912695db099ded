"""A run boots one system at a time, since all would take the same ports and control group."""

import pytest

import roots
from server import Server


def pytest_addoption(parser):
    parser.addoption("--release", choices=roots.CODENAMES, required=True)


@pytest.fixture(scope="session")
def release(request):
    return request.config.getoption("release")


@pytest.fixture(scope="session")
def boot(release, tmp_path_factory):
    return lambda: Server(release, tmp_path_factory.mktemp(release) / "console")
