"""`ultar.ShardWriter`."""

import errno
import os

import pytest
from packing_support import as_files, pack, packed, pairs, shard_bytes, write_files

import ultar_dataloader as ultar
from support import write_tar


def sample(number):
    return {"__key__": f"{number:04d}", "txt": f"é {number}", "bin": bytearray(number)}


def test_shards_are_indexed_while_the_writer_goes_on(tmp_path):
    with ultar.ShardWriter(tmp_path, shard_size="8KB") as writer:
        for number in range(10):
            writer.write(sample(number))
        assert 0 < len(ultar.Dataset(tmp_path, build_index=False)) < 10
    dataset = ultar.Dataset(tmp_path, build_index=False)
    assert dataset.shards == writer.shards and len(dataset) == 10
    assert (dataset[7]["txt"], dataset[7]["bin"]) == ("é 7".encode(), bytes(7))
    with pytest.raises(ultar.PackError, match="closed"):
        writer.write(sample(11))


def test_a_datasets_samples_give_the_bytes_that_pack_gave(tmp_path):
    pack(write_files(tmp_path / "src", pairs(range(20))), tmp_path / "a")
    with ultar.ShardWriter(tmp_path / "b") as writer:
        for row in ultar.Dataset(tmp_path / "a"):
            writer.write(row)
    assert shard_bytes(tmp_path / "a") == shard_bytes(tmp_path / "b")


def test_odd_keys_of_a_dataset_read_back(tmp_path):
    names = ["./a.JPG", "d/.jpg", "v.1/b.seg.png", "\udcff.x", "c..y", "e.", "k" * 300 + ".z"]
    source = ultar.Dataset(write_tar(tmp_path / "a.tar", [(name, b"1") for name in names]))
    with ultar.ShardWriter(tmp_path / "out") as writer:
        for row in source:
            writer.write(row)
    assert len(source) == len(names) and packed(tmp_path / "out") == as_files(source)


@pytest.mark.parametrize(
    "bad",
    [
        *({"__key__": k, "x": b""} for k in ["", "a.b", 7, "a\0", "../a", "__m__/a", "\ud800"]),
        *({"__key__": k, "x": b""} for k in ["0001", "__MACOSX/a", "k" * 20_000]),
        *({"__key__": "a", field: b""} for field in ["JPG", "x/y", 3]),
        *({"__key__": "a", "ok": b"", "x": value} for value in [object(), {1j}, [b""], "\ud800"]),
        {"__key__": "a", "jpg": [1]},
        {"__key__": "a"},
        {"x": b""},
        ("a", b""),
    ],
)
def test_a_sample_that_would_not_read_back_is_refused_and_harms_no_other(tmp_path, bad):
    with ultar.ShardWriter(tmp_path) as writer:
        writer.write(sample(1))
        with pytest.raises(ultar.SampleError):
            writer.write(bad)
        writer.write(sample(2))
    assert packed(tmp_path).keys() == {"0001.txt", "0001.bin", "0002.txt", "0002.bin"}


@pytest.mark.parametrize("has_links", [True, False])
def test_two_writers_never_take_one_name(tmp_path, monkeypatch, has_links):
    def refuse(*_):
        raise OSError(errno.EPERM, "no links")

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    with ultar.ShardWriter(tmp_path) as first, ultar.ShardWriter(tmp_path) as second:
        first.write(sample(1))
        second.write(sample(2))
    assert [row["__key__"] for row in ultar.Dataset(tmp_path)] == ["0002", "0001"]


def test_an_exception_leaves_only_whole_shards(tmp_path):
    with pytest.raises(KeyError), ultar.ShardWriter(tmp_path, shard_size=1) as writer:
        writer.write(sample(1))
        writer.write(sample(2))
        raise KeyError
    assert sorted(os.listdir(tmp_path)) == ["shard-000000.tar", "shard-000000.tar.utix"]


def test_a_full_disk_closes_the_writer(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    writer = ultar.ShardWriter(tmp_path, shard_size=1)
    writer.write(sample(1))
    monkeypatch.setattr(os, "fsync", fail)
    for message in ("No space left", "closed"):
        with pytest.raises(ultar.PackError, match=message):
            writer.write(sample(2))
    assert os.listdir(tmp_path) == []


def test_a_manifest_above_that_lists_a_removed_shard_is_not_believed(tmp_path):
    for count in (1, 3):
        (tmp_path / "out/shard-000000.tar").unlink(missing_ok=True)
        with ultar.ShardWriter(tmp_path / "out") as writer:
            for number in range(count):
                writer.write(sample(number))
        assert len(list(ultar.Dataset(tmp_path))) == count
        ultar.index(tmp_path)


def test_a_pattern_names_the_shards_and_flush_finishes_one(tmp_path):
    for key in "ac":
        with ultar.ShardWriter(tmp_path / "train-%04d.tar") as writer:
            writer.write({"__key__": key, "cls": 7, "json": {"é": [1.5, None]}, "txt": None})
            writer.flush()
            writer.flush()
            assert list(ultar.Dataset(writer.shards, build_index=False)[0].items())[2:] == [
                ("cls", b"7"),
                ("json", '{"é":[1.5,null]}'.encode()),
            ]
            writer.write({"__key__": key * 2, "txt": ""})
    names = sorted(path.name for path in tmp_path.glob("*.tar"))
    assert names == [f"train-000{number}.tar" for number in range(4)]
