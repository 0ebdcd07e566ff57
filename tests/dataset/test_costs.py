"""What opening and reading take as datasets grow, counted in reads and calls."""

import cProfile
import os
import pstats
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import ultar_dataloader as ultar
from support import link_shards, numbered_members, numbers_of, write_numbered, write_tar


def linked(tmp_path, *, shard_count, row_count):
    seed = write_tar(tmp_path / "seed.tar", numbered_members(range(row_count)))
    return link_shards(tmp_path / "data" / "train", seed, shard_count)


NAMES = [f"{number:05d}.tar" for number in range(40)]


@pytest.mark.parametrize("paths", ["{00000..00039}.tar", "*.tar", NAMES[::-1]])
@pytest.mark.parametrize("place", ["beside", "above", "index_dir", "working folder"])
def test_named_shards_are_opened_from_the_manifest(tmp_path, monkeypatch, paths, place):
    folder = indexes = linked(tmp_path, shard_count=40, row_count=3)
    options = {}
    if place == "above":
        (folder / "ultar.manifest").unlink()
        ultar.index(folder.parent)
    elif place == "index_dir":
        indexes = options["index_dir"] = tmp_path / "indexes"
        ultar.index(folder, out_dir=indexes)
    monkeypatch.chdir(folder)
    start = "" if place == "working folder" else f"{folder}/"
    given = start + paths if isinstance(paths, str) else [start + name for name in paths]
    expected = ultar.Dataset(given, **options).shards
    # Opening would stumble over any index that it read.
    for index in indexes.glob("*.utix"):
        index.write_bytes(b"")
    dataset = ultar.Dataset(given, **options)
    assert len(dataset) == 120 and dataset.shards == expected
    with pytest.raises(ultar.DamagedIndexError):
        dataset[0]


def test_the_manifest_does_not_vouch_for_a_named_shard_or_index_that_is_gone(tmp_path):
    folder = linked(tmp_path, shard_count=40, row_count=3)
    (folder / "00005.tar.utix").unlink()
    assert numbers_of(ultar.Dataset(folder / "{00000..00039}.tar")) == [0, 1, 2] * 40
    (folder / "00007.tar").unlink()
    with pytest.raises(ultar.UltarError, match=r"00007\.tar"):
        ultar.Dataset(folder / "{00000..00039}.tar")


def test_shuffled_rows_share_the_reads_of_indexes_that_outgrow_their_cache(tmp_path):
    folder = linked(tmp_path, shard_count=1500, row_count=2000)
    dataset = ultar.Dataset(folder, fields=["txt"])
    tight, roomy = (
        dataset.stream(shuffle=True, limit=60_000, budget_bytes=size) for size in (2**22, 2**32)
    )
    for sample, expected in zip(tight, roomy, strict=True):
        assert sample == expected
    assert 0 < tight.stats()["index_requests"] < 0.3 * 60_000


def test_threads_share_a_reader_and_leave_no_threads_of_its_own_behind(tmp_path):
    dataset = ultar.Dataset(write_numbered(tmp_path, [20] * 50))
    before = len(os.listdir("/proc/self/task"))
    with ThreadPoolExecutor(32) as pool:
        assert numbers_of(pool.map(dataset.__getitem__, range(1000))) == list(range(1000))
        assert all(len(x) == 50 for x in pool.map(dataset.take, [range(0, 1000, 20)] * 64))
    deadline = time.monotonic() + 30
    while len(os.listdir("/proc/self/task")) > before:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_work_of_a_mix_grows_in_step_with_its_sources(tmp_path):
    dataset = ultar.Dataset(write_numbered(tmp_path, [5]))
    subset = dataset.select([3, 1])

    def call_count(count):
        with cProfile.Profile() as profile:
            assert len(list(ultar.mix([dataset, subset] * count, limit=10))) == 10
        return pstats.Stats(profile).total_calls

    call_count(1)
    assert call_count(200) <= 12 * call_count(20)
