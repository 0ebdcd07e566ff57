"""One dataset for the tests that only read."""

import pytest

import ultar_dataloader as ultar
from support import write_numbered


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """600 rows in 150 shards, with all indexes."""
    folder = write_numbered(tmp_path_factory.mktemp("data"), [4] * 150, padding=4000)
    ultar.index(folder, keys=True)
    return folder
