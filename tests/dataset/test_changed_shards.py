"""A shard that has changed gives `StaleIndexError`, never another member's bytes."""

import os
import subprocess
import tarfile

import pytest
from reading_support import FORMATS, WAYS, by_iteration, by_take

import ultar_dataloader as ultar
from support import numbered_members, numbers_of, write_tar

MEMBERS = [("a.txt", b"first"), ("b.txt", b"other"), ("c.txt", b"third")]
STALE = r"a\.tar.*ultar-index"

CHANGES = {
    "renamed": lambda shard: write_tar(shard, [("x" + name, x) for name, x in MEMBERS]),
    "swapped": lambda shard: write_tar(shard, [MEMBERS[0], MEMBERS[2], MEMBERS[1]]),
    "resized_member": lambda shard: write_tar(shard, [*MEMBERS[:2], ("c.txt", b"3")]),
    "shifted": lambda shard: write_tar(shard, [("0.txt", bytes(20_000)), *MEMBERS]),
    "truncated": lambda shard: os.truncate(shard, 2562),
    "zeroed": lambda shard: shard.write_bytes(bytes(shard.stat().st_size)),
}


def append_with_tar(shard):
    size = shard.stat().st_size
    (shard.parent / "d.txt").write_bytes(b"added")
    subprocess.run(["tar", "-rf", shard, "-C", shard.parent, "d.txt"], check=True)
    assert shard.stat().st_size == size


@pytest.fixture
def shard(tmp_path):
    return write_tar(tmp_path / "a.tar", MEMBERS)


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_before_opening_is_noticed(shard, change, fmt):
    ultar.index(shard.parent, fmt=fmt)
    CHANGES[change](shard)
    for way, path in [*((way, shard) for way in WAYS), (by_iteration, shard.parent)]:
        payloads = []
        with pytest.raises(ultar.StaleIndexError, match=STALE):
            payloads.extend(sample["txt"] for sample in way(path))
        assert payloads == [payload for _, payload in MEMBERS[: len(payloads)]]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_under_an_open_file_is_noticed(shard, change, backend):
    dataset = ultar.Dataset(shard, io=backend)
    assert dataset[2]["txt"] == b"third"
    CHANGES[change](shard)
    with pytest.raises(ultar.StaleIndexError, match=STALE):
        dataset[2]


@pytest.mark.parametrize("way", WAYS)
def test_a_rewrite_with_the_same_names_and_sizes_is_noticed(shard, way):
    ultar.index(shard)
    write_tar(shard, [(name, payload.upper()) for name, payload in MEMBERS], mtime=1)
    with pytest.raises(ultar.StaleIndexError, match=STALE):
        list(way(shard))


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_names_that_differ_only_in_their_long_name_blocks_are_told_apart(tmp_path, format, fmt):
    members = [("n" * 150 + name, payload) for name, payload in MEMBERS]
    shard = write_tar(tmp_path / "a.tar", members, format=format)
    ultar.index(shard, fmt=fmt)
    write_tar(shard, members[::-1], format=format)
    with pytest.raises(ultar.StaleIndexError, match=STALE):
        ultar.Dataset(shard)[2]


@pytest.mark.parametrize("way", WAYS)
def test_a_member_appended_within_the_padding_is_noticed(shard, way):
    ultar.index(shard)
    append_with_tar(shard)
    with pytest.raises(ultar.StaleIndexError, match=STALE):
        list(way(shard))
    ultar.index(shard)
    assert [sample["txt"] for sample in way(shard)][2:] == [b"third", b"added"]


@pytest.mark.filterwarnings("ignore:.*has no rows:ultar_dataloader.UltarWarning")
@pytest.mark.parametrize("path", [".", "a.tar"])
def test_a_member_appended_to_a_shard_without_rows_is_noticed(tmp_path, path):
    shard = write_tar(tmp_path / "a.tar", [])
    ultar.index(tmp_path)
    append_with_tar(shard)
    with pytest.raises(ultar.StaleIndexError, match=STALE):
        by_take(tmp_path / path)


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("way", WAYS)
def test_an_edit_that_leaves_the_headers_gives_the_new_bytes(shard, way, fmt):
    ultar.index(shard, fmt=fmt)
    shard.write_bytes(shard.read_bytes().replace(b"other", b"fresh"))
    assert [sample["txt"] for sample in way(shard)] == [b"first", b"fresh", b"third"]


def test_a_dataset_opened_before_a_new_index_is_stale_and_the_next_is_not(tmp_path):
    shard = write_tar(tmp_path / "a.tar", numbered_members([1, 2]))
    before = ultar.Dataset(tmp_path)
    ultar.index(write_tar(shard, numbered_members([3, 4])))
    with pytest.raises(ultar.StaleIndexError, match=STALE):
        before[0]
    assert numbers_of(ultar.Dataset(tmp_path)) == [3, 4]


def test_a_shard_that_vanishes_is_named_and_can_come_back(shard, backend):
    dataset = ultar.Dataset(shard, io=backend)
    away = shard.rename(shard.with_name("away"))
    with pytest.raises(ultar.DamagedShardError, match=r"a\.tar: cannot be opened"):
        dataset[0]
    away.rename(shard)
    assert dataset[0]["txt"] == b"first"
