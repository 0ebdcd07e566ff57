"""Small datasets that the tests of streams share."""

import functools

import pytest

import ultar_dataloader as ultar
from support import write_numbered


@pytest.fixture(scope="session")
def numbered(tmp_path_factory):
    """Gives a dataset of that many rows, in up to three shards."""

    @functools.cache
    def make(row_count, *, prefix="", padding=0):
        counts = [row_count // 2, row_count // 3, row_count - row_count // 2 - row_count // 3]
        folder = tmp_path_factory.mktemp("numbered")
        write_numbered(folder, filter(None, counts), prefix=prefix, padding=padding)
        return ultar.Dataset(folder)

    return make
