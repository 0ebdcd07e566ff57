"""Input that is compressed, missing, or something else altogether."""

import bz2
import gzip
import lzma
import os
import shutil
import subprocess

import pytest
from handmade import END, files_under, index_one, layout_of, member, members, put, refusal

from support import index_reports

TAR = members("a.x b.x") + END


def zstd(data):
    if not shutil.which("zstd"):
        pytest.skip("zstd is not installed")
    return subprocess.run(["zstd"], input=data, capture_output=True, check=True).stdout


@pytest.mark.parametrize("name", ["a.tar", "a.dat"])
@pytest.mark.parametrize(
    ("kind", "compress", "way_out"),
    [
        ("zstd", zstd, "zstd -dc"),
        ("xz", lzma.compress, "xz -dc"),
        ("bzip2", bz2.compress, "bzip2 -dc"),
    ],
)
def test_compressed_data_is_named_with_the_way_out(tmp_path, name, kind, compress, way_out):
    error = refusal(put(tmp_path / name, compress(TAR)))
    assert f"at byte 0, this is {kind} data" in error
    assert way_out in error


@pytest.mark.parametrize("suffix", ["tar.zst", "tar.xz", "tar.bz2"])
def test_a_compressed_shard_in_a_folder_is_reported(tmp_path, suffix):
    put(tmp_path / f"a.{suffix}", lzma.compress(TAR))
    put(tmp_path / "b.tar", TAR)
    assert [x["status"] for x in index_reports(tmp_path, status=1)] == ["failed", "indexed"]


def test_a_compressed_shard_beside_its_plain_form_is_left_alone(tmp_path):
    put(tmp_path / "a.tar.gz", gzip.compress(TAR))
    shard = put(tmp_path / "a.tar", TAR)
    assert index_one(tmp_path)["path"] == str(shard)


@pytest.mark.parametrize("name", ["BZh91.x", "PK\x03\x04.x"])
def test_a_name_that_looks_like_a_magic_number_is_only_a_name(tmp_path, name):
    shard = put(tmp_path / "a.tar", member(name), END)
    index_one(shard)
    assert layout_of(shard) == [name]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "the file is empty"),
        (TAR[:300], "cut short at 300 bytes"),
        (b"<html>Not found</html>\n" * 99, "not a tar"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=["empty", "short", "html", "lfs"],
)
def test_other_files_fail_with_an_offset_and_a_cause(tmp_path, data, cause):
    error = refusal(put(tmp_path / "a.tar", data))
    assert "at byte 0" in error
    assert cause in error


@pytest.mark.parametrize(
    "make",
    [lambda path: None, lambda path: path.symlink_to("gone"), os.mkfifo],
    ids=["missing", "dangling link", "pipe"],
)
def test_what_cannot_be_opened_fails_alone(tmp_path, make, backend):
    make(tmp_path / "a.tar")
    shards = [tmp_path / "a.tar", put(tmp_path / "b.tar", TAR)]
    bad, good = index_reports(*shards, "--io", backend, status=1)
    assert bad["error"].startswith(f"{shards[0]}: cannot be opened: ")
    assert good["status"] == "indexed"
    assert files_under(tmp_path) == ["b.tar", "b.tar.utix"]
