"""One viewer for all tests of a file."""

import pytest
from viewer_support import viewing, write_data


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("viewed") / "data")


@pytest.fixture(scope="module")
def viewer(data):
    with viewing(data) as viewer:
        yield viewer
