"""A damaged index raises `DamagedIndexError`, and never gives wrong rows."""

import shutil

import pytest
from reading_support import FORMATS, WAYS, by_take

import ultar_dataloader as ultar
from support import numbers_of, write_numbered

DAMAGE = {
    "emptied": lambda data: b"",
    "cut_early": lambda data: data[:20],
    "cut_late": lambda data: data[:-9],
    "zeroed": lambda data: bytes(len(data)),
    "text": lambda data: b"this is no index\n",
}


@pytest.fixture
def shard(tmp_path):
    return write_numbered(tmp_path, [5, 5]) / "0000.tar"


@pytest.fixture
def index(shard):
    return shard.with_suffix(".tar.utix")


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_reported_with_the_way_out_which_works(shard, index, damage, fmt):
    ultar.index(shard.parent, fmt=fmt)
    index.write_bytes(DAMAGE[damage](index.read_bytes()))
    for way, path in [*((way, shard) for way in WAYS), (by_take, shard.parent)]:
        with pytest.raises(ultar.DamagedIndexError, match=r"0000\.tar\.utix.*ultar-index"):
            list(way(path))
    ultar.index(shard, force=True)
    assert numbers_of(ultar.Dataset(shard.parent)) == list(range(10))


def test_no_flipped_bit_changes_a_sample(shard, index):
    expected = by_take(shard)
    intact = index.read_bytes()
    noticed_count = 0
    for offset in range(len(intact)):
        flipped = bytearray(intact)
        flipped[offset] ^= 1 << offset % 8
        index.write_bytes(flipped)
        try:
            assert by_take(shard) == expected, offset
        except ultar.DamagedIndexError:
            noticed_count += 1
    assert noticed_count > len(intact) / 2


def test_rows_of_intact_blocks_stay_readable(tmp_path, backend):
    dataset = ultar.Dataset(write_numbered(tmp_path, [768]), io=backend)
    index = tmp_path / "0000.tar.utix"
    intact = index.read_bytes()
    middle = len(intact) // 2
    index.write_bytes(intact[:middle] + bytes([intact[middle] ^ 1]) + intact[middle + 1 :])
    samples = []
    with pytest.raises(ultar.DamagedIndexError, match=r"block 1, at byte \d+"):
        samples.extend(dataset)
    assert numbers_of(samples) == list(range(256))
    with pytest.raises(ultar.DamagedIndexError):
        dataset.take([0, 300, 767])
    assert numbers_of(dataset.take([0, 767])) == [0, 767]


@pytest.mark.parametrize("fmt", FORMATS)
def test_another_shards_index_is_stale(shard, index, fmt):
    ultar.index(shard.parent, fmt=fmt)
    opened = ultar.Dataset(shard)
    shutil.copyfile(shard.with_name("0001.tar.utix"), index)
    with pytest.raises(ultar.StaleIndexError, match=r"0000\.tar"):
        opened[0]
    for way, path in [*((way, shard) for way in WAYS), (by_take, shard.parent)]:
        with pytest.raises(ultar.StaleIndexError, match=r"0000\.tar"):
            list(way(path))


def test_an_index_that_vanishes_is_named(shard, index):
    dataset = ultar.Dataset(shard)
    index.unlink()
    with pytest.raises(ultar.UltarError, match=r"0000\.tar\.utix: cannot be opened"):
        dataset[0]


@pytest.mark.parametrize("options", [{"force": True}, {"meta_rule": ".json:.n"}], ids=str)
def test_indexing_an_unchanged_shard_again_does_not_disturb_an_open_dataset(shard, options):
    dataset = ultar.Dataset(shard.parent)
    ultar.index(shard.parent, **options)
    assert numbers_of(dataset) == list(range(10))


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_manifest_does_no_harm(shard, damage):
    ultar.index(shard.parent)
    (manifest,) = (x for x in shard.parent.iterdir() if not x.name.startswith("000"))
    manifest.write_bytes(DAMAGE[damage](manifest.read_bytes()))
    assert numbers_of(ultar.Dataset(shard.parent, build_index=False)) == list(range(10))
