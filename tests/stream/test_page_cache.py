"""Which streams fill the page cache. The others read a cold disk directly."""

import ctypes
import mmap
import os
import random
import resource
import tempfile
from pathlib import Path

import numpy as np
import pytest

import ultar_dataloader as ultar
from support import write_tar


def cached_share(path):
    mapped = np.memmap(path, mode="r")
    states = np.zeros(-(-len(mapped) // mmap.PAGESIZE), "u1")
    assert (
        ctypes.CDLL(None).mincore(mapped.ctypes, ctypes.c_size_t(len(mapped)), states.ctypes) == 0
    )
    return (states & 1).mean()


def cold_shard(folder, *, row_bytes):
    draw = random.Random(0)
    payloads = [draw.randbytes(draw.randrange(2 * row_bytes)) for _ in range(2**24 // row_bytes)]
    path = write_tar(folder / "0.tar", [(f"{n}.bin", x) for n, x in enumerate(payloads)])
    ultar.index(folder)
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_share(path):
        pytest.skip("this file system keeps its files in memory")
    return path, payloads


def is_whole(stream, payloads):
    return {int(x["__key__"]): x["bin"] for x in stream} == dict(enumerate(payloads))


@pytest.mark.parametrize("shuffle", [False, True])
def test_large_rows_are_cached_only_from_the_second_epoch_on(tmp_path, backend, shuffle):
    path, payloads = cold_shard(tmp_path, row_bytes=50_000)
    stream = ultar.Dataset(tmp_path, io=backend).stream(shuffle=shuffle, budget_bytes=2**24)
    assert is_whole(stream, payloads)
    assert cached_share(path) < 0.2
    assert is_whole(stream, payloads)
    assert cached_share(path) > 0.8


@pytest.mark.parametrize(
    ("row_bytes", "options", "is_cached"),
    [
        (50_000, {"page_cache": True}, True),
        (50_000, {"epochs": 2}, True),
        (5_000, {}, True),
        (5_000, {"page_cache": False}, False),
    ],
)
def test_the_cache_is_filled_where_it_pays_or_is_asked_for(tmp_path, row_bytes, options, is_cached):
    path, payloads = cold_shard(tmp_path, row_bytes=row_bytes)
    assert is_whole(ultar.Dataset(tmp_path).stream(shuffle=True, **options), payloads)
    assert (cached_share(path) > 0.5) == is_cached


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_a_cached_shard_of_another_user_is_not_read_from_the_disk():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        path, payloads = cold_shard(Path(folder), row_bytes=50_000)
        assert is_whole(ultar.Dataset(folder).stream(page_cache=True), payloads)
        stream, before = ultar.Dataset(folder).stream(), resource.getrusage(resource.RUSAGE_SELF)
        os.seteuid(65534)
        try:
            assert is_whole(stream, payloads)
        finally:
            os.seteuid(0)
        block_count = resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before.ru_inblock
        assert 512 * block_count < path.stat().st_size / 2
