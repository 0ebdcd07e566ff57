"""Large payloads are read straight into their `bytes`, which must change nothing that users see."""

import gc
import os
import random

import pytest

import ultar_dataloader as ultar
from support import write_tar

ROW_COUNT = 400


@pytest.fixture
def members(tmp_path):
    chance = random.Random(0)
    sizes = [0, 700, 16_383, 16_384, 40_000, 130_001]
    made = {
        f"{row:04}.{field}": chance.randbytes(chance.choice(sizes))
        for row in range(ROW_COUNT)
        for field in ("a", "b")
    }
    write_tar(tmp_path / "0.tar", made.items())
    return made


def is_right(sample, members):
    return all(sample[field] == members[f"{sample['__key__']}.{field}"] for field in "ab")


def destinations_of(dataset):
    return [
        destination
        for loader in dataset._reader._tallies[0].loaders
        for destination in loader._destinations.values()
    ]


@pytest.mark.parametrize("io", ["auto", "threads"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_samples_that_are_kept_stay_right(tmp_path, members, io, shuffle):
    dataset = ultar.Dataset(tmp_path, io=io)
    samples, destinations = [], {}
    for sample in dataset.stream(shuffle=shuffle, epochs=2):
        samples.append(sample)
        destinations.update(
            (id(destination), destination) for destination in destinations_of(dataset)
        )
        assert sum(map(len, destinations_of(dataset))) < 10 << 20
    assert len(samples) == 2 * ROW_COUNT
    assert all(is_right(sample, members) for sample in samples)
    if not destinations:
        pytest.skip("this file system makes even cached reads wait")
    assert destinations.keys() <= {id(sample[field]) for sample in samples for field in "ab"}


def test_rows_that_repeat_within_a_read_each_get_their_bytes(tmp_path, members):
    rows = [row // 2 for row in range(2 * ROW_COUNT)]
    samples = list(ultar.Dataset(tmp_path).select(rows).stream(shuffle=False))
    assert [int(sample["__key__"]) for sample in samples] == rows
    assert all(is_right(sample, members) for sample in samples)


def test_a_shard_cut_in_mid_epoch_gives_an_error_and_no_unfilled_bytes(tmp_path, members):
    samples = iter(ultar.Dataset(tmp_path).stream(shuffle=False, budget_bytes=8 << 20))
    seen = [next(samples) for _ in range(ROW_COUNT // 2)]
    os.truncate(tmp_path / "0.tar", 1024)
    with pytest.raises(ultar.StaleIndexError):
        seen.extend(samples)
    assert all(is_right(sample, members) for sample in seen)


def test_a_stream_dropped_in_mid_epoch_writes_into_no_freed_memory(tmp_path, members):
    dataset = ultar.Dataset(tmp_path)
    for seed in range(10):
        cycle = [iter(dataset.stream(shuffle=True, seed=seed))]
        cycle.append(cycle)
        for _ in range(ROW_COUNT // 2):
            next(cycle[0])
        del cycle
        gc.collect(1)
        fresh = [b"\x01" * 40_000 for _ in range(100)]
        assert is_right(dataset[seed], members)
        assert all(each.count(1) == len(each) for each in fresh)
