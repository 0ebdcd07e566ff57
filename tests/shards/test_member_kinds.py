"""Hard links, and the members that belong in no row."""

import os
import subprocess
import tarfile

import pytest
from handmade import END, FORMATS, header, index_one, layout_of, link, member, members, put, rows_of


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize(
    ("pieces", "payload"),
    [
        ([member("a.x", b"1"), link("z.y", "a.x")], b"1"),
        ([member("./a.x", b"1"), link("z.y", "a.x")], b"1"),
        ([member("blob", b"1"), link("z.y", "blob")], b"1"),
        ([member("l" * 200, b"1"), link("z.y", "l" * 200)], b"1"),
        ([member("l" * 200, b"1"), link("z.y", "l" * 200, format=tarfile.GNU_FORMAT)], b"1"),
        ([member("a.x", b"1"), link("b.x", "a.x"), link("z.y", "b.x")], b"1"),
        ([member("a.x", b"1"), member("a.x", b"2"), link("z.y", "a.x"), member("a.x")], b"2"),
        ([member("a.x", b""), link("z.y", "a.x")], b""),
    ],
    ids=["plain", "dot", "no field", "pax", "gnu", "chain", "latest", "empty"],
)
def test_a_hard_link_has_the_bytes_of_its_target(tmp_path, pieces, payload, fmt):
    shard = put(tmp_path / "a.tar", *pieces, END)
    index_one(shard, "--fmt", fmt)
    assert dict(rows_of(shard))["z"] == {"y": payload}


def test_gnu_tar_links_and_files_given_twice_each_make_one_row(tmp_path):
    os.link(put(tmp_path / "a.x", b"1"), tmp_path / "b.x")
    subprocess.run(["tar", "-cf", "a.tar", "a.x", "b.x", "a.x"], cwd=tmp_path, check=True)
    assert index_one(tmp_path / "a.tar")["skipped"] == {"repeated_link": 1}
    assert rows_of(tmp_path / "a.tar") == [("a", {"x": b"1"}), ("b", {"x": b"1"})]


SKIPPED = [
    ("symlink", "warnings", header("latest", type=tarfile.SYMTYPE, linkname="a.x")),
    ("special", "warnings", header("c.x", type=tarfile.CHRTYPE)),
    ("special", "warnings", header("b.x", type=tarfile.BLKTYPE)),
    ("special", "warnings", header("f.x", type=tarfile.FIFOTYPE)),
    ("sparse", "warnings", member("s", type=tarfile.GNUTYPE_SPARSE, format=tarfile.GNU_FORMAT)),
    ("sparse", "warnings", member("s", pax_headers={"GNU.sparse.major": "1"})),
    ("broken_link", "warnings", link("l", "absent.x")),
    ("broken_link", "warnings", link("l", "a.y")),
    ("no_field", "notices", member("README")),
    ("no_field", "notices", member(".gitignore")),
    ("litter", "notices", member("._a.x")),
    ("litter", "notices", member("d/.DS_Store")),
    ("litter", "notices", member("__MACOSX/d/a.x")),
    ("reserved", "notices", member("a.__key__")),
]


@pytest.mark.parametrize(("reason", "level", "piece"), SKIPPED, ids=[x[0] for x in SKIPPED])
def test_a_skipped_member_is_counted_and_splits_no_row(tmp_path, reason, level, piece):
    shard = put(tmp_path / "a.tar", member("a.x"), piece, piece, member("a.y"), END)
    report = index_one(shard, "--group", "adjacent")
    assert report["skipped"] == {reason: 2}
    assert ": 2, such as '" in report[level][0]
    assert layout_of(shard) == ["a.x a.y"]


def symlink(name):
    return header(name, type=tarfile.SYMTYPE, linkname="elsewhere")


@pytest.mark.parametrize(
    ("piece", "way_out"),
    [
        (symlink("s.X"), "--dereference"),
        (symlink("a.jpg") + symlink("b.jpg"), "--dereference"),
        (member("s.x", type=tarfile.GNUTYPE_SPARSE, format=tarfile.GNU_FORMAT), "--sparse"),
        (link("l.x", "absent.x"), "--hard-dereference"),
    ],
    ids=["symlink", "a whole field", "sparse", "hard link"],
)
def test_a_member_of_a_sample_that_has_no_bytes_fails_the_shard(tmp_path, piece, way_out):
    shard = put(tmp_path / "a.tar", member("a.x"), piece, member("b.x"), END)
    error = index_one(shard, status=1)["error"]
    assert "at byte 1024" in error and way_out in error and "--salvage" in error
    assert index_one(shard, "--salvage")["skipped"]
    assert layout_of(shard) == ["a.x", "b.x"]


def test_a_lone_link_of_its_kind_is_no_sample(tmp_path):
    shard = put(tmp_path / "a.tar", symlink("README.md"), member("a.x"), END)
    assert index_one(shard)["skipped"] == {"symlink": 1}


def test_empty_files_are_kept_and_folders_are_passed_over(tmp_path):
    folder = header("d.x", type=tarfile.DIRTYPE)
    shard = put(tmp_path / "a.tar", folder, member("a.x", b""), END)
    report = index_one(shard)
    assert (report["skipped"], report["warnings"], report["notices"]) == ({}, [], [])
    assert rows_of(shard) == [("a", {"x": b""})]


@pytest.mark.parametrize("fmt", FORMATS)
@pytest.mark.parametrize(
    ("piece", "cause"),
    [
        (b"", "it has no members"),
        (header("d", type=tarfile.DIRTYPE), "it holds only folders"),
        (members("README LICENSE"), "all its members were skipped"),
    ],
    ids=["empty", "folders", "skipped"],
)
def test_a_shard_without_rows_says_why(tmp_path, piece, cause, fmt):
    shard = put(tmp_path / "a.tar", piece, END)
    assert f"the shard has no rows, because {cause}" in index_one(shard, "--fmt", fmt)["warnings"]
    assert rows_of(shard) == []
