"""`pack --version`: a version as plain shards."""

import pytest
from packing_support import command, pack, packed, pairs, shard_bytes, write_files

import ultar_dataloader as ultar
from support import write_tar

CORRECTED = pairs(set(range(20)) - {3}) | {"0005.txt": b"mended", "0005.json": b"{}"}


@pytest.fixture
def data(tmp_path):
    """Version 1 is as packed, 2 lacks a sample, and 3 corrects another."""
    folder = tmp_path / "data"
    pack(write_files(tmp_path / "src", pairs(range(20))), folder, "--shard-size", "20KB")
    overlay = write_tar(tmp_path / "fix.tar", [("0005.txt", b"mended"), ("0005.json", b"{}")])
    for words in [
        ("commit", folder, "-m", "first"),
        ("delete", folder, "0003"),
        ("commit", folder, "--overlay", overlay, "-m", "mend"),
    ]:
        result = command(*words)
        assert result.status == 0, result.err
    return folder


@pytest.mark.parametrize(("version", "expected"), [(1, pairs(range(20))), (3, CORRECTED)])
def test_a_version_is_written_with_its_corrections(data, tmp_path, version, expected):
    pack(data, tmp_path / "out", "--version", version)
    assert packed(tmp_path / "out") == expected


def test_a_version_is_written_from_a_store(data, tmp_path):
    assert command("push", data, tmp_path / "store").status == 0
    pack(tmp_path / "store", tmp_path / "out", "--version", 3)
    assert packed(tmp_path / "out") == CORRECTED


def test_an_unfinished_version_is_finished_and_never_mixed_with_another(data, tmp_path):
    out = tmp_path / "out"
    pack(data, out, "--version", 3, "--shard-size", "8KB")
    whole = shard_bytes(out)
    for name in list(whole)[2:]:
        (out / name).unlink()
    assert "new folder" in pack(data, out, "--version", 2, status=1).err
    for _ in range(2):
        pack(data, out, "--version", 3, "--shard-size", "8KB")
        assert shard_bytes(out) == whole
    assert "outside" in pack(data, data / "plain", "--version", 1, status=1).err
    assert "9" in pack(data, tmp_path / "other", "--version", 9, status=1).err
    assert "for files" in pack(data, out, "--version", 3, "--by-archive", status=2).err


def test_packing_again_undoes_no_deletion_or_correction(data, tmp_path):
    result = pack(write_files(tmp_path / "src", pairs([50])), data)
    assert "deleted from OUT\n  0003" in result.err and packed(data) == CORRECTED | pairs([50])


def test_a_version_is_copied_byte_for_byte_and_brings_no_purged_sample_back(tmp_path):
    data, out = (
        write_tar(tmp_path / "data/0.tar", {"a.gz": b"odd", "b.x": b""}).parent,
        tmp_path / "out",
    )
    assert command("commit", data).status == 0
    pack(data, out, "--version", 1)
    assert command("delete", out, "b").status == command("purge", out).status == 0
    assert "new folder" in pack(data, out, "--version", 1, status=1).err
    assert packed(out) == {"a.gz": b"odd"}


def test_rows_of_one_key_stay_apart(tmp_path):
    for field in ("a", "b"):
        write_tar(tmp_path / "data" / f"{field}.tar", [(f"0.{field}", b"x")])
    assert command("commit", tmp_path / "data", "-m", "first").status == 0
    pack(tmp_path / "data", tmp_path / "out", "--version", 1)
    assert [row["__key__"] for row in ultar.Dataset(tmp_path / "out")] == ["0", "0"]
