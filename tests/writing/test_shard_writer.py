"""`ultar.ShardWriter`."""

import errno
import gzip
import io
import os
import subprocess
import sys

import numpy as np
import pytest
from packing_support import as_files, command, pack, packed, pairs, shard_bytes, write_files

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
        *({"__key__": "a", field: [1]} for field in ["jpg", "avif", "m4a", "pkl", "npz", "cls"]),
        *({"__key__": "a", field: "cat.jpg"} for field in ["jpg", "png.gz", "json", "cls"]),
        *({"__key__": "a", field: np.arange(2)} for field in ["txt", "cls", "npz", "mp4"]),
        *({"__key__": "a", "cls": value} for value in [1.5, float("inf"), float("nan")]),
        {"__key__": "a", "npz": {"x": object()}},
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
    first, second = (ultar.ShardWriter(tmp_path, append=True) for _ in range(2))
    with first, second:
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
        with ultar.ShardWriter(tmp_path / "train-%04d.tar", append=True) as writer:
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


def write(place, numbers, **options):
    with ultar.ShardWriter(place, shard_size="6KB", **options) as writer:
        for number in numbers:
            writer.write(sample(number))
    return writer


def numbers_in(folder):
    return [int(row["__key__"]) for row in ultar.Dataset(folder, build_index=False)]


def interrupted(count):
    yield from range(count)
    raise KeyError


@pytest.mark.parametrize("name", ["", "train-%03d.tar"])
def test_a_second_run_must_say_what_becomes_of_the_first(tmp_path, name):
    write(tmp_path / name, range(7))
    ultar.index(tmp_path)
    with pytest.raises(ultar.PackError, match=r"overwrite=True.*append=True"):
        write(tmp_path / name, range(7))
    with pytest.raises(ValueError, match="either"):
        write(tmp_path / name, [], append=True, overwrite=True)
    for _ in range(2):
        write(tmp_path / name, [20, 21, 22], append=True)
        assert numbers_in(tmp_path) == [*range(7), 20, 21, 22]
    write(tmp_path / name, [0, 1, 9], overwrite=True)
    assert numbers_in(tmp_path) == [0, 1, 9] and len(list(tmp_path.glob("*.utix"))) == 2
    write(tmp_path / name, [], overwrite=True)
    assert shard_bytes(tmp_path) == {}


@pytest.mark.parametrize("way", ["append", "overwrite"])
def test_a_killed_run_is_finished_either_way(tmp_path, way):
    with pytest.raises(KeyError):
        write(tmp_path, interrupted(5))
    (tmp_path / "shard-000001.tar.utix").unlink()
    assert write(tmp_path, range(7), **{way: True}).shards == ultar.Dataset(tmp_path).shards
    assert numbers_in(tmp_path) == list(range(7))


def test_a_shard_that_differs_only_late_in_a_payload_is_appended(tmp_path):
    for end in (b"a", b"b"):
        with ultar.ShardWriter(tmp_path, append=True) as writer:
            writer.write({"__key__": "0", "bin": bytes(100_000) + end})
    assert [row["bin"][-1:] for row in ultar.Dataset(tmp_path)] == [b"a", b"b"]


def test_writers_of_other_names_leave_each_other_alone(tmp_path):
    for options in ({}, {"overwrite": True}):
        for rank in (11, 1):
            write(tmp_path / f"part{rank}%03d.tar", [rank], **options)
    assert numbers_in(tmp_path) == [1, 11]


@pytest.mark.parametrize("overwrite", [False, True])
def test_of_two_writers_of_one_name_the_slower_fails(tmp_path, overwrite):
    if overwrite:
        write(tmp_path, [0])
    slower = ultar.ShardWriter(tmp_path, overwrite=overwrite)
    slower.write(sample(1))
    write(tmp_path, [2, 3], overwrite=overwrite)
    with pytest.raises(ultar.PackError, match="another writer"):
        slower.close()
    assert numbers_in(tmp_path) == [2, 3]


def test_overwrite_spares_the_old_shards_of_a_run_that_fails_early_or_reads_them(tmp_path):
    write(data := tmp_path / "data", range(5))
    with pytest.raises(KeyError):
        write(data, interrupted(1), overwrite=True)
    (tmp_path / "link").symlink_to("data")
    writer = ultar.ShardWriter(data, overwrite=True)
    with pytest.raises(ultar.PackError, match="would remove"):
        writer.write(ultar.Dataset(tmp_path / "link")[0])
    writer.close()
    assert numbers_in(data) == list(range(5))


def test_overwrite_destroys_no_version(tmp_path):
    write(tmp_path / "sub", range(3))
    assert command("delete", tmp_path, "0001").status == 0
    with pytest.raises(ultar.PackError, match="a version has"):
        write(tmp_path / "sub", range(3), overwrite=True)
    write(tmp_path / "sub", range(3), append=True)
    for number in (7, 8):
        write(tmp_path / "sub/then-%d.tar", [number], overwrite=True)
    assert numbers_in(tmp_path) == [0, 2, 8] and len(ultar.Dataset(tmp_path, version=1)) == 2


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_value_is_written_as_its_name_says_and_decoded_as_it_was(tmp_path, suffix):
    array = np.arange(6).reshape(2, 3).T
    given = {"json": {"a": ["é"]}, "jsn": array, "txt": "é", "cls": True, "cls2": np.float32(3)}
    given |= {"npy": [1, 2], "npz": {"file": array, "b": 2}, "bin": b"raw", "s.json": "[1]"}
    with ultar.ShardWriter(tmp_path / "a") as writer:
        writer.write({"__key__": "a", **{name + suffix: x for name, x in given.items()}})
    dataset = ultar.Dataset(tmp_path / "a")
    back = {name.removesuffix(suffix): x for name, x in next(dataset.stream(decode=True)).items()}
    expected = given | {"s.json": [1], "__key__": "a", "__url__": writer.shards[0]}
    np.testing.assert_equal(back, expected)
    stored = (gzip.decompress if suffix else bytes)(dataset[0]["npz" + suffix])
    assert np.array_equal(np.load(io.BytesIO(stored))["file"], array)
    with ultar.ShardWriter(tmp_path / "b") as writer:
        writer.write(dataset[0])
    assert shard_bytes(tmp_path / "a") == shard_bytes(tmp_path / "b")


def test_a_writer_that_is_never_closed_loses_nothing(tmp_path):
    ultar.ShardWriter(tmp_path).write(sample(1))
    code = "import sys, ultar_dataloader as u; w = u.ShardWriter(sys.argv[1], append=True); "
    code += "w.write({'__key__': '2', 'txt': ''})"
    done = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True)
    assert done.stderr == b"" and numbers_in(tmp_path) == [1, 2]
