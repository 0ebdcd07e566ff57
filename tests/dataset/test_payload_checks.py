"""A payload that has changed is an error on every way to it, and another dataset's identity."""

import os
import random
import shutil
import zlib

import pytest
from reading_support import WAYS

import ultar_dataloader as ultar
from format_reader import read_index
from support import flip_bit_in, run_index, write_tar
from ultar_dataloader.cli import main


def tokens(tokenizer):
    """Members whose headers do not depend on the tokenizer."""
    return [(f"{row:06d}.bin", f"<{tokenizer}{row:05d}>".encode() * 200) for row in range(12)]


def with_writer(folder, members):
    with ultar.ShardWriter(folder) as writer:
        for name, payload in members:
            writer.write({"__key__": name[:6], "bin": payload})
    return str(next(folder.glob("*.tar")))


def with_tarfile(folder, members):
    ultar.index(write_tar(folder / "0.tar", members), checksums=True)
    return str(folder / "0.tar")


@pytest.mark.parametrize("write", [with_writer, with_tarfile])
@pytest.mark.parametrize("way", WAYS)
def test_a_flipped_bit_names_the_shard_the_key_and_the_field(tmp_path, write, way):
    shard = write(tmp_path, tokens("a"))
    assert len(list(way(shard))) == 12
    flip_bit_in(shard, tokens("a")[5][1])
    with pytest.raises(ultar.UltarError, match=r"(?s)\.tar(?=.*000005)(?=.*bin).*checksum"):
        list(way(shard))


def test_a_mismatch_obeys_on_error_and_is_found_by_verify(tmp_path, capsys):
    shard = with_tarfile(tmp_path, tokens("a"))
    for row in (5, 7):
        flip_bit_in(shard, tokens("a")[row][1])
    stream = ultar.Dataset(shard).stream(on_error="replace", batch_size=12, columns=True)
    (batch,) = stream
    assert len(batch["bin"]) == 12
    assert set(batch["bin"]) == {x for name, x in tokens("a") if name[5] not in "57"}
    assert stream.stats()["errors"] >= 2
    assert main(["verify", shard]) == 1
    assert "000005" in capsys.readouterr().out


def test_checksums_are_right_for_members_of_any_size(tmp_path, backend):
    chance = random.Random(0)
    sizes = [0, 1, 15, 16, 63, 64, 65, 255, 256, 511, 512, 513, 4097, 70_001, 9_000_003, 3]
    payloads = [chance.randbytes(size) for size in sizes]
    shard = write_tar(tmp_path / "0.tar", [(f"{i}.x", x) for i, x in enumerate(payloads)])
    assert run_index(shard, "--checksums", "--io", backend).returncode == 0
    rows = read_index(tmp_path / "0.tar.utix")[1]
    assert [row["members"][b"x"]["checksum"] for row in rows] == list(map(zlib.crc32, payloads))
    assert [row["x"] for row in ultar.Dataset(shard, io=backend)] == payloads


def test_a_state_is_refused_by_other_payloads_under_the_same_headers(tmp_path):
    old, new = (ultar.Dataset(write_tar(tmp_path / f"{x}.tar", tokens(x))) for x in "ab")
    assert old.identity != new.identity
    for make in (lambda x: x.stream(), lambda x: x.select([1]).stream(), lambda x: ultar.mix([x])):
        with pytest.raises(ultar.CheckpointError, match="payloads"):
            make(new).load_state_dict(make(old).state_dict())


def test_a_copy_keeps_its_identity_however_it_is_indexed(tmp_path, backend):
    shard = write_tar(tmp_path / "a.tar", tokens("a"))
    copy = shutil.copy(shard, tmp_path / "copy.tar")
    os.utime(copy, (1, 1))
    ultar.index(copy, io=backend, checksums=True)
    assert ultar.Dataset(copy).identity == ultar.Dataset(shard, io="threads").identity
