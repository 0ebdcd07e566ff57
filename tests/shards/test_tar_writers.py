"""Tars from the programs that people use, in each of their formats."""

import os
import shutil
import subprocess
import tarfile

import pytest
from handmade import END, FORMATS, header, index_one, member, put, refusal, rows_of

from support import write_tar

DEEP = f"{'p' * 80}/{'q' * 60}"
LONG = "n" * 200
NOT_UTF_8 = os.fsdecode(b"caf\xe9")


def write_tree(folder, keys):
    """Write two files for each key, and return the rows that they make."""
    rows = {f"d/{key}": {"cls": b"", "seg.png": os.fsencode(key) * 99} for key in keys}
    for key, fields in rows.items():
        for field, payload in fields.items():
            put(folder / f"{key}.{field}", payload)
    return rows


def run(*command, cwd):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    subprocess.run(command, cwd=cwd, check=True, capture_output=True)


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize(
    ("command", "keys"),
    [
        ("tar --format=v7", []),
        ("tar --format=ustar", [DEEP]),
        ("tar --format=oldgnu", [DEEP, LONG]),
        ("tar --format=gnu", [DEEP, LONG]),
        ("tar --format=posix", [DEEP, LONG]),
        ("tar --format=posix --pax-option=comment=global", [LONG]),
        ("tar --listed-incremental=state", [DEEP, LONG]),
        ("tar --label=volume.1 --blocking-factor=1", []),
        ("bsdtar", [DEEP, LONG]),
        ("bsdtar --format=v7", []),
        ("bsdtar --format=ustar", [DEEP]),
        ("bsdtar --format=gnutar", [DEEP, LONG]),
        ("bsdtar --format=pax", [DEEP, LONG]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_folder_packed_by_tar_gives_its_files(tmp_path, command, keys, fmt):
    rows = write_tree(tmp_path, ["a", "b c", "日本", NOT_UTF_8, *keys])
    run(*command.split(), "-cf", "a.tar", "d", cwd=tmp_path)
    report = index_one(tmp_path / "a.tar", "--fmt", fmt)
    assert (report["rows"], report["warnings"], report["skipped"]) == (len(rows), [], {})
    assert dict(rows_of(tmp_path / "a.tar")) == rows


def test_git_archive_gives_the_committed_files(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    rows = write_tree(tmp_path, ["a", "日本", DEEP, LONG])
    identity = "-c user.name=Test -c user.email=test@example.com"
    for step in ["init", "add d", f"{identity} commit -m data", "archive -o a.tar HEAD"]:
        run("git", *step.split(), cwd=tmp_path)
    report = index_one(tmp_path / "a.tar")
    assert (report["warnings"], report["skipped"]) == ([], {})
    assert dict(rows_of(tmp_path / "a.tar")) == rows


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_tarfile_gives_what_it_was_given(tmp_path, format, fmt):
    keys = ["./a", "/b", "x" * 98, DEEP, NOT_UTF_8, "line\nend", "d.e/f"]
    rows = [(key, {"x": bytes([size % 251]) * size}) for size, key in enumerate(keys, 509)]
    shard = write_tar(tmp_path / "a.tar", [(f"{k}.x", v["x"]) for k, v in rows], format=format)
    index_one(shard, "--fmt", fmt)
    assert rows_of(shard) == rows


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("key", ["a", "é", LONG], ids=["short", "accented", "long"])
def test_a_member_with_large_extended_attributes_can_be_read(tmp_path, key, fmt):
    records = {"SCHILY.xattr.user.note": "x" * 60_000}
    shard = put(tmp_path / "a.tar", member(f"{key}.x", b"1", pax_headers=records), END)
    index_one(shard, "--fmt", fmt)
    assert rows_of(shard) == [(key, {"x": b"1"})]


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT], ids=["gnu", "pax"])
def test_a_member_over_8_gib_is_stepped_over_unread(tmp_path, format, fmt):
    size = 9 * 2**30
    shard = tmp_path / "a.tar"
    with shard.open("wb") as file:
        file.write(header("a.mp4", size, format=format))
        file.seek(size, os.SEEK_CUR)
        file.write(member("a.cls", b"1") + member("b.cls", b"2") + END)
    assert index_one(shard, "--fmt", fmt)["bytes_read"] < size // 100
    assert rows_of(shard, fields="cls") == [("a", {"cls": b"1"}), ("b", {"cls": b"2"})]


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT], ids=["gnu", "pax"])
def test_names_are_read_up_to_their_limit_and_refused_past_it(tmp_path, format):
    key = "k" * (16 * 1024 - 2)
    past = put(tmp_path / "past.tar", member(f"{key}.xy", format=format), END)
    assert "limit of 16384 bytes" in refusal(past)
    shard = put(tmp_path / "at.tar", member(f"{key}.x", b"1", format=format), END)
    index_one(shard)
    assert rows_of(shard) == [(key, {"x": b"1"})]
