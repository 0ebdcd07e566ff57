"""`Dataset.open` and `decode.file`: payloads as files."""

import pickle
import random

import pytest

import ultar_dataloader as ultar
from support import flip_bit_in, write_tar
from ultar_dataloader import decode
from ultar_dataloader.cli import main

VIDEO = random.Random(0).randbytes(2**21) + b"compressible" * 2**17
MEMBERS = {"a.mp4": b"short", "b.cls": b"1", "b.mp4": VIDEO, "c.mp4": b"", "d.cls": b"2"}


@pytest.fixture
def data(tmp_path):
    return write_tar(tmp_path / "data" / "a.tar", MEMBERS).parent


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_file_gives_any_range_and_fetches_little_else(data, is_stored):
    if is_stored:
        assert main(["commit", str(data)]) == main(["push", str(data), f"{data}-store"]) == 0
    dataset, rng = ultar.Dataset(f"{data}-store" if is_stored else data), random.Random(0)
    with dataset.open(1, "webm;MP4") as file:
        file.seek(2**20)
        assert file.read(1024) == VIDEO[2**20 :][:1024]
        assert 1024 <= dataset.stats()["bytes_fetched"] < 2**18
        for _ in range(200):
            start, size = rng.randrange(len(VIDEO) + 99), rng.choice([0, 1, 5000, 200_000])
            assert file.seek(start) == start
            assert file.read(size) == VIDEO[start : start + size]
        assert file.seek(-10, 2) and file.read() == VIDEO[-10:]
        with pytest.raises(OSError):
            file.seek(-1)
    copy = pickle.loads(pickle.dumps(dataset))
    assert [copy.open(row, "mp4").read() for row in (0, 1, -2)] == [b"short", VIDEO, b""]
    with pytest.raises(KeyError, match="row 3 has no field 'mp4'"):
        dataset.open(3, "mp4")


def test_reading_on_takes_few_requests(data):
    dataset = ultar.Dataset(data)
    file = dataset.open(1, "mp4")
    assert b"".join(iter(lambda: file.read(4096), b"")) == VIDEO
    assert dataset.stats()["requests"] < 40


def test_files_follow_subsets_joins_and_mixes(data, tmp_path):
    side = write_tar(tmp_path / "side" / "a.tar", {"d.mp4": b"joined", "a.mp4": b"newer"})
    joined = ultar.Dataset(data).select([3, 2, 0]).join(side, "left", prefer="right")
    assert [joined.open(row, "mp4").read() for row in range(3)] == [b"joined", b"", b"newer"]
    mixed = ultar.mix([joined, ultar.Dataset(data)], limit=7, decode={"mp4": decode.file})
    samples = list(mixed)
    assert mixed.stats()["bytes_fetched"] < 2**16
    plain = [x.get("mp4") for x in mixed.stream(decode=None)]
    assert [x["mp4"].read() if "mp4" in x else None for x in samples] == plain


@pytest.mark.parametrize("piece_bytes", [1000, 2**20])
def test_a_member_that_is_read_in_pieces_is_checked_at_its_end(data, piece_bytes):
    def read_through():
        file = dataset.open(1, "mp4")
        file.seek(-10, 2)
        file.read()
        file.seek(0)
        return b"".join(iter(lambda: file.read(piece_bytes), b""))

    ultar.index(data, checksums=True)
    dataset = ultar.Dataset(data)
    assert read_through() == VIDEO
    flip_bit_in(data / "a.tar", VIDEO[:100])
    with pytest.raises(ultar.DamagedShardError, match=r"a\.tar.*'mp4' of the key 'b'.*checksum"):
        read_through()


def test_a_changed_shard_gives_an_error_and_no_bytes(data):
    ultar.index(data, checksums=True)
    dataset = ultar.Dataset(data)
    flip_bit_in(data / "a.tar", VIDEO)
    with pytest.raises(ultar.DamagedShardError, match="checksum"):
        dataset.open(1, "mp4").read()
    file = dataset.open(1, "mp4")
    file.seek(2**20)
    write_tar(data / "a.tar", MEMBERS, mtime=5)
    with pytest.raises(ultar.StaleIndexError):
        file.read(10)
