"""The files are as docs/formats.md describes them, and stay so.

tests/golden/ holds what each file looks like now, and tests/golden/1/ what version 1 wrote. For a
new format version, move the old file aside in that way, and copy the one that
`test_the_golden_files_are_written_byte_for_byte` leaves.
"""

import json
import os
import shutil
import struct
import tarfile
import zlib

import msgpack
import pytest
from handmade import END, FORMATS, index_of, index_one, link, member, put, rows_of

import ultar_dataloader as ultar
from format_reader import LOW_32, read_index, values_in, wyhash
from support import REPOSITORY, numbered_members, write_tar

GOLDEN = REPOSITORY / "tests" / "golden"
MTIME_NS = 1_700_000_000_123_456_000
ROWS = [
    ("d/a", {"txt": b"one", "json": b'{"label": 7, "size": [3, 4.5]}'}),
    ("d/" + "long" * 30, {"seg.png": b""}),
    ("d/caf\udce9", {"txt": b"one"}),
]


@pytest.fixture
def shard(tmp_path):
    shutil.copyfile(GOLDEN / "shard.tar", tmp_path / "shard.tar")
    return tmp_path / "shard.tar"


@pytest.mark.parametrize("fmt", FORMATS)
def test_the_golden_files_are_written_byte_for_byte(shard, fmt, backend):
    os.utime(shard, ns=(MTIME_NS, MTIME_NS))
    index_one(shard.parent, "--fmt", fmt, "--meta-rule", ".json:.label;.size[1]", "--io", backend)
    assert index_of(shard).read_bytes() == (GOLDEN / f"{fmt}.utix").read_bytes()
    if fmt == "msgpack":
        manifest = "ultar.manifest"
        assert shard.with_name(manifest).read_bytes() == (GOLDEN / manifest).read_bytes()


@pytest.mark.parametrize("fmt", FORMATS)
def test_the_golden_indexes_open_beside_a_copy_of_their_shard(shard, fmt):
    shutil.copyfile(GOLDEN / f"{fmt}.utix", index_of(shard))
    assert rows_of(shard) == ROWS


def test_the_golden_index_with_checksums_has_the_crc_of_each_payload(shard, backend):
    os.utime(shard, ns=(MTIME_NS, MTIME_NS))
    index_one(shard, "--checksums", "--meta-rule", ".json:.label;.size[1]", "--io", backend)
    assert index_of(shard).read_bytes() == (GOLDEN / "checksums.utix").read_bytes()
    found = [
        x["checksum"] for row in read_index(index_of(shard))[1] for x in row["members"].values()
    ]
    assert found == [zlib.crc32(payload) for _, fields in ROWS for payload in fields.values()]


def test_an_index_of_version_1_opens_and_is_current(shard):
    os.utime(shard, ns=(MTIME_NS, MTIME_NS))
    shutil.copyfile(GOLDEN / "1/msgpack.utix", index_of(shard))
    assert rows_of(shard) == ROWS
    assert index_one(shard)["status"] == "current"
    index_one(shard, "--force")
    assert index_of(shard).read_bytes() == (GOLDEN / "msgpack.utix").read_bytes()


@pytest.mark.parametrize("golden", [GOLDEN, GOLDEN / "1"])
def test_the_golden_manifest_is_believed(shard, golden):
    shutil.copy(golden / "ultar.manifest", shard.parent)
    put(index_of(shard), b"not opened")
    assert len(ultar.Dataset(shard.parent)) == len(ROWS)


def test_a_newer_version_is_refused_and_only_force_replaces_it(shard):
    newer = msgpack.packb({"format": "utix", "version": 4, "anything": "else"})
    put(index_of(shard), newer)
    with pytest.raises(ultar.DamagedIndexError, match=r"shard\.tar\.utix.*upgrade"):
        ultar.Dataset(shard)
    assert "upgrade" in index_one(shard, status=1)["error"]
    assert index_of(shard).read_bytes() == newer
    assert index_one(shard, "--force")["status"] == "indexed"


@pytest.mark.parametrize("count", [1, 256, 257, 600])
def test_msgpack_alone_finds_what_tarfile_finds(tmp_path, count):
    shard = write_tar(tmp_path / "a.tar", numbered_members(range(count), prefix="é/"))
    index_one(shard)
    header, rows, _ = read_index(index_of(shard))
    data = shard.read_bytes()
    found, payload_digest = [], 0
    for row in rows:
        for field, x in row["members"].items():
            start, end = 512 * x["header_start"], 512 * (x["header_start"] + x["header_length"])
            found.append(((row["key"] + b"." + field).decode(), start, end, x["size"]))
            start_check = wyhash(data[end:][: min(512, x["size"])]) & LOW_32
            payload_digest = wyhash(struct.pack("<I", start_check), payload_digest)
            assert x["header_check"] == wyhash(data[start:end]) & LOW_32
    with tarfile.open(shard) as tar:
        assert found == [(x.name, x.offset, x.offset_data, x.size) for x in tar]
    assert (header["shard_bytes"], header["payload_digest"]) == (len(data), payload_digest)
    assert header["shard_mtime_ns"] == shard.stat().st_mtime_ns
    assert header["first_header_check"] == rows[0]["members"][b"txt"]["header_check"]
    assert header["end_marker_offset"] == found[-1][2] + 512


def test_a_link_has_its_own_headers_and_the_summary_has_the_report(tmp_path):
    shard = put(tmp_path / "a.tar", member("README"), member("a.x"), link("b.y", "a.x"))
    report = index_one(shard, "--meta-rule", ".z:.v")
    header, rows, summary = read_index(index_of(shard))
    linked = rows[1]["members"][b"y"]
    assert (linked["header_start"], linked["link_start"], linked["link_length"]) == (2, 4, 1)
    assert linked["link_check"] == wyhash(link("b.y", "a.x")) & LOW_32
    assert header["end_marker_offset"] == 0
    assert header["options"] == wyhash(b"\0\0\0z\0.v\0\0")
    options = {"group": "key", "salvage": False, "checksums": False, "meta_rules": [".z:.v"]}
    options["key_rule"] = "first-dot"
    assert summary == options | {key: report[key] for key in ["warnings", "notices", "skipped"]}


@pytest.mark.parametrize(
    ("fmt", "read"),
    [("rows", values_in), ("jsonl", lambda data: list(map(json.loads, data.splitlines())))],
)
def test_the_older_formats_hold_one_map_a_row(tmp_path, fmt, read):
    pieces = [member("a.JPG"), member("b.x"), link("b.y", "a.JPG")]
    shard = put(tmp_path / "a.tar", *pieces, END)
    index_one(shard, "--fmt", fmt)
    first = {"iidx": 0, "str_idx": "a", "offset": 0, "keys": [".JPG"], "offsets": [512]}
    second = {"iidx": 1, "str_idx": "b", "offset": 0, "keys": [".x", ".y"], "offsets": [1536, 512]}
    assert read(index_of(shard).read_bytes()) == [
        first | {"sizes": [5]},
        second | {"sizes": [3, 5], "targets": [None, "a.JPG"]},
    ]


def test_the_older_formats_keep_a_stamp_in_their_mtime(tmp_path):
    shard = put(tmp_path / "a.tar", member("a.x"), END)
    index_one(shard, "--fmt", "rows")
    facts = 2048, shard.stat().st_mtime_ns, wyhash(member("a.x")[:512]) & LOW_32, wyhash(b"\1\0\0")
    stamp = wyhash(struct.pack("<24x4Q32x", *facts)) % 10**9
    assert index_of(shard).stat().st_mtime_ns % 10**9 == stamp
    index_one(put(shard, END), "--fmt", "rows")
    assert index_of(shard).stat().st_mtime_ns % 10**9 == 757_469_780


def test_an_index_of_small_text_rows_takes_at_most_32_bytes_a_row(tmp_path):
    shard = write_tar(tmp_path / "a.tar", numbered_members(range(2048)))
    index_one(shard)
    assert index_of(shard).stat().st_size <= 32 * 2048


@pytest.mark.parametrize("fmt", ["rows", "jsonl"])
@pytest.mark.parametrize("change", ["cut", "appended"])
def test_an_older_index_that_lacks_the_last_rows_is_refused(tmp_path, fmt, change):
    shard = write_tar(tmp_path / "a.tar", numbered_members(range(300)))
    ultar.index(shard, fmt=fmt)
    index = tmp_path / "a.tar.utix"
    whole = index.read_bytes()
    if change == "cut":
        index.write_bytes(whole[: whole.rindex(b"iidx") - 2])
    else:
        write_tar(shard, numbered_members(range(301)))
    with pytest.raises(ultar.StaleIndexError, match="its index ends after"):
        ultar.Dataset(shard)
    ultar.index(shard, fmt=fmt)
    assert len(ultar.Dataset(shard)) == (300 if change == "cut" else 301)


@pytest.mark.parametrize("fmt", ["rows", "jsonl"])
def test_an_older_index_is_whole_though_its_shard_ends_in_other_files(tmp_path, fmt):
    shard = write_tar(tmp_path / "a.tar", [("1.txt", b"one"), ("README", b"no field")])
    ultar.index(shard, fmt=fmt)
    assert [x["txt"] for x in ultar.Dataset(shard)] == [b"one"]
