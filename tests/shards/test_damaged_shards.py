"""Cuts, bad headers, and what --salvage keeps."""

import os
import random
import tarfile
import tempfile
from pathlib import Path

import pytest
from handmade import END, FORMATS, header, index_one, layout_of, link, member, members, put, refusal

import ultar_dataloader as ultar
from support import index_reports

BODY = members("a.x a.y b.x b.y c.x c.y")
ROWS = ["a.x a.y", "b.x b.y", "c.x c.y"]


def patched(data, offset, replacement):
    return data[:offset] + replacement + data[offset + len(replacement) :]


def with_checksum(block):
    return patched(block, 148, b"%06o\0 " % sum(patched(block, 148, b" " * 8)))


def test_a_missing_end_marker_is_a_warning(tmp_path):
    shard = put(tmp_path / "a.tar", BODY)
    (warning,) = index_one(shard)["warnings"]
    assert "no end marker at byte 6144" in warning
    for path in (shard, tmp_path, tmp_path):
        with pytest.warns(ultar.UltarWarning, match=r"no end marker.*a\.tar"):
            assert layout_of(path) == ROWS
    index_one(shard, "--force", "--salvage")
    assert layout_of(shard) == ROWS


@pytest.mark.parametrize(
    ("size", "place"),
    [(2100, "headers that start at byte 2048"), (2560, "'b.x'"), (2561, "'b.x'"), (3071, "'b.x'")],
)
def test_a_cut_inside_a_member_fails_the_shard(tmp_path, size, place, backend):
    error = refusal(put(tmp_path / "a.tar", BODY[:size]), "--io", backend)
    assert f"cut short at byte {size}" in error
    assert place in error
    assert "--salvage" in error


BAD_HEADERS = {
    "checksum": (patched(header("b.x"), 0, b"B"), "checksum"),
    "letters": (with_checksum(patched(header("b.x"), 124, b"12z")), "size"),
    "negative": (with_checksum(patched(header("b.x"), 124, b"\xff" * 12)), "size"),
    "2**64-1": (header("b.x", 2**64 - 1, format=tarfile.GNU_FORMAT), "size"),
    "pax record": (member("p", b"99 path=b.x\n", type=tarfile.XHDTYPE) + header("b.x"), "pax"),
    "pax alone": (member("p", b"12 path=b.x\n", type=tarfile.XHDTYPE), "no member after it"),
    "pax size": (header("p", 2**30, type=tarfile.XHDTYPE), "limit"),
    "pax chain": (header("p", type=tarfile.XHDTYPE) * 65 + header("b.x"), "limit"),
    "global path": (tarfile.TarInfo.create_pax_global_header({"path": "b.x"}), "global pax"),
}


@pytest.mark.parametrize(("blocks", "cause"), BAD_HEADERS.values(), ids=BAD_HEADERS)
def test_a_bad_header_fails_the_shard_at_its_offset(tmp_path, blocks, cause):
    error = refusal(put(tmp_path / "a.tar", member("a.x"), blocks, END))
    assert cause in error.partition("at byte 1024, ")[2]


@pytest.mark.parametrize("payload", [b"", members("inner.x") + END], ids=["empty", "nested tar"])
def test_a_header_that_was_zeroed_does_not_pass_for_an_end_marker(tmp_path, payload):
    """An end marker is two zero blocks; one alone between members is damage."""
    zeroed = patched(member("b.tar", payload), 0, bytes(512))
    shard = put(tmp_path / "a.tar", member("a.x"), zeroed, member("c.x"), END)
    assert "byte 1024" in refusal(shard)


def test_stray_bytes_after_the_end_marker_are_a_warning(tmp_path):
    shard = put(tmp_path / "a.tar", BODY, END, b"signature")
    assert "not tar data" in index_one(shard)["warnings"][0]
    assert layout_of(shard) == ROWS


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (BODY + bytes(5 << 20), "from byte 6144 are all zero"),
        (BODY + bytes(5 << 20) + members("z.x z.y") + END, "from byte 6144 are all zero"),
        (BODY + member("d.x"), "cut short at byte 7168"),
    ],
    ids=["unfinished copy", "hole", "cut within a row"],
)
def test_a_shard_that_shows_its_loss_fails_until_it_is_accepted(tmp_path, data, words):
    shard = put(tmp_path / "a.tar", data)
    assert words in (error := refusal(shard)) and "--salvage" in error
    with pytest.raises(ultar.DamagedShardError, match=words):
        ultar.Dataset(shard)
    assert index_one(shard, "--salvage")["warnings"]
    assert layout_of(shard)[:3] == ROWS


def test_a_short_last_row_among_uneven_ones_is_no_sign_of_a_cut(tmp_path):
    assert index_one(put(tmp_path / "a.tar", members("a.x a.y b.x b.y b.z c.x")))["rows"] == 3


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize(
    ("data", "row_count", "lost_offset"),
    [
        (BODY[:513], 0, 0),
        (BODY[:4609], 2, 4096),
        (BODY[:5633], 2, 5120),
        (BODY[:5130], 2, 5120),
        (patched(BODY, 3072, b"?") + END, 1, 3072),
    ],
    ids=["first member", "between rows", "within a row", "within a header", "bad header"],
)
def test_salvage_keeps_whole_rows_and_says_what_was_lost(
    tmp_path, data, row_count, lost_offset, fmt
):
    shard = put(tmp_path / "a.tar", data)
    warning = index_one(shard, "--salvage", "--fmt", fmt)["warnings"][0]
    assert f"the {len(data) - lost_offset} bytes from byte {lost_offset} on are lost" in warning
    assert layout_of(shard) == ROWS[:row_count]


@pytest.mark.parametrize(
    ("names", "layout"),
    [("a.x b.x c.x a.y b.y", ["a.x a.y"]), ("a.x b.x c.x a.y", [])],
    ids=["after a merge", "at the first merge"],
)
def test_salvage_leaves_out_scattered_rows_that_lack_members(tmp_path, names, layout):
    shard = put(tmp_path / "a.tar", members(names)[:-511])
    assert "rows left out" in index_one(shard, "--salvage")["warnings"][1]
    assert layout_of(shard) == layout


def test_salvage_is_kept_only_for_the_file_that_it_was_given_for(tmp_path):
    shard = put(tmp_path / "a.tar", BODY[:4609])
    index_one(shard, "--salvage")
    assert index_one(shard)["status"] == "current"
    assert "cut short" in index_one(shard, "--reset", status=1)["error"]
    assert "cut short" in index_one(put(shard, BODY[:4610]), status=1)["error"]


@pytest.fixture
def in_memory():
    """A folder whose many small files cost the disk nothing."""
    place = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=place) as folder:
        yield Path(folder)


@pytest.mark.parametrize("options", [[], ["--salvage"], ["--salvage", "--fmt", "jsonl"]], ids=str)
def test_every_mutated_shard_gets_a_report(in_memory, options):
    whole = b"".join(
        [
            member("a.json", b'{"n": [1, "\\ud83d\\ude00"]}'),
            member("é" * 60 + ".x", b"1"),
            member("l" * 120 + ".x", b"1", format=tarfile.GNU_FORMAT),
            link("b.json", "l" * 120 + ".x"),
            member("a.y"),
            END,
        ]
    )
    generator = random.Random(0)
    for number in range(150):
        data = whole
        for _ in range(generator.randint(1, 4)):
            start = generator.randrange(0, len(whole), 512)
            offset = generator.choice([0, 1, 3, 99, 124, 131, 134, 156, 156, 157, 257, 345, 482])
            byte = bytes([generator.choice(b"\0\x80\xff ./01257gxDKLSV")])
            block = patched(data[start : start + 512], offset, byte)
            data = patched(data, start, with_checksum(block) if b"ustar" in block else block)
        put(in_memory / f"{number}.tar", data[: generator.randrange(3 * len(data))])
    reports = index_reports(in_memory, "--meta-rule", ".json:.n[1]", *options, status=1)
    assert len(reports) == 150
    assert all("at byte" in x["error"] for x in reports if x["status"] == "failed")
